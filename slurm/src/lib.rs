//! A safe view of Slurm. Whatever differs between its releases belongs in this crate.

#![deny(unsafe_code)]

mod class_option;
mod command;
mod conf;
mod error;
mod gres;
mod job;
mod node;
#[allow(unsafe_code)]
pub mod plugin;
mod plugstack;
mod stamp;

pub use conf::{Partition, SlurmConf};
pub use error::Error;
pub use gres::gpu_device_files;
pub use job::{JobId, Run, ScriptEnv};
pub use node::{Drained, Node};
pub use plugstack::required_spank_plugin;
pub use stamp::Stamp;
