//! Slurm's configuration files: what they lack for sguard, and edits that can be undone.

mod draft;
mod plan;
pub mod scripts;

pub(crate) use self::draft::Draft;
pub(crate) use self::plan::{PLUGSTACK_LINE, Plan, mention_sguard, private_data_with_jobs};
