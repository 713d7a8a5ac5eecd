//! For each class with `node_requires`: how many nodes can take its jobs, and how many jobs wait.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use anyhow::Result;
use serde::Serialize;
use sguard_attest::verdicts;
use sguard_health::fleet::{Fleet, NodeStatus};
use sguard_policy::Policy;
use sguard_slurm::{WaitingJob, read_layout};
use sguard_slurm_config::SlurmConf;
use sguard_types::text::listed;
use sguard_types::{ClassName, Requirement};

#[derive(Default, Serialize)]
pub struct Readiness {
    /// Of the nodes that its other rules leave to it. `None` on a host without the policy.
    nodes: Option<usize>,
    /// Those that meet its requirements and are in service.
    fit: Option<usize>,
    /// By requirement, the nodes that do not meet it.
    lacking: BTreeMap<&'static str, BTreeSet<String>>,
    /// Only root on a controller can read the verdicts, so `fit` may be too high.
    is_attestation_unknown: bool,
    is_enforced: bool,
    /// Held for want of fit nodes, among the jobs that Slurm shows the caller.
    waiting: usize,
}

impl Readiness {
    pub fn of_all(policy: Option<&Policy>, fleet: &Fleet) -> Result<BTreeMap<ClassName, Self>> {
        let mut all = match policy {
            Some(policy) if policy.requirements().is_empty() => return Ok(BTreeMap::new()),
            Some(policy) => Self::of_nodes(policy, fleet)?,
            None => BTreeMap::new(),
        };
        for job in WaitingJob::all()?.into_iter().filter(WaitingJob::lacks_nodes) {
            all.entry(job.class)
                .or_insert(Self { is_enforced: true, ..Self::default() })
                .waiting += 1;
        }
        Ok(all)
    }

    fn of_nodes(policy: &Policy, fleet: &Fleet) -> Result<BTreeMap<ClassName, Self>> {
        let has_verdicts = SlurmConf::here()
            .is_ok_and(|conf| verdicts::file(&conf).with_file_name("").read_dir().is_ok());
        let settings = policy.attestation.as_ref().filter(|_| has_verdicts);
        let (layout, mut postures) = (read_layout()?, verdicts::postures_now(&[], settings)?);
        if !has_verdicts {
            postures.values_mut().for_each(|met| _ = met.insert(Requirement::Attested));
        }
        let is_in_service =
            |node: &str| fleet.get(node).map(NodeStatus::of) == Some(NodeStatus::InService);
        let demanding = policy.classes.iter().filter(|(_, class)| !class.node_requires.is_empty());
        let of_class = |(name, class): (&ClassName, &sguard_policy::Class)| {
            let fitness =
                policy.fitness((name, class), policy.usable_partitions(class), &layout, &postures);
            let fit = BTreeSet::from_iter(fitness.fit());
            let mut lacking = BTreeMap::<_, BTreeSet<_>>::new();
            for (node, lacks) in fitness.unfit() {
                lacks
                    .iter()
                    .for_each(|it| _ = lacking.entry(it.name()).or_default().insert(node.clone()));
            }
            let readiness = Self {
                nodes: Some(fit.len() + BTreeSet::from_iter(lacking.values().flatten()).len()),
                fit: Some(fit.into_iter().filter(|node| is_in_service(node)).count()),
                lacking,
                is_attestation_unknown: !has_verdicts
                    && class.node_requires.contains(&Requirement::Attested),
                is_enforced: class.enforces_node_requirements(),
                waiting: 0,
            };
            (name.clone(), readiness)
        };
        Ok(demanding.map(of_class).collect())
    }

    pub fn is_well(&self) -> bool {
        !self.is_enforced || (self.fit != Some(0) && self.waiting == 0)
    }
}

impl fmt::Display for Readiness {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let bound = if self.is_attestation_unknown && self.fit > Some(0) { "at most " } else { "" };
        match self.fit.zip(self.nodes) {
            Some((fit, nodes)) if self.is_enforced => {
                write!(f, "{bound}{fit} of {nodes} node(s) can take its jobs")?;
            }
            Some((fit, nodes)) => {
                write!(
                    f,
                    "{bound}{fit} of {nodes} node(s) could take its jobs if it were enforced"
                )?;
            }
            None => write!(f, "too few nodes meet its node_requires")?,
        }
        match self.waiting {
            0 if self.is_well() => {}
            0 => write!(f, ", so its jobs wait")?,
            count => write!(f, "; {count} job(s) wait for fit nodes")?,
        }
        for (requirement, nodes) in &self.lacking {
            write!(f, "\n    \"{requirement}\" is not met by {}", listed(nodes))?;
        }
        if !bound.is_empty() {
            write!(f, "\n    only root on the controller can tell which are attested")?;
        }
        if !self.is_well() && !self.lacking.is_empty() {
            write!(f, "\n    next: `sguard doctor --only posture` on such a node says why")?;
        }
        Ok(())
    }
}
