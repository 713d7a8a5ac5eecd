//! Keeps a pending job off the nodes that are unfit for its class, and holds the job if too few
//! nodes are left. Slurm cannot close a node to some jobs only, so each job excludes the nodes.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;
use sguard_policy::{Demand, Fitness, Policy};
use sguard_slurm::comment::{AVOIDED, WAITING};
use sguard_slurm::{WaitingJob, WaitingJobUpdate};
use sguard_types::{Layout, Postures};

const JOBS_PER_COMMAND: usize = 200;

/// Jobs that need the same change share one call of scontrol.
pub fn update_pending_jobs(policy: &Policy, layout: &Layout, postures: &Postures) -> Result<()> {
    let (mut fitness, mut changes) = (BTreeMap::new(), BTreeMap::<_, Vec<_>>::new());
    for job in WaitingJob::all()? {
        let class = policy.classes.get_key_value(&job.class);
        let fitness = class.filter(|it| it.1.enforces_node_requirements()).map(|class| {
            let own = fitness.entry((class.0, job.partition.clone()));
            &*own.or_insert_with(|| {
                policy.fitness(class, job.partition.split(','), layout, postures)
            })
        });
        if let Some(update) = update_for(&job, fitness) {
            changes.entry(update).or_default().push(job.label);
        }
    }
    for (update, labels) in &changes {
        // Most often a job has started meanwhile. Slurm also refuses any update of a scrontab job.
        let failures =
            labels.chunks(JOBS_PER_COMMAND).filter_map(|labels| update.apply(labels).err());
        failures.for_each(|error| tracing::warn!("cannot update a pending job: {error}"));
    }
    Ok(())
}

/// `None` if the job needs no change. Without `fitness`, the update undoes all earlier ones.
fn update_for(job: &WaitingJob, fitness: Option<&Fitness>) -> Option<WaitingJobUpdate> {
    let avoided_before = job.admin_comment.get(AVOIDED).unwrap_or_default();
    let excluded_by_others = &job.excluded_nodes - &avoided_before;
    let demand = Demand {
        partition: &job.partition,
        count: job.node_count,
        named: &job.required_nodes,
        excluded: &excluded_by_others,
    };
    // A hold that an admin has put on top of ours stays.
    let has_our_hold = job.lacks_nodes() && job.has_user_hold;
    let (mut update, mut comment) = (WaitingJobUpdate::default(), job.admin_comment.clone());
    match fitness.map_or(Ok(BTreeSet::new()), |fitness| fitness.nodes_to_avoid(demand)) {
        Ok(avoided) => {
            let excluded = &excluded_by_others | &avoided;
            update.excluded_nodes = (excluded != job.excluded_nodes).then_some(excluded);
            update.release = has_our_hold.then(|| job.admin_comment.clone());
            if job.lacks_nodes() {
                comment.set_note(None);
            }
            if avoided != avoided_before {
                comment.set(AVOIDED, [&avoided]);
            }
        }
        Err(_) if job.is_held && !has_our_hold => return None,
        Err(reason) => {
            let note = format!("{WAITING}{}", reason.problem);
            update.hold = !has_our_hold;
            update.notice = (update.hold && !job.is_batch).then(|| format!("sguard: job {note}"));
            comment.set_note(Some(&note));
        }
    }
    update.admin_comment = (comment != job.admin_comment).then_some(comment);
    let changes_job = update.excluded_nodes.is_some() || update.admin_comment.is_some();
    (update.hold || changes_job).then_some(update)
}
