//! Asks Slurm about jobs and nodes, and changes them, by running Slurm's commands. It also defines
//! what sguard stores in a job: the stamp and the comment.

#![forbid(unsafe_code)]

mod accounting;
mod array;
pub mod class_option;
pub mod client_facts;
mod cluster;
mod command;
pub mod comment;
pub mod container;
mod counters;
mod error;
mod job_control;
mod job_layout;
mod launch;
mod node;
mod posture;
mod queue;
pub mod release;
pub mod sacct;
pub mod sbatch;
mod script_env;
pub mod srun_output;
mod stamp;
mod waiting;

pub use accounting::{
    PastJob, account_parents, accounts_of, default_accounts, qos_time_limits, slurmdbd_hides_jobs,
};
pub use cluster::{boot_time, controller_in_charge, read_layout, read_nodes, running_config};
pub use command::given;
pub use comment::Comment;
pub use counters::{Activity, Counters};
pub use error::{Error, patiently};
pub use job_control::notify;
pub use job_layout::{layout_of, partitions_of};
pub use launch::{Launch, failed_launches};
pub use node::{DUPLICATE_JOB, Drained, Node, gpu_device_files};
pub use posture::NodeReport;
pub use queue::{QueueEntry, nodes_of_all_parts, outputs_of, work_dir_of};
pub use script_env::ScriptEnv;
pub use srun_output::SrunOutput;
pub use stamp::Stamp;
pub use waiting::{WaitingJob, WaitingJobUpdate};
