//! Turns a job in Slurm's queue into a request that the policy can decide on.

use jiff::Timestamp;
use sguard_policy::{Class, Request, Stage};
use sguard_slurm::QueueEntry;
use sguard_types::{Layout, Sharing};

/// Fills in everything but the job's class and owner. `class` only decides how GPUs are counted.
pub fn request_of<'a>(
    job: &'a QueueEntry,
    class: Option<&Class>,
    layout: &'a Layout,
    now: Timestamp,
) -> Request<'a> {
    Request {
        stage: Stage::Existing,
        account: job.account.as_deref(),
        partition: Some(&job.partition),
        qos: job.qos.as_deref(),
        time_limit: job.time_limit,
        starts_at: Some(job.started_at.filter(|_| !job.is_pending()).unwrap_or(now)),
        gpus: gpus(job, class, layout),
        node_count: job.node_count,
        nodes: &job.nodes,
        sharing: job.sharing,
        layout: Some(layout),
        ..Request::default()
    }
}

/// An exclusive job gets all GPUs of its nodes. If the class forces the job to be exclusive, the
/// largest node counts as one GPU, which rounds the class's limit up to whole nodes.
fn gpus(job: &QueueEntry, class: Option<&Class>, layout: &Layout) -> u64 {
    let of_nodes = job.nodes.iter().filter_map(|node| Some(layout.nodes.get(node)?.gpus));
    let is_forced = class.is_some_and(|class| class.protections.excludes_others());
    let forced = of_nodes.clone().max().filter(|_| is_forced);
    let held = of_nodes.fold(0, u64::saturating_add) - forced.unwrap_or(0).saturating_sub(1);
    job.gpus_asked.max(if job.sharing == Sharing::None { held } else { 0 })
}
