//! Puts an admin's commands on record, with the person behind sudo.

use std::path::Path;
use std::{env, io};

use clap::ArgMatches;
use nix::unistd::geteuid;
use serde_json::{Value, json};
use sguard_audit::{Action, LOCAL_DIR, Outcome, Record, Spool};
use sguard_policy::text::printable;

use crate::people;

/// Before the command runs. One that only reads is left out if a timer or a daemon runs it.
pub fn command(matches: &ArgMatches, only_reads: bool) {
    let names = std::iter::successors(matches.subcommand(), |(_, inner)| inner.subcommand());
    let name = Vec::from_iter(names.map(|(name, _)| name)).join(" ");
    if only_reads && people::login_uid().or(people::sudo_uid()).is_none() {
        return;
    }
    // Those of `explain` are a job's, and can name what the log must not hold.
    let words = env::args_os().skip(1).take(20).map(|word| printable(&word.to_string_lossy(), 100));
    let words = if name == "explain" { name.clone() } else { Vec::from_iter(words).join(" ") };
    // It has to work on a full disk too, which `sguard wipe` may be about to mend.
    if let Err(error) = append(
        Action::Command,
        Outcome::Success,
        format!("ran: sguard {words}"),
        json!({ "event": name }),
    ) {
        eprintln!("sguard: this command is not in the audit log: {error}");
    }
}

/// What a command has done.
pub fn note(command: &str, message: String, mut details: Value) -> io::Result<()> {
    details["result_of"] = command.into();
    append(Action::Command, Outcome::Success, message, details)
}

pub fn append(
    action: Action,
    outcome: Outcome,
    message: String,
    mut details: Value,
) -> io::Result<()> {
    // Without a daemon, nothing would ever take the record from the spool.
    if !geteuid().is_root() || !Path::new(LOCAL_DIR).exists() {
        return Ok(());
    }
    let mut record = Record::new(action, outcome, message)?;
    (details["login_uid"], details["sudo_uid"]) =
        (people::login_uid().into(), people::sudo_uid().into());
    (record.uid, record.user) = (Some(people::admin().to_string()), Some(people::admin_name()));
    record.details = Some(details);
    Spool::of_root().append_durably(&record)
}
