//! Records each `sguard` command before it runs.

use std::env;

use clap::ArgMatches;
use sguard_audit::event::Command;
use sguard_audit::{Event, Outcome, admin};
use sguard_sys::invoker;
use sguard_types::text::printable;

/// A command that only reads is left out if a timer or a daemon runs it.
pub fn record(matches: &ArgMatches, only_reads: bool) {
    if only_reads && invoker::login_uid().or(invoker::sudo_uid()).is_none() {
        return;
    }
    let names = std::iter::successors(matches.subcommand(), |(_, inner)| inner.subcommand());
    let name = Vec::from_iter(names.map(|(name, _)| name)).join(" ");
    let words = env::args_os().skip(1).take(20).map(|word| printable(&word.to_string_lossy(), 100));
    // The arguments of `data` are paths, and those of the others a job's. Both can be sensitive.
    let is_sensitive = name.starts_with("data")
        || ["explain", "shell", "in-session", "sbatch", "update-home"].contains(&name.as_str());
    let words = if is_sensitive { name.clone() } else { Vec::from_iter(words).join(" ") };
    let is_doctor = name == "doctor";
    let event = Event::Command(Command::Started { event: name });
    let write = || admin::record(event, Outcome::Success, format!("ran: sguard {words}"));
    // The command runs even without its record: `sguard wipe` may be about to free a full disk.
    if let Err(error) = if is_doctor { sguard_doctor::record_in_time(write) } else { write() } {
        eprintln!("sguard: this command is not in the audit log: {error}");
    }
}
