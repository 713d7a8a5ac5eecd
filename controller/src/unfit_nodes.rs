//! Keeps a pending job off the nodes that lack what its class requires, or that have a start fault
//! for it. Slurm cannot close a node to some jobs only, so each job excludes the nodes. A job waits
//! if too few nodes are left.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;
use sguard_health::fleet::Fleet;
use sguard_policy::{Demand, Fitness, Plan, Policy, Steering, UserFacts};
use sguard_slurm::comment::{AVOIDED, STUDY, UNFIT, waiting_note};
use sguard_slurm::{Comment, WaitingJob, WaitingJobUpdate};
use sguard_types::{ClassName, FaultyNode, FaultyNodes, Layout, Postures, Scope};

const JOBS_PER_COMMAND: usize = 200;

/// The start faults that the nodes show in their Comments.
pub fn faulty_nodes(fleet: &Fleet) -> FaultyNodes {
    let mut faulty = FaultyNodes::default();
    for (name, state) in fleet {
        let comment = Comment::new(state.comment.as_str());
        let cause = comment.note().unwrap_or_default().into();
        faulty.add(name, comment.all(UNFIT), FaultyNode { cause, is_drained: state.is_out() });
    }
    faulty
}

/// All that decides where pending jobs may go.
#[derive(Clone, Copy)]
pub struct Cluster<'a> {
    pub policy: &'a Policy,
    pub layout: &'a Layout,
    pub postures: &'a Postures,
    pub faulty: &'a FaultyNodes,
    pub users: &'a BTreeMap<u32, UserFacts>,
}

/// What a job's nodes depend on. Most jobs of a long queue have this in common with others.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Needs {
    class: ClassName,
    partition: String,
    count: u64,
    named: Vec<String>,
    /// The nodes that the job's owner or the class's other rules exclude.
    excluded: BTreeSet<String>,
    scopes: Vec<Scope>,
    /// Set if some node has sent this very job back.
    own_scope: Option<Scope>,
}

/// What an update of the pending jobs leaves for a later one.
pub struct Leftovers {
    /// Some job, perhaps a running one, had nodes excluded by sguard.
    pub exclusions: bool,
    /// Some job waits no longer, and still has the note that says so.
    pub notes: bool,
}

/// Jobs that need the same change share one call of scontrol. It fails if slurmctld does not answer.
///
/// Just after a repair, `keeps_notes` should be set. The jobs that have waited are then about to
/// start, and a write to their AdminComment could undo that of the controller's prolog.
pub fn update_pending_jobs(cluster: Cluster, keeps_notes: bool) -> Result<Leftovers> {
    let (mut fitness, mut plans) = (BTreeMap::new(), BTreeMap::new());
    let mut changes = BTreeMap::<_, Vec<_>>::new();
    let jobs = WaitingJob::all()?;
    let mut notes = false;
    let exclusions = jobs.iter().any(WaitingJob::avoids_nodes);
    for job in jobs.into_iter().filter(|job| !job.is_in_transit) {
        let plan = plans.entry(cluster.needs_of(&job)).or_insert_with_key(|needs| {
            let key = (needs.class.clone(), needs.partition.clone());
            cluster.plan(needs, fitness.entry(key).or_insert_with(|| cluster.fitness(needs)))
        });
        let Some(update) = update_for(&job, plan) else { continue };
        let only_drops_note = plan.wait.is_none() && update.excluded_nodes.is_none();
        if keeps_notes && only_drops_note && job.is_pending && !job.is_held {
            notes = true;
        } else {
            notes |= update.release;
            changes.entry(update).or_default().push(job.label);
        }
    }
    for (update, labels) in &changes {
        for labels in labels.chunks(JOBS_PER_COMMAND) {
            match update.apply(labels) {
                Err(error) if error.is_unanswered() => return Err(error.into()),
                // Most often a job has started meanwhile. Slurm also refuses a scrontab job's update.
                Err(error) => tracing::warn!("cannot update a pending job: {error}"),
                Ok(()) => {}
            }
        }
    }
    Ok(Leftovers { exclusions, notes })
}

impl Cluster<'_> {
    fn needs_of(self, job: &WaitingJob) -> Needs {
        let study = job.admin_comment.get(STUDY);
        let scopes = self.policy.classes.get_key_value(&job.class).map(|class| {
            let groups =
                || self.users.get(&job.uid).map(|it| it.groups.clone()).unwrap_or_default();
            self.policy.fault_scopes(
                self.faulty,
                class,
                (job.account.as_deref(), study.as_deref()),
                groups,
            )
        });
        Needs {
            class: job.class.clone(),
            partition: job.partition.clone(),
            count: job.node_count,
            named: job.required_nodes.clone(),
            excluded: excluded_by_others(job),
            scopes: scopes.unwrap_or_default(),
            own_scope: Some(Scope::Job(job.family))
                .filter(|it| self.faulty.by_scope.contains_key(it)),
        }
    }

    fn fitness(self, needs: &Needs) -> Option<Fitness> {
        let class = self.policy.classes.get_key_value(&needs.class);
        let class = class.filter(|(_, class)| class.enforces_node_requirements())?;
        Some(self.policy.fitness(class, needs.partition.split(','), self.layout, self.postures))
    }

    fn plan(self, needs: &Needs, fitness: &Option<Fitness>) -> Plan {
        let (Self { policy, layout, faulty, .. }, Needs { count, named, excluded, .. }) =
            (self, needs);
        let Some(class) = policy.classes.get(&needs.class) else { return Plan::default() };
        let demand = Demand { partition: &needs.partition, count: *count, named, excluded };
        let steering = Steering { policy, class, layout, faulty, fitness: fitness.as_ref() };
        // A node that has sent this very job back is still better than none.
        let with_own = Vec::from_iter(needs.scopes.iter().chain(&needs.own_scope).cloned());
        match steering.plan(demand, &with_own) {
            Plan { wait: Some(_), .. } if needs.own_scope.is_some() => {
                steering.plan(demand, &needs.scopes)
            }
            plan => plan,
        }
    }
}

fn excluded_by_others(job: &WaitingJob) -> BTreeSet<String> {
    &job.excluded_nodes - &job.admin_comment.get(AVOIDED).unwrap_or_default()
}

/// `None` if the job needs no change. An empty plan undoes all earlier updates.
fn update_for(job: &WaitingJob, Plan { avoided, wait }: &Plan) -> Option<WaitingJobUpdate> {
    // A hold that an admin has put on top of ours stays.
    let has_our_hold = job.admin_comment.lacks_nodes() && job.has_user_hold;
    let is_held_by_others = job.is_held && !has_our_hold;
    let (mut update, mut comment) = (WaitingJobUpdate::default(), job.admin_comment.clone());
    let wait = wait.as_ref().filter(|_| job.is_pending);
    match wait {
        Some(_) if is_held_by_others => return None,
        Some(wait) => {
            let note = waiting_note(&wait.problem, wait.needs_hold);
            let is_news = !job.admin_comment.is_waiting();
            update.notice = (is_news && !job.is_batch).then(|| format!("sguard: job {note}"));
            comment.set_note(Some(&note));
        }
        None if job.admin_comment.is_waiting() => comment.set_note(None),
        None => {}
    }
    if wait.is_some_and(|wait| wait.needs_hold) {
        update.hold = !has_our_hold;
    } else if job.is_pending {
        let excluded = &excluded_by_others(job) | avoided;
        update.excluded_nodes = (excluded != job.excluded_nodes).then_some(excluded);
        update.release = has_our_hold;
        if update.release {
            // The note outlasts the hold, or after a crash nobody would know the hold for ours.
            comment.set_note(job.admin_comment.note());
        }
        if *avoided != job.admin_comment.get(AVOIDED).unwrap_or_default() {
            comment.set(AVOIDED, [avoided]);
        }
    }
    update.admin_comment = (update.hold || comment != job.admin_comment).then_some(comment);
    let changes_job = update.excluded_nodes.is_some() || update.admin_comment.is_some();
    (update.release || changes_job).then_some(update)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn with_note(is_pending: bool, is_held: bool) -> WaitingJob {
        WaitingJob {
            label: "7".into(),
            family: "7".parse().unwrap(),
            class: ClassName::new("phi").unwrap(),
            uid: 1000,
            account: None,
            partition: "secure".into(),
            node_count: 1,
            required_nodes: Vec::new(),
            excluded_nodes: BTreeSet::new(),
            admin_comment: Comment::new("[sguard: waiting: no fit node] data-class=phi"),
            is_pending,
            is_in_transit: false,
            is_held,
            has_user_hold: is_held,
            is_batch: true,
        }
    }

    #[test]
    fn the_note_of_a_hold_is_removed_only_after_the_release() {
        let update = |job| update_for(&job, &Plan::default()).unwrap();
        let release = WaitingJobUpdate { release: true, ..Default::default() };
        assert_eq!(update(with_note(true, true)), release);
        let admin_comment = Some(Comment::new("data-class=phi"));
        let removal = WaitingJobUpdate { admin_comment, ..Default::default() };
        assert_eq!(update(with_note(true, false)), removal);
        assert_eq!(update(with_note(false, false)), removal);
    }
}
