//! Finds the nodes that meet each class's requirements, and keeps pending jobs off the others.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use anyhow::Result;
use sguard_attest::verdicts::{self, Verdicts};
use sguard_daemon::task::repeat;
use sguard_daemon::{FailureLog, Wakeup};
use sguard_policy::{Demand, Fitness, Policy};
use sguard_slurm::comment::{AVOIDED, WAITING};
use sguard_slurm::{NodeReport, WaitingJob, WaitingJobUpdate, primary_answers};
use sguard_types::{Layout, Postures, Requirement};

use crate::attestation::Attester;
use crate::shared::{POLLS_PER_QUEUE_READ, Shared, poll_period};

/// The pause until there is a policy and slurmctld has listed the nodes.
const STARTING: Duration = Duration::from_millis(200);
const JOBS_PER_COMMAND: usize = 200;

struct TrustTask<'s> {
    shared: &'s Shared,
    is_primary: bool,
    attester: Attester,
    /// The policy's digest and the postures that the pending jobs were last updated for.
    updated_for: Option<(String, Postures)>,
    read_queue_at: Instant,
    /// Jobs may still be held or have nodes excluded, even if no class requires anything any more.
    has_work: bool,
}

/// `host` is this controller's name.
pub fn keep_jobs_on_fit_nodes(shared: &Shared, host: &str) {
    let is_own = |name: &str| [host, "localhost"].contains(&name.split('.').next().unwrap_or(name));
    let mut task = TrustTask {
        shared,
        is_primary: shared.conf.controller_hosts().next().is_none_or(|(name, _)| is_own(name)),
        attester: Attester::default(),
        updated_for: None,
        read_queue_at: Instant::now(),
        has_work: true,
    };
    let mut failures = FailureLog::new("keeping jobs to trusted nodes");
    repeat(&Wakeup::default(), || {
        let layout = shared.cluster.borrow().layout.clone();
        let Some(policy) = shared.common.policy().filter(|_| !layout.nodes.is_empty()) else {
            return STARTING;
        };
        let pause = poll_period(&policy.health);
        failures.check(task.round(&policy, &layout, pause));
        shared.is_trust_failing.send_replace(failures.is_failing());
        pause
    });
}

impl TrustTask<'_> {
    fn round(&mut self, policy: &Policy, layout: &Layout, pause: Duration) -> Result<()> {
        let has_requirements = !policy.requirements().is_empty();
        if !has_requirements && !self.has_work {
            return Ok(());
        }
        // A backup controller acts only while the primary is down, or each would undo the other's work.
        let is_in_charge = self.is_primary || !primary_answers();
        let reports = if has_requirements { NodeReport::of(&[])? } else { BTreeMap::new() };
        let asks = |name| policy.classes[name].node_requires.contains(&Requirement::Attested);
        let nodes = reports.iter().filter(|(node, _)| policy.classes_on(layout, node).any(asks));
        let nodes = BTreeMap::from_iter(nodes);
        let settings = policy.attestation.as_ref().filter(|_| !nodes.is_empty());
        // After an error in either step the round goes on. Without verdicts, no node is attested.
        let attested = match settings {
            Some(settings) if is_in_charge => self.attester.round(self.shared, &nodes, settings),
            _ => Ok(()),
        };
        let verdicts = settings.map(|it| Verdicts::read(&self.shared.conf, it));
        let readable = verdicts.as_ref().and_then(|it| it.as_ref().ok());
        let postures = verdicts::postures(reports, readable.zip(settings));

        let mut unfit = BTreeMap::new();
        for (name, class) in policy.classes.iter().filter(|it| !it.1.node_requires.is_empty()) {
            let partitions = policy.usable_partitions(class);
            let fitness = policy.fitness((name, class), partitions, layout, &postures);
            for (node, lacks) in fitness.unfit() {
                unfit.insert((name.clone(), node.clone()), lacks.clone());
            }
        }
        self.shared.unfit.send_replace(unfit);
        self.shared.update_cluster(|it| it.postures.clone_from(&postures));

        let state = Some((policy.digest.clone(), postures.clone()));
        let has_changed = self.updated_for != state;
        if is_in_charge && (has_changed || Instant::now() >= self.read_queue_at) {
            self.has_work = true;
            // After a change, read the queue once more, for jobs admitted on the old snapshot.
            self.read_queue_at = Instant::now()
                + if has_changed { Duration::ZERO } else { POLLS_PER_QUEUE_READ * pause };
            self.updated_for = None;
            update_pending_jobs(policy, layout, &postures)?;
            (self.updated_for, self.has_work) = (state, has_requirements || has_changed);
        }
        attested?;
        verdicts.transpose()?;
        Ok(())
    }
}

/// Slurm cannot close a node to some jobs only, so each job excludes the unfit nodes, and is held
/// if too few are left. Jobs that need the same change share one call of scontrol.
fn update_pending_jobs(policy: &Policy, layout: &Layout, postures: &Postures) -> Result<()> {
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
