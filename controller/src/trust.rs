//! Finds the nodes that meet each class's requirements, and keeps pending jobs off the others.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use anyhow::Result;
use sguard_attest::verdicts::{self, Verdicts};
use sguard_daemon::task::repeat;
use sguard_daemon::{FailureLog, Wakeup};
use sguard_policy::Policy;
use sguard_slurm::{NodeReport, primary_answers};
use sguard_types::{Layout, Postures, Requirement};

use crate::attestation::Attester;
use crate::shared::{POLLS_PER_QUEUE_READ, Shared, poll_period};
use crate::unfit_nodes::update_pending_jobs;

/// The pause until there is a policy and slurmctld has listed the nodes.
const STARTING: Duration = Duration::from_millis(200);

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
        let (verdicts, attested) = self.attest(policy, layout, &reports, is_in_charge);
        let postures =
            verdicts::postures(reports, verdicts.as_ref().zip(policy.attestation.as_ref()));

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
        attested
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
