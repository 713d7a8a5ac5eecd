//! Follows which nodes are fit for each class, and keeps the pending jobs to those.

use std::collections::BTreeMap;
use std::io;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use anyhow::Result;
use sguard_attest::verdicts::{self, Verdicts};
use sguard_daemon::bell::Bell;
use sguard_daemon::{Alarm, repeat};
use sguard_policy::Policy;
use sguard_slurm::{NodeReport, WaitingJob, primary_answers};
use sguard_slurm_config::SlurmConf;
use sguard_sys::thread::locked;
use sguard_types::{ClassName, Layout, Postures, Requirement};

use crate::attester::Attester;
use crate::fleet::View;

const LONGEST_PAUSE: u32 = 5;
/// The queue is the largest of slurmctld's answers, so it is read this seldom while nothing changes.
const ROUNDS_PER_CENSUS: u32 = 6;
const JOBS_PER_COMMAND: usize = 200;

#[derive(Default)]
pub struct Trusted {
    /// For the snapshot, whose writer takes it.
    pub news: Option<Postures>,
    /// By class and node.
    pub unfit: BTreeMap<(ClassName, String), Vec<Requirement>>,
    pub has_failed: bool,
}

impl Trusted {
    /// By the number of classes that each is unfit for, and otherwise as given.
    pub fn fittest_first(&self, nodes: &[String]) -> Vec<String> {
        let mut nodes = nodes.to_vec();
        nodes.sort_by_cached_key(|node| self.unfit.keys().filter(|(_, it)| it == node).count());
        nodes
    }
}

struct Keeper {
    view: Arc<Mutex<View>>,
    conf: SlurmConf,
    slurm_uid: u32,
    is_primary: bool,
    /// Its threads start when a policy first asks for them.
    attester: Option<Attester>,
    /// The policy's digest and the postures that the queue was last brought in line with.
    steered: Option<(String, Postures)>,
    census_at: Instant,
    /// Jobs may be waiting or avoiding nodes, even if no class requires anything now.
    has_work: bool,
}

pub fn start(view: Arc<Mutex<View>>, conf: SlurmConf, slurm_uid: u32) -> io::Result<()> {
    let own = sguard_sys::host_name()?;
    let is_own =
        |name: &str| [own.as_str(), "localhost"].contains(&name.split('.').next().unwrap_or(name));
    let is_primary = conf.controller_hosts().next().is_none_or(|(name, _)| is_own(name));
    let mut keeper = Keeper {
        view,
        conf,
        slurm_uid,
        is_primary,
        attester: None,
        steered: None,
        census_at: Instant::now(),
        has_work: true,
    };
    let mut alarm = Alarm::new("keeping jobs to trusted nodes");
    repeat("trust", Bell::default(), move || {
        let (policy, layout) = {
            let view = locked(&keeper.view);
            (view.policy.clone(), Arc::clone(&view.layout))
        };
        let Some(policy) = policy.filter(|_| !layout.nodes.is_empty()) else {
            return Duration::from_millis(200);
        };
        let pause = Duration::from_secs(policy.health.poll_seconds.min(LONGEST_PAUSE).into());
        let done = alarm.check(keeper.round(&policy, &layout, pause));
        locked(&keeper.view).trusted.has_failed = done.is_none();
        pause
    })
}

impl Keeper {
    fn round(&mut self, policy: &Policy, layout: &Layout, pause: Duration) -> Result<()> {
        let is_asked = !policy.requirements().is_empty();
        if !is_asked && !self.has_work {
            return Ok(());
        }
        // Two daemons would undo each other's work.
        let is_in_charge = self.is_primary || !primary_answers();
        let reports = if is_asked { NodeReport::of(&[])? } else { BTreeMap::new() };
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
        locked(&self.view).trusted =
            Trusted { news: Some(postures.clone()), unfit, has_failed: false };

        let state = Some((policy.digest.clone(), postures.clone()));
        let is_news = self.steered != state;
        if is_in_charge && (is_news || Instant::now() >= self.census_at) {
            self.has_work = true;
            // After news it looks once more, for the jobs that the plugin has taken meanwhile.
            self.census_at =
                Instant::now() + if is_news { Duration::ZERO } else { ROUNDS_PER_CENSUS * pause };
            self.steered = None;
            steer(policy, layout, &postures)?;
            (self.steered, self.has_work) = (state, is_asked || is_news);
        }
        kept
    }

    /// What cannot be read attests nothing, and the rest of the round goes on.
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
        let before = Verdicts::read(&self.conf, settings);
        if !is_in_charge {
            return (before.as_ref().ok().cloned(), before.map(drop).map_err(Into::into));
        }
        let (before, mut verdicts) =
            (before.as_ref().ok().cloned(), before.unwrap_or(Verdicts::none(settings)));
        let mut keep = || {
            let attester = match &mut self.attester {
                Some(attester) => attester,
                none => none.insert(Attester::start()?),
            };
            let done = attester.round(&mut verdicts, &nodes, settings);
            if before.as_ref() != Some(&verdicts) {
                // The passes in the old file may have been withdrawn, and a full disk takes no new one.
                let forget = |_: &_| drop(sguard_state::files::remove(&verdicts::file(&self.conf)));
                verdicts.save(&self.conf, self.slurm_uid).inspect_err(forget)?;
            }
            Ok(done?)
        };
        let kept = keep();
        (Verdicts::read(&self.conf, settings).ok(), kept)
    }
}

fn steer(policy: &Policy, layout: &Layout, postures: &Postures) -> Result<()> {
    let (mut fitness, mut changes) = (BTreeMap::new(), BTreeMap::<_, Vec<_>>::new());
    for job in WaitingJob::all()? {
        let class = policy
            .classes
            .get_key_value(&job.class)
            .filter(|(_, class)| class.enforces_node_requirements());
        let fitness = class.map(|class| {
            let own = fitness.entry((class.0, job.partition.clone()));
            &*own.or_insert_with(|| {
                policy.fitness(class, job.partition.split(','), layout, postures)
            })
        });
        if let Some(steering) = crate::unfit_nodes::update_for(&job, fitness) {
            changes.entry(steering).or_default().push(job.label);
        }
    }
    for (steering, labels) in &changes {
        // Most often a job has started meanwhile. Slurm lets nobody change one from scrontab.
        let failures =
            labels.chunks(JOBS_PER_COMMAND).filter_map(|labels| steering.apply(labels).err());
        failures.for_each(|error| tracing::warn!("cannot steer a job: {error}"));
    }
    Ok(())
}
