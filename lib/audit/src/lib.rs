//! The audit trail.
//!
//! A program appends a [`Record`] to the host's [`Spool`]. The host's daemon moves it into the
//! host's signed [`Chain`] and forwards it to rsyslog, which gathers all chains on each controller, where
//! [`verify`] checks them.

#![forbid(unsafe_code)]

mod central;
mod chain;
mod entry;
mod forward;
mod keys;
mod link;
pub mod local;
mod queues;
mod reader;
mod record;
mod rsyslog;
mod segment;
mod siem;
mod signer;
mod spool;
mod verify;

pub use central::{check_gathered, gather};
pub use chain::{Chain, OpenChain, Rotate, Upkeep};
pub use entry::{Damage, Entry, entries, last_record};
pub use forward::{Progress, flush};
pub use keys::{Keys, PublicKey, Purpose};
pub use reader::{bytes, host_name, hosts, last_written};
pub use record::{Action, Outcome, Record};
pub use rsyslog::sender_configuration;
pub use segment::Segment;
pub use siem::Outbox;
pub use signer::Signer;
pub use spool::Spool;
pub use verify::{Anchor, Fault, Finding, HostReport, Trust, verify, verify_and};

/// Where Debian and RHEL have rsyslog keep its disk queues.
pub const SYSLOG_QUEUE_DIRS: [&str; 2] = ["/var/spool/rsyslog", "/var/lib/rsyslog"];

/// Half of what the shipped rsyslog configuration carries in one message.
const MAX_RECORD_BYTES: usize = 32 << 10;
const MAX_LINE_BYTES: usize = MAX_RECORD_BYTES + 1024;

/// Adds the path to an I/O error, which does not name it.
fn at(path: &std::path::Path) -> impl Fn(std::io::Error) -> std::io::Error {
    move |error| std::io::Error::new(error.kind(), format!("{}: {error}", path.display()))
}

/// It can name a directory.
fn is_host_name(name: &str) -> bool {
    let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || b"-_".contains(&byte);
    (1..=64).contains(&name.len()) && name.bytes().all(is_plain)
}
