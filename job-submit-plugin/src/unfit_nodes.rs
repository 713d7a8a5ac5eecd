//! Keeps a new job off the nodes that lack what its class requires, or that have a start fault for
//! it. While the job is pending, `sguard-controld` keeps that up to date.

use std::collections::BTreeSet;

use sguard_policy::{Admission, Demand, Plan, Reason, Steering, Wait};
use sguard_slurm::comment::{AVOIDED, waiting_note};
use sguard_slurm_plugin::JobDesc;
use sguard_types::{Scope, host_list};

use crate::facts::{Facts, MOST_NODES};

/// The scopes of the start faults that concern the job. Usually there are none.
pub fn scopes(
    owner: u32,
    account: Option<&str>,
    admission: &Admission,
    facts: &Facts,
) -> Vec<Scope> {
    let (faulty, study) = (&facts.snapshot.faulty_nodes, admission.defaults.study);
    let groups = || facts.user(owner).map(|it| it.groups.clone()).unwrap_or_default();
    let of_class = |class| facts.policy().fault_scopes(faulty, class, (account, study), groups);
    admission.class.map(of_class).unwrap_or_default()
}

/// If too few nodes are left, the job waits, and an srun or salloc gets a notice of that. These two
/// are refused if too few nodes meet the class's requirements, as that may never change.
pub fn avoid(
    job: &mut JobDesc,
    is_batch: bool,
    scopes: &[Scope],
    admission: &Admission,
    facts: &Facts,
) -> Result<Option<String>, Reason> {
    let Some((name, class)) = admission.class else { return Ok(None) };
    let (policy, faulty) = (facts.policy(), &facts.snapshot.faulty_nodes);
    let fitness = facts.fitness(name).filter(|it| it.unfit().next().is_some());
    if fitness.is_none() && scopes.is_empty() {
        return Ok(None);
    }
    let lists = [job.required_nodes(), job.excluded_nodes()];
    let expanded = lists.map(|list| host_list::expand_up_to(&list.unwrap_or_default(), MOST_NODES));
    // A list that is too long to expand here is left to the daemon and to the check at the start.
    let [Ok(named), Ok(excluded)] = expanded else { return Ok(None) };
    let layout = &facts.snapshot.layout;
    let partition = job.partition().map(String::from).or(layout.default_partition.clone());
    let (partition, excluded) = (partition.unwrap_or_default(), BTreeSet::from_iter(excluded));
    let demand = Demand {
        partition: &partition,
        count: job.node_count(),
        named: &named,
        excluded: &excluded,
    };

    if let Some(fitness) = fitness.filter(|_| !is_batch && !job.is_held()) {
        fitness.nodes_to_avoid(demand)?;
    }
    let Plan { avoided, wait } =
        Steering { policy, class, layout, faulty, fitness }.plan(demand, scopes);
    job.exclude_nodes(&host_list::compress(&avoided));
    job.edit_admin_comment(|comment| comment.set(AVOIDED, [&avoided]));
    // The owner may have held the job. With our note on it, the daemon would release that hold.
    let Some(Wait { problem, needs_hold }) = wait.filter(|_| !job.is_held()) else {
        return Ok(None);
    };
    if needs_hold {
        job.hold();
    }
    let note = waiting_note(&problem, needs_hold);
    job.edit_admin_comment(|comment| comment.set_note(Some(&note)));
    Ok((!is_batch).then(|| format!("sguard: job {note}")))
}

/// Completes the change by which `sguard-controld` holds a job that has too few nodes left.
///
/// The job can have started since the daemon listed it. Slurm would hold it all the same, and then
/// send its script without waiting for the prologs, and keep the hold after a requeue. Only here,
/// under slurmctld's lock, can the job not start between the check and the hold.
pub fn hold_only_if_pending(change: &mut JobDesc, has_nodes: bool) -> Result<(), String> {
    if !(change.is_held() && change.admin_comment().lacks_nodes()) {
        return Ok(());
    }
    if has_nodes {
        return Err("sguard: the job has started, so it is not held to wait for nodes".into());
    }
    change.make_user_hold();
    Ok(())
}
