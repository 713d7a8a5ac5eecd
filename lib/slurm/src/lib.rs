//! A safe view of Slurm. Whatever differs between its releases belongs in this crate.

#![forbid(unsafe_code)]

mod accounting;
pub mod admin_comment;
pub mod class_option;
mod cluster;
pub mod container;
mod gres;
mod heterogeneous;
mod hold;
mod launch;
mod node;
mod posture;
mod queue;
pub mod sacct;
mod script_env;
pub mod srun_output;
mod stamp;
mod waiting;
mod work_dir;

pub use accounting::{account_parents, default_accounts, qos_time_limits};
pub use cluster::read_layout;
pub use gres::gpu_device_files;
pub use heterogeneous::nodes_of_all_parts;
pub use hold::{notify, requeue};
pub use launch::Launch;
pub use node::{Drained, Jobs, Node};
pub use posture::{NodeReport, primary_answers};
pub use queue::QueueEntry;
pub use script_env::ScriptEnv;
pub use srun_output::SrunOutput;
pub use stamp::Stamp;
pub use waiting::{Steering, WaitingJob};
pub use work_dir::work_dir_of;
