//! The thread in each daemon that chains the host's audit records and forwards them.

use std::path::Path;
use std::time::Duration;
use std::{io, thread};

use sguard_audit::{Chain, LOCAL_DIR, SPOOL_DIR, SYSLOG_SOCKET};

use crate::daemon::Alarm;

const PERIOD: Duration = Duration::from_millis(250);

/// Runs until the process ends, which it may at any moment without loss.
pub fn start() -> io::Result<()> {
    let chain = Chain::new(Path::new(LOCAL_DIR), &crate::name()?);
    let mut chaining = Alarm::new("chaining audit records");
    let mut forwarding = Alarm::new("forwarding audit records to rsyslog");
    let pump = move || {
        loop {
            chaining.check(chain.collect(Path::new(SPOOL_DIR)));
            forwarding.check(chain.forward(Path::new(SYSLOG_SOCKET)));
            thread::sleep(PERIOD);
        }
    };
    thread::Builder::new().name("audit".into()).spawn(pump).map(drop)
}
