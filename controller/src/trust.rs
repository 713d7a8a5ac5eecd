//! Finds the nodes that meet each class's requirements and those that have start faults, and keeps
//! pending jobs off the unfit ones.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Result;
use sguard_attest::reports;
use sguard_attest::verdicts::{self, Verdicts};
use sguard_daemon::task::repeat;
use sguard_daemon::{FailureLog, IDLE};
use sguard_health::fleet::Fleet;
use sguard_policy::Policy;
use sguard_slurm::{Activity, NodeReport, controller_in_charge};
use sguard_types::{FaultyNodes, Layout, Postures, Requirement};

use crate::activity::{LastRead, Totals};
use crate::attestation::Attester;
use crate::shared::{ClusterFacts, JOB_ACTIVITY, POLLS_PER_QUEUE_READ, Shared, Survey};
use crate::unfit_nodes::{Cluster, faulty_nodes, update_pending_jobs};

/// The least time between two looks for jobs that Slurm has requeued by itself.
const SLOW_PERIOD: Duration = Duration::from_secs(600);

/// How long Slurm may need to start the jobs that have waited for a node.
const STARTS_TAKE: Duration = Duration::from_secs(5);

/// The facts whose change has the pending jobs updated at once.
#[derive(PartialEq)]
struct Grounds {
    policy_digest: String,
    layout: Arc<Layout>,
    postures: Postures,
    faults: FaultyNodes,
}

impl Grounds {
    /// `None` if no job has to avoid a node, other than one that has sent that very job back.
    fn of(policy: &Policy, facts: &ClusterFacts) -> Option<Self> {
        let faults = without_details(&facts.faulty_nodes);
        (!faults.is_empty() || !policy.requirements().is_empty()).then(|| Self {
            policy_digest: policy.digest.clone(),
            layout: Arc::clone(&facts.layout),
            postures: facts.postures.clone(),
            faults,
        })
    }
}

/// Leaves out what can change with every job: a fault's wording, and the faults for a single job.
fn without_details(faulty: &FaultyNodes) -> FaultyNodes {
    let mut kept = faulty.clone().without_single_jobs();
    kept.by_name.values_mut().for_each(|node| node.cause.clear());
    kept
}

/// Why the pending jobs are to be updated.
#[derive(Clone, Copy)]
enum Due {
    NewGrounds,
    /// A fault's details have changed, or a job has been requeued or changed.
    News,
    Routine,
}

struct TrustTask<'s> {
    shared: &'s Shared,
    host: &'s str,
    attester: Attester,
    /// The nodes' reports, and the list of nodes that they are as new as.
    reports: Option<(Arc<Fleet>, BTreeMap<String, NodeReport>)>,
    /// What the pending jobs were last updated for.
    grounds: Option<Grounds>,
    faulty: FaultyNodes,
    /// Whether some job may have nodes excluded. A running one can, even if every node is fit.
    may_have_exclusions: bool,
    notes_stay_until: Instant,
    queue_read: LastRead,
    /// How long after the last read of the queue the next is due, even if nothing else happens.
    read_again: Option<Duration>,
}

/// `host` is this controller's name.
pub fn keep_jobs_on_fit_nodes(shared: &Shared, host: &str) {
    let mut task = TrustTask {
        shared,
        host,
        attester: Attester::default(),
        reports: None,
        grounds: None,
        faulty: FaultyNodes::default(),
        may_have_exclusions: false,
        notes_stay_until: Instant::now(),
        queue_read: LastRead::default(),
        // Jobs may be held or have nodes excluded from before this daemon's start.
        read_again: Some(Duration::ZERO),
    };
    let mut failures = FailureLog::new("keeping jobs to trusted nodes");
    repeat(&shared.surveyed.trust, || {
        if let Some((policy, survey)) = shared.common.policy().zip(shared.survey()) {
            failures.check(task.round(&policy, &survey));
            shared.is_trust_failing.send_replace(failures.is_failing());
        }
        IDLE
    });
}

impl TrustTask<'_> {
    fn round(&mut self, policy: &Policy, survey: &Survey) -> Result<()> {
        let layout = self.shared.cluster.borrow().layout.clone();
        let has_requirements = !policy.requirements().is_empty();
        let reports = if has_requirements { self.reports(survey)? } else { BTreeMap::new() };
        let is_in_charge = has_requirements && self.is_in_charge();
        let (verdicts, attested) = self.attest(policy, &layout, &reports, is_in_charge);
        let postures =
            verdicts::postures(reports, verdicts.as_ref().zip(policy.attestation.as_ref()));

        let mut unfit = BTreeMap::new();
        for (name, class) in policy.classes.iter().filter(|it| !it.1.node_requires.is_empty()) {
            let partitions = policy.usable_partitions(class);
            let fitness = policy.fitness((name, class), partitions, &layout, &postures);
            for (node, lacks) in fitness.unfit() {
                unfit.insert((name.clone(), node.clone()), lacks.clone());
            }
        }
        let faulty = faulty_nodes(&survey.fleet);
        let is_any_unfit = !unfit.is_empty() || !faulty.is_empty();
        self.shared.unfit.send_replace(unfit);
        self.shared.update_cluster(|it| {
            it.postures.clone_from(&postures);
            it.faulty_nodes.clone_from(&faulty);
        });

        let facts = ClusterFacts { layout, postures, faulty_nodes: faulty, default_accounts: None };
        self.steer_jobs(policy, facts, is_any_unfit, &survey.totals)?;
        attested
    }

    /// A backup acts only while its slurmctld is in charge, or each would undo the other's work.
    fn is_in_charge(&self) -> bool {
        let conf = &self.shared.conf;
        conf.is_primary(self.host)
            || controller_in_charge().is_ok_and(|it| Some(it) == conf.controller_index(self.host))
    }

    /// Read whenever the nodes have been listed. That also renews the copy that the prolog uses.
    fn reports(&mut self, Survey { fleet, .. }: &Survey) -> Result<BTreeMap<String, NodeReport>> {
        let reports = match self.reports.take().filter(|(old, _)| Arc::ptr_eq(old, fleet)) {
            Some((_, reports)) => reports,
            None => reports::current(&self.shared.conf, Some(self.shared.slurm_uid))?,
        };
        Ok(self.reports.insert((Arc::clone(fleet), reports)).1.clone())
    }

    /// Updates the pending jobs, if any may need it. That takes a list of all jobs.
    fn steer_jobs(
        &mut self,
        policy: &Policy,
        facts: ClusterFacts,
        is_any_unfit: bool,
        totals: &Totals,
    ) -> Result<()> {
        let grounds = Grounds::of(policy, &facts);
        let gap = totals.queue_gap(POLLS_PER_QUEUE_READ * self.shared.poll_period());
        let due = if grounds != self.grounds {
            Due::NewGrounds
        } else if self.queue_read.is_older_than(gap) && self.has_news(&facts, is_any_unfit, totals)
        {
            Due::News
        } else if self.is_routine_read_due(gap, totals) {
            Due::Routine
        } else {
            return Ok(());
        };
        if !self.is_in_charge() {
            return Ok(());
        }

        // If the update fails halfway, the next round repeats it.
        self.read_again = Some(Duration::ZERO);
        let ClusterFacts { layout, postures, faulty_nodes: faulty, .. } = &facts;
        let users = &self.shared.directory.users();
        if matches!(due, Due::NewGrounds) {
            self.notes_stay_until = Instant::now() + STARTS_TAKE;
        }
        let cluster = Cluster { policy, layout, postures, faulty, users };
        let left = update_pending_jobs(cluster, Instant::now() < self.notes_stay_until)?;

        self.may_have_exclusions = left.exclusions || is_any_unfit || grounds.is_some();
        self.queue_read = LastRead::after(totals);
        (self.grounds, self.faulty) = (grounds, facts.faulty_nodes);
        // Once more, for jobs that were admitted on the old snapshot or were still being requeued.
        self.read_again = match due {
            Due::NewGrounds => Some(Duration::ZERO),
            _ if left.notes => Some(STARTS_TAKE),
            Due::News => Some(gap),
            Due::Routine => None,
        };
        Ok(())
    }

    fn has_news(&self, facts: &ClusterFacts, is_any_unfit: bool, totals: &Totals) -> bool {
        let has_seen = |activity| self.queue_read.has_missed(&[activity], totals);
        // A job comes back with the exclusions that it started with.
        let may_avoid_wrong_nodes = self.may_have_exclusions && has_seen(Activity::Requeues);
        let may_have_lost_hold = is_any_unfit && has_seen(Activity::JobChanges);
        facts.faulty_nodes != self.faulty || may_avoid_wrong_nodes || may_have_lost_hold
    }

    fn is_routine_read_due(&self, gap: Duration, totals: &Totals) -> bool {
        let last = &self.queue_read;
        let is_repeat_due = self.read_again.is_some_and(|pause| last.is_older_than(pause));
        // No counter shows that Slurm has requeued a job by itself.
        let may_have_missed_requeue = self.may_have_exclusions
            && last.has_missed(JOB_ACTIVITY, totals)
            && last.is_older_than(SLOW_PERIOD.max(3 * gap));
        is_repeat_due || may_have_missed_requeue
    }

    /// Returns the verdicts and any error. An error must not end the round: without verdicts no node
    /// is attested, and jobs have to be kept off those nodes.
    fn attest(
        &mut self,
        policy: &Policy,
        layout: &Layout,
        reports: &BTreeMap<String, NodeReport>,
        is_in_charge: bool,
    ) -> (Option<Verdicts>, Result<()>) {
        let asks = |name| policy.classes[name].node_requires.contains(&Requirement::Attested);
        let nodes = reports.iter().filter(|(node, _)| policy.classes_on(layout, node).any(asks));
        let nodes = BTreeMap::from_iter(nodes);
        let Some(settings) = policy.attestation.as_ref().filter(|_| !nodes.is_empty()) else {
            return (None, Ok(()));
        };
        let renewed =
            if is_in_charge { self.attester.round(self.shared, &nodes, settings) } else { Ok(()) };
        match Verdicts::read(&self.shared.conf, settings) {
            Ok(verdicts) => (Some(verdicts), renewed),
            Err(error) => (None, renewed.and(Err(error.into()))),
        }
    }
}

#[cfg(test)]
mod tests {
    use sguard_types::{FaultyNode, Scope};

    use super::*;

    #[test]
    fn a_new_wording_or_a_fault_for_one_job_is_a_detail() {
        let faults = |scopes: &[Scope], cause: &str, is_drained| {
            let mut faulty = FaultyNodes::default();
            faulty.add("n1", scopes.into(), FaultyNode { cause: cause.into(), is_drained });
            without_details(&faulty)
        };
        let (study, job) = (|| Scope::Study("trial".into()), || Scope::Job("7".parse().unwrap()));
        let before = faults(&[study()], "hangs", false);
        assert_eq!(before, faults(&[study(), job()], "is dead", false));
        assert_ne!(before, faults(&[study()], "hangs", true));
        assert_ne!(before, faults(&[Scope::All], "hangs", false));
        assert!(faults(&[job()], "hangs", false).is_empty());
    }
}
