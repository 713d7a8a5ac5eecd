//! For each class with `node_requires`: how many nodes can take its jobs, and how many jobs wait.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;
use serde::Serialize;
use sguard_health::fleet::{Fleet, NodeStatus};
use sguard_policy::Policy;
use sguard_slurm::{WaitingJob, read_layout};
use sguard_slurm_config::SlurmConf;
use sguard_state::paths;
use sguard_types::{ClassName, Requirement};

use crate::verdicts;

/// Whether the cluster can run one class's jobs.
#[derive(Default, Serialize)]
pub struct Readiness {
    /// How many nodes the class's other rules allow. `None` on a host without the policy.
    pub nodes: Option<usize>,
    /// How many of those meet the requirements and are in service.
    pub fit: Option<usize>,
    /// By requirement, the nodes that do not meet it.
    pub lacking: BTreeMap<&'static str, BTreeSet<String>>,
    /// Only root on a controller can read the verdicts, so `fit` may be too high.
    pub is_attestation_unknown: bool,
    pub is_enforced: bool,
    /// How many jobs wait for such nodes, among the jobs that Slurm shows the caller.
    pub waiting: usize,
}

impl Readiness {
    pub fn of_all(policy: Option<&Policy>, fleet: &Fleet) -> Result<BTreeMap<ClassName, Self>> {
        let mut all = match policy {
            Some(policy) if policy.requirements().is_empty() => return Ok(BTreeMap::new()),
            Some(policy) => Self::of_nodes(policy, fleet)?,
            None => BTreeMap::new(),
        };
        for job in WaitingJob::all()?
            .into_iter()
            .filter(|job| job.is_pending && job.admin_comment.lacks_nodes())
        {
            let unlisted = Self { is_enforced: true, ..Self::default() };
            all.entry(job.class).or_insert(unlisted).waiting += 1;
        }
        Ok(all)
    }

    fn of_nodes(policy: &Policy, fleet: &Fleet) -> Result<BTreeMap<ClassName, Self>> {
        let has_verdicts = SlurmConf::here()
            .is_ok_and(|conf| paths::shared_dir(conf.state_save_location()).read_dir().is_ok());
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
                for requirement in lacks {
                    lacking.entry(requirement.name()).or_default().insert(node.clone());
                }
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
