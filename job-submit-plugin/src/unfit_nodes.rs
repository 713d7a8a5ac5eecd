//! Keeps a new job off the nodes that are unfit for its class. While the job is pending,
//! `sguard-controld` keeps that list up to date.

use std::collections::BTreeSet;

use sguard_policy::{Demand, Fitness, Reason};
use sguard_slurm::comment::{AVOIDED, WAITING};
use sguard_slurm_plugin::JobDesc;
use sguard_types::host_list;

use crate::facts::MOST_NODES;

/// If too few nodes are fit, a batch job is held. An srun or salloc is refused, so that its owner
/// learns of it at once.
pub fn avoid(job: &mut JobDesc, is_batch: bool, fitness: &Fitness) -> Result<(), Reason> {
    if fitness.unfit().next().is_none() {
        return Ok(());
    }
    let nodes =
        |list: Option<_>| host_list::expand_up_to(list.as_deref().unwrap_or(""), MOST_NODES);
    // A list that is too long to expand here is left to the daemon and to the check at the start.
    let (Ok(named), Ok(excluded)) = (nodes(job.required_nodes()), nodes(job.excluded_nodes()))
    else {
        return Ok(());
    };
    let steered = fitness.nodes_to_avoid(Demand {
        partition: &job.partition().unwrap_or_default(),
        count: job.node_count(),
        named: &named,
        excluded: &BTreeSet::from_iter(excluded),
    });
    match steered {
        Ok(avoided) => {
            job.exclude_nodes(&host_list::compress(&avoided));
            job.edit_admin_comment(|comment| comment.set(AVOIDED, [&avoided]));
        }
        // The owner has held the job. With our note on it, the daemon would release that hold.
        Err(_) if job.is_held() => {}
        Err(reason) if is_batch => {
            job.hold();
            let note = format!("{WAITING}{}", reason.problem());
            job.edit_admin_comment(|comment| comment.set_note(Some(&note)));
        }
        Err(reason) => return Err(reason),
    }
    Ok(())
}
