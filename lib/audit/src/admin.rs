//! Records what an admin does with `sguard`, in the name of the person behind sudo.

use std::io;
use std::path::Path;

use rustix::process::geteuid;
use sguard_state::paths::LOCAL_DIR;
use sguard_sys::invoker;

use crate::{Event, Outcome, Record, Spool};

/// Why this process cannot write to the audit log.
#[derive(Debug, thiserror::Error)]
pub enum NotKept {
    #[error("this needs root, or sudo and a role")]
    NotRoot,
    /// Without a daemon, nothing would ever take a record from the spool.
    #[error("this host keeps no audit log; work on the controller or a node")]
    NoDaemon,
}

/// For a command that must not run without a record.
pub fn require() -> Result<(), NotKept> {
    if !geteuid().is_root() {
        return Err(NotKept::NotRoot);
    }
    if Path::new(LOCAL_DIR).exists() { Ok(()) } else { Err(NotKept::NoDaemon) }
}

pub fn is_kept() -> bool {
    require().is_ok()
}

/// Does nothing unless this process can write to the audit log.
pub fn record(event: Event, outcome: Outcome, message: String) -> io::Result<()> {
    if is_kept() { keep(draft(event, outcome, message)?) } else { Ok(()) }
}

/// A record in the admin's name, for the caller to complete and [`keep`].
pub fn draft(event: Event, outcome: Outcome, message: String) -> io::Result<Record> {
    let mut record = Record::new(event, outcome, message)?;
    (record.uid, record.user) = (Some(invoker::admin().to_string()), Some(invoker::admin_name()));
    Ok(record)
}

/// Returns once the record would survive a power cut.
pub fn keep(mut record: Record) -> io::Result<()> {
    record.set_login(invoker::login_uid(), invoker::sudo_uid());
    Spool::of_root().append_durably(&record)
}
