//! What the prolog knows before it begins.

use sguard_policy::Policy;
use sguard_slurm::{Node, ScriptEnv};
use sguard_slurm_config::SlurmConf;

#[derive(Clone, Copy)]
pub struct Start<'a> {
    pub job: &'a ScriptEnv,
    pub node: &'a Node,
    pub conf: &'a SlurmConf,
    pub policy: &'a Policy,
}
