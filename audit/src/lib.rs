//! The audit trail.
//!
//! A program appends a [`Record`] to the host's [`Spool`]. The host's daemon moves it into the
//! host's [`Chain`] and forwards it to rsyslog, which gathers all chains on the controller, where
//! [`verify`] checks them.

#![forbid(unsafe_code)]

mod chain;
mod forward;
mod link;
mod reader;
mod record;
mod spool;
mod verify;

pub use chain::Chain;
pub use reader::{Entry, entries, hosts};
pub use record::{Action, Outcome, Record};
pub use spool::Spool;
pub use verify::{Fault, Finding, HostReport, verify};

/// Where rsyslog gathers every host's chain, on the controller.
pub const CENTRAL_DIR: &str = "/var/log/sguard";
/// Where a host keeps its own chain. It is laid out like [`CENTRAL_DIR`].
pub const LOCAL_DIR: &str = "/var/lib/sguard/audit";
pub const SPOOL_DIR: &str = "/var/spool/sguard";
/// rsyslog's socket for audit records.
pub const SYSLOG_SOCKET: &str = "/run/sguard/audit.sock";

/// Half of what the shipped rsyslog configuration carries in one message.
const MAX_RECORD_BYTES: usize = 32 << 10;
const MAX_LINE_BYTES: usize = MAX_RECORD_BYTES + 1024;

/// Adds the path to an I/O error, which does not name it.
fn at(path: &std::path::Path) -> impl Fn(std::io::Error) -> std::io::Error {
    move |error| std::io::Error::new(error.kind(), format!("{}: {error}", path.display()))
}
