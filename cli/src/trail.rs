//! Puts an admin's commands on record, with the person behind sudo.

use std::{env, io};

use clap::ArgMatches;
use serde_json::Value;
pub use sguard_audit::admin::*;
use sguard_audit::event::Command;
use sguard_audit::{Action, Event, Outcome, Record};
use sguard_sys::invoker;
use sguard_types::text::printable;

/// Before the command runs. One that only reads is left out if a timer or a daemon runs it.
pub fn command(matches: &ArgMatches, only_reads: bool) {
    let names = std::iter::successors(matches.subcommand(), |(_, inner)| inner.subcommand());
    let name = Vec::from_iter(names.map(|(name, _)| name)).join(" ");
    if only_reads && invoker::login_uid().or(invoker::sudo_uid()).is_none() {
        return;
    }
    // Those of `explain` are a job's, and those of `data` are paths. Both can name what the log must not hold.
    let words = env::args_os().skip(1).take(20).map(|word| printable(&word.to_string_lossy(), 100));
    let words = if name == "explain" || name.starts_with("data") {
        name.clone()
    } else {
        Vec::from_iter(words).join(" ")
    };
    // It has to work on a full disk too, which `sguard wipe` may be about to mend.
    if let Err(error) = record(
        Event::Command(Command::Started { event: name }),
        Outcome::Success,
        format!("ran: sguard {words}"),
    ) {
        eprintln!("sguard: this command is not in the audit log: {error}");
    }
}

/// What a command has done.
pub fn note(command: &str, message: String, mut details: Value) -> io::Result<()> {
    details["result_of"] = command.into();
    append(Action::Command, Outcome::Success, message, details)
}

pub fn append(action: Action, outcome: Outcome, message: String, details: Value) -> io::Result<()> {
    if is_kept() { keep(by_admin(action, outcome, message, details)?) } else { Ok(()) }
}

pub fn by_admin(
    action: Action,
    outcome: Outcome,
    message: String,
    details: Value,
) -> io::Result<Record> {
    let mut record = Record::new(action, outcome, message)?;
    (record.uid, record.user) = (Some(invoker::admin().to_string()), Some(invoker::admin_name()));
    record.details = Some(details);
    Ok(record)
}
