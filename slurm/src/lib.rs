//! A safe view of Slurm. Whatever differs between its releases belongs in this crate.

#![deny(unsafe_code)]

mod accounting;
pub mod admin_comment;
mod class_option;
mod cluster;
mod command;
mod conf;
pub mod container;
mod error;
mod gres;
mod hold;
mod job;
mod launch;
mod network;
mod node;
#[allow(unsafe_code)]
pub mod plugin;
mod plugstack;
mod posture;
mod queue;
mod release;
pub mod sacct;
pub mod srun_output;
mod stamp;
mod tres;
mod waiting;
mod work_dir;

pub use accounting::{account_parents, default_accounts, qos_time_limits};
pub use cluster::read_layout;
pub use command::program;
pub use conf::{Partition, SlurmConf};
pub use error::Error;
pub use gres::gpu_device_files;
pub use job::{JobId, Run, ScriptEnv};
pub use launch::Launch;
pub use network::{Ports, nodes_of_all_parts};
pub use node::{Drained, Jobs, Node};
pub use plugstack::{plugstack_file, required_spank_plugin};
pub use posture::{NodeReport, primary_answers};
pub use queue::QueueEntry;
pub use release::Release;
pub use srun_output::SrunOutput;
pub use stamp::Stamp;
pub use waiting::{Steering, WaitingJob};
pub use work_dir::work_dir_of;
