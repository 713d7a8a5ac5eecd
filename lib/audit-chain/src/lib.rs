//! The audit log, from a host's spool on.
//!
//! The host's daemon moves each record from the spool into the host's signed [`Chain`], and forwards
//! it to rsyslog. rsyslog gathers all chains on each controller, where [`verify`] checks them.

#![forbid(unsafe_code)]

mod central;
mod chain;
mod entries;
mod forward;
mod keys;
mod link;
pub mod local;
mod log;
mod outbox;
mod query;
mod reader;
mod rsyslog;
mod segment;
mod signer;
mod sort;
mod sort_key;
mod times;
mod verify;

pub use central::{check_gathered, gather};
pub use chain::{Chain, OpenChain, Rotate};
pub use entries::{Damage, Entries, entries};
pub use forward::{Progress, flush};
pub use keys::{Keys, PublicKey, Purpose};
pub use log::{Log, Verified, require_log};
pub use outbox::Outbox;
pub use query::Query;
pub use reader::{Entry, bytes, host_name, hosts, last_record, last_written};
pub use rsyslog::sender_configuration;
pub use segment::Segment;
pub use signer::Signer;
pub use verify::{Anchor, Fault, Finding, HostReport, Trust, verify, verify_and};

/// Where Debian and RHEL have rsyslog keep its disk queues.
pub const SYSLOG_QUEUE_DIRS: [&str; 2] = ["/var/spool/rsyslog", "/var/lib/rsyslog"];

const MAX_LINE_BYTES: usize = sguard_audit::spool::MAX_RECORD_BYTES + 1024;

/// Such a name is safe as a directory's name.
fn is_host_name(name: &str) -> bool {
    let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || b"-_".contains(&byte);
    (1..=64).contains(&name.len()) && name.bytes().all(is_plain)
}

/// The error for a file whose content cannot be used.
fn invalid_data(problem: impl ToString) -> std::io::Error {
    std::io::Error::new(std::io::ErrorKind::InvalidData, problem.to_string())
}
