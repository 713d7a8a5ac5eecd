//! Finds the nodes that meet each class's requirements and those that have start faults, and keeps
//! pending jobs off the unfit ones.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use sguard_attest::reports;
use sguard_attest::verdicts::{self, Verdicts};
use sguard_daemon::task::repeat;
use sguard_daemon::{FailureLog, IDLE};
use sguard_health::fleet::Fleet;
use sguard_policy::Policy;
use sguard_slurm::{Activity, NodeReport, primary_answers};
use sguard_types::{FaultyNodes, Layout, Postures, Requirement};

use crate::activity::{LastRead, Totals};
use crate::attestation::Attester;
use crate::shared::{JOB_ACTIVITY, POLLS_PER_QUEUE_READ, Shared, Survey};
use crate::unfit_nodes::{Cluster, faulty_nodes, update_pending_jobs};

/// The least time between two looks for jobs that Slurm has requeued by itself.
const SLOW_PERIOD: Duration = Duration::from_secs(600);

/// All that decides which nodes a pending job must avoid.
#[derive(PartialEq)]
struct Grounds {
    policy_digest: String,
    layout: Arc<Layout>,
    postures: Postures,
    faulty: FaultyNodes,
}

struct TrustTask<'s> {
    shared: &'s Shared,
    is_primary: bool,
    attester: Attester,
    /// The nodes' reports, and the list of nodes that they are as new as.
    reports: Option<(Arc<Fleet>, BTreeMap<String, NodeReport>)>,
    /// What the pending jobs were last updated for. It is `None` while no job has to avoid any
    /// node.
    updated_for: Option<Grounds>,
    /// Whether a running job may have nodes excluded, even if every node is fit by now.
    may_have_exclusions: bool,
    queue_read: LastRead,
    /// How long after the last read of the queue the next is due, even if nothing else happens.
    read_again: Option<Duration>,
}

/// `host` is this controller's name.
pub fn keep_jobs_on_fit_nodes(shared: &Shared, host: &str) {
    let mut task = TrustTask {
        shared,
        is_primary: shared.conf.is_primary(host),
        attester: Attester::default(),
        reports: None,
        updated_for: None,
        may_have_exclusions: false,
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

        let grounds = Grounds { policy_digest: policy.digest.clone(), layout, postures, faulty };
        self.steer_jobs(policy, grounds, is_any_unfit, &survey.totals)?;
        attested
    }

    /// A backup controller acts only while the primary is down, or each would undo the other's work.
    fn is_in_charge(&self) -> bool {
        self.is_primary || !primary_answers()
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
        grounds: Grounds,
        is_any_unfit: bool,
        totals: &Totals,
    ) -> Result<()> {
        let is_steering = is_any_unfit || !policy.requirements().is_empty();
        self.may_have_exclusions |= is_steering;
        let last = &self.queue_read;
        let gap = totals.queue_gap(POLLS_PER_QUEUE_READ * self.shared.poll_period());
        let has_changed = self.updated_for.as_ref() != is_steering.then_some(&grounds);
        // A job comes back with the exclusions that it started with, and its owner can lift a hold.
        let missed = |activity| last.has_missed(&[activity], totals);
        let has_news = self.may_have_exclusions
            && last.is_older_than(gap)
            && (missed(Activity::Requeues) || (is_any_unfit && missed(Activity::JobChanges)));
        let is_old = self.may_have_exclusions
            && last.is_older_than(SLOW_PERIOD.max(3 * gap))
            && last.has_missed(JOB_ACTIVITY, totals);
        let is_repeat = self.read_again.is_some_and(|pause| last.is_older_than(pause));
        if !(has_changed || has_news || is_old || is_repeat) || !self.is_in_charge() {
            return Ok(());
        }
        // If the update fails halfway, the next round repeats it.
        self.read_again = Some(Duration::ZERO);
        let (Grounds { layout, postures, faulty, .. }, users) =
            (&grounds, &self.shared.directory.users());
        update_pending_jobs(Cluster { policy, layout, postures, faulty, users })?;
        (self.queue_read, self.updated_for) =
            (LastRead::after(totals), is_steering.then_some(grounds));
        // Once more, for jobs that were admitted on the old snapshot or were still being requeued.
        self.read_again = match (has_changed, has_news) {
            (true, _) => Some(Duration::ZERO),
            (false, has_news) => has_news.then_some(gap),
        };
        Ok(())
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
