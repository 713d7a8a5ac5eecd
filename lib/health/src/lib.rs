//! From a node's readings to what becomes of it. Nothing here does I/O or reads a clock.
//!
//! Rules turn readings into [`Finding`]s. The [`NodeHealth`] turns those that last into [`Fault`]s, and
//! forgets those that have cleared. [`review`] turns faults into a change of the node's state in
//! Slurm, and [`fleet`] looks at all nodes together.

#![forbid(unsafe_code)]

mod catalogue;
mod fault;
pub mod fleet;
mod frame;
mod gpu_rules;
mod host_rules;
mod ledger;
mod rates;
mod reading;
pub mod review;
mod roster;
mod xid;

pub use fault::{DrainStatus, Fault, Finding, Grade, Hold, Source};
pub use frame::{Kmsg, message_of};
pub use gpu_rules::NoSample;
pub use ledger::{NodeHealth, Now};
pub use reading::{Fabric, Failure, HostReading, Reading, Sample, ScratchDisk};
pub use roster::KnownGpu;
pub use xid::{Code, Event, Scanner};
