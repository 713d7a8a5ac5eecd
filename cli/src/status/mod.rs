//! `sguard status`: inside a job it shows the job, for root on a node the node, and else the cluster.

mod cluster;
mod job;
mod node;

use anyhow::{Result, ensure};
use rustix::process::geteuid;
use sguard_slurm::Node;

use crate::Output;

pub fn run(of_cluster: bool, out: &mut Output) -> Result<bool> {
    if of_cluster {
        return cluster::show(out);
    }
    if let Some(status) = sguard_state::status::own()? {
        return job::show(&status, out);
    }
    if !geteuid().is_root() {
        ensure!(
            std::env::var_os("SLURM_JOB_ID").is_none(),
            "this is not inside a job on one of its nodes; try `srun sguard status`, or --cluster"
        );
    } else if let Some(node) = Node::of_this_host()? {
        return node::show(&node, out);
    }
    cluster::show(out)
}
