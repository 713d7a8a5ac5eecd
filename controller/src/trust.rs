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
use crate::shared::Shared;
use crate::unfit_nodes;

const LONGEST_PAUSE_SECONDS: u32 = 5;
/// While nothing changes, the queue is read less often, as it is the largest of slurmctld's answers.
const ROUNDS_PER_QUEUE_READ: u32 = 6;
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
        let pause =
            Duration::from_secs(policy.health.poll_seconds.min(LONGEST_PAUSE_SECONDS).into());
        failures.check(task.round(&policy, &layout, pause));
        shared.failing.send_modify(|it| it.trust = failures.is_failing());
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
        let (verdicts, kept) = self.attest(policy, layout, &reports, is_in_charge);
        let postures =
            verdicts::postures(reports, verdicts.as_ref().zip(policy.attestation.as_ref()));

        let mut unfit = BTreeMap::new();
        for class @ (name, rules) in
            policy.classes.iter().filter(|it| !it.1.node_requires.is_empty())
        {
            let fitness = policy.fitness(class, policy.usable_partitions(rules), layout, &postures);
            unfit.extend(
                fitness.unfit().map(|(node, lacks)| ((name.clone(), node.clone()), lacks.clone())),
            );
        }
        self.shared.unfit.send_replace(unfit);
        self.shared.update_cluster(|it| it.postures.clone_from(&postures));

        let state = Some((policy.digest.clone(), postures.clone()));
        let has_changed = self.updated_for != state;
        if is_in_charge && (has_changed || Instant::now() >= self.read_queue_at) {
            self.has_work = true;
            // After a change, read the queue once more, for jobs admitted on the old snapshot.
            self.read_queue_at = Instant::now()
                + if has_changed { Duration::ZERO } else { ROUNDS_PER_QUEUE_READ * pause };
            self.updated_for = None;
            unfit_nodes::update_pending_jobs(policy, layout, &postures)?;
            (self.updated_for, self.has_work) = (state, has_requirements || has_changed);
        }
        kept
    }

    /// Returns the verdicts and any error. If the verdicts cannot be read, no node counts as
    /// attested, and the rest of the round still runs.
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
        let before = Verdicts::read(&self.shared.conf, settings);
        if !is_in_charge {
            return (before.as_ref().ok().cloned(), before.map(drop).map_err(Into::into));
        }
        let (before, mut verdicts) =
            (before.as_ref().ok().cloned(), before.unwrap_or(Verdicts::none(settings)));
        let mut keep = || {
            let done = self.attester.round(&mut verdicts, &nodes, settings);
            if before.as_ref() != Some(&verdicts) {
                // If the write fails, as on a full disk, remove the old file: its passes may be void.
                let forget =
                    |_: &_| drop(sguard_state::files::remove(&verdicts::file(&self.shared.conf)));
                verdicts.save(&self.shared.conf, self.shared.slurm_uid).inspect_err(forget)?;
            }
            Ok(done?)
        };
        let kept = keep();
        (Verdicts::read(&self.shared.conf, settings).ok(), kept)
    }
}
