//! Records what an admin does with `sguard`, in the name of the person behind sudo.

use std::io;
use std::path::Path;

use rustix::process::geteuid;
use sguard_state::paths::LOCAL_DIR;
use sguard_sys::invoker;

use crate::{Event, Outcome, Record, Spool};

/// Fails unless this process can write to the audit log.
pub fn require() -> io::Result<()> {
    let problem = match (geteuid().is_root(), Path::new(LOCAL_DIR).exists()) {
        (true, true) => return Ok(()),
        (false, _) => "this needs root, or sudo and a role",
        // Without a daemon, nothing would ever take a record from the spool.
        (_, false) => "this host keeps no audit log; work on the controller or a node",
    };
    Err(io::Error::new(io::ErrorKind::Unsupported, problem))
}

pub fn is_kept() -> bool {
    require().is_ok()
}

/// Does what [`note`] does, if this process can write to the audit log.
pub fn record(event: Event, outcome: Outcome, message: String) -> io::Result<()> {
    if is_kept() { note(draft(event, outcome, message)?) } else { Ok(()) }
}

/// Does what [`keep`] does, if this process can write to the audit log.
pub fn record_durably(event: Event, outcome: Outcome, message: String) -> io::Result<()> {
    if is_kept() { keep(draft(event, outcome, message)?) } else { Ok(()) }
}

/// A record in the admin's name, for the caller to complete, and to [`keep`] or [`note`].
pub fn draft(event: Event, outcome: Outcome, message: String) -> io::Result<Record> {
    let mut record = Record::new(event, outcome, message)?;
    (record.uid, record.user) = (Some(invoker::admin().to_string()), Some(invoker::admin_name()));
    Ok(record)
}

/// For what must not happen without its record. Returns once that would survive a power cut.
pub fn keep(record: Record) -> io::Result<()> {
    Spool::of_root().append_durably(&with_login(record))
}

/// For what has happened either way. If the disk cannot take the record, it waits in memory.
pub fn note(record: Record) -> io::Result<()> {
    Spool::of_root().append_and_sync(&with_login(record))
}

fn with_login(mut record: Record) -> Record {
    record.set_login(invoker::login_uid(), invoker::sudo_uid());
    record
}
