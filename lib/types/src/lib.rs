//! Plain values that all parts of sguard share. Nothing here does I/O.

#![forbid(unsafe_code)]

mod class;
mod console;
mod denial;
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
mod site_command;
mod size;
mod store;
pub mod text;
mod time_limit;

pub use class::{ClassName, Mode};
pub use console::{Console, ConsoleRefusal};
pub use denial::Denial;
pub use egress::{Destination, Egress, Ports};
pub use gpu_wipe::{SharedWiped, Wiped};
pub use images::{Container, Image, ImageFault, ImageRules, ImageSettings, is_repository};
pub use job::{JobId, Run};
pub use layout::{Layout, NodeFacts, PartitionFacts};
pub use permit::{Permit, Waivable};
pub use protections::{Isolation, Protections, Scratch, ScratchMethod};
pub use requirement::{Postures, Requirement, Requirements};
pub use site_command::SiteCommand;
pub use size::Size;
pub use store::{Access, FileRecords};
pub use time_limit::TimeLimit;
