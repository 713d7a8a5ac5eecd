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
