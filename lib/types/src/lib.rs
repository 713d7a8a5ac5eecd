//! Plain values that all parts of sguard share. Nothing here does I/O.

#![forbid(unsafe_code)]

mod class;
mod console;
pub mod drain;
mod egress;
mod gpu_wipe;
pub mod host_list;
mod images;
mod job;
mod layout;
mod permit;
mod protections;
mod requirement;
mod size;
mod start_fault;
pub mod text;
mod time_limit;
mod uptime;

pub use class::{ClassName, Mode};
pub use console::{Console, ConsoleRefusal};
pub use egress::{Denial, Destination, Egress, Ports};
pub use gpu_wipe::{SharedWiped, Wiped};
pub use images::{Container, Image, ImageFault, ImageRules, ImageSettings, is_repository};
pub use job::{JobId, JobOptions, Run, Sharing};
pub use layout::{Layout, NodeFacts, PartitionFacts, SHELL_PARTITION};
pub use permit::{Permit, Waivable};
pub use protections::{Access, FileRecords, Isolation, Protections, Scratch, ScratchMethod};
pub use requirement::{Postures, Requirement, Requirements};
pub use size::Size;
pub use start_fault::{FaultyNode, FaultyNodes, Scope};
pub use time_limit::TimeLimit;
pub use uptime::{Moment, Uptime};

/// The full path of a site's program, then its arguments. No shell reads them.
#[derive(Clone, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub struct SiteCommand(pub Vec<String>);
