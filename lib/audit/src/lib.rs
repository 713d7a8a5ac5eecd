//! What every writer of the audit log needs: the [`Event`]s, the [`Record`] that holds one, and the
//! [`Spool`] that records are appended to. `sguard-audit-chain` takes them from there.

#![forbid(unsafe_code)]

pub mod admin;
pub mod event;
mod memory;
mod record;
pub mod spool;
mod writer;

pub use event::{Action, Event};
pub use memory::MemorySpool;
pub use record::{Outcome, Record};
pub use spool::{full_dir, full_dirs, is_disk_full, log_dirs};
pub use writer::Spool;
