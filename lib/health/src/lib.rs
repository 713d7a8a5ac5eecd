//! From a node's readings to the node's drain and return. Nothing here does I/O or reads a clock.
//!
//! Rules turn readings into [`Finding`]s. [`NodeHealth`] turns the findings that last into
//! [`Fault`]s, and forgets faults that have cleared. [`review`] turns faults into a change of the
//! node's state in Slurm, and [`fleet`] looks at all nodes together.

#![forbid(unsafe_code)]

mod driver;
mod fault;
pub mod fleet;
mod gpu;
mod host;
mod log_prefix;
mod node_health;
mod rates;
pub mod review;
mod xid;

pub use driver::{Failure, NoSample, Sample};
pub use fault::{DrainStatus, Fault, Finding, Hold, Source};
pub use gpu::{Fabric, KnownGpu, Reading};
pub use host::{HostReading, ScratchDisk};
pub use log_prefix::{Kmsg, message_of};
pub use node_health::{NodeHealth, Now};
pub use sguard_policy::Grade;
pub use xid::{Code, Event, Scanner};
