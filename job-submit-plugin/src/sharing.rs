//! Tells the scheduler which other jobs may run on a job's nodes.

use std::collections::BTreeSet;

use sguard_policy::{Admission, PeerGroup, Reason, StoreUser};
use sguard_slurm_plugin::{JobDesc, job_submit};
use sguard_types::{ClassName, Isolation, Mode, SHELL_PARTITION};

use crate::facts::Facts;

pub enum Placement {
    AsAsked,
    Session,
    /// Beside the jobs that have this MCS label.
    Labelled(String),
    WholeNodes,
}

pub fn choose(
    job: &JobDesc,
    account: Option<&str>,
    admission: &Admission,
    facts: &Facts,
) -> Result<Placement, Reason> {
    let placement = match admission.name().zip(admission.enforced()) {
        None => Placement::AsAsked,
        Some(_) if is_session(job, admission) => Placement::Session,
        Some((name, class)) if class.protections.isolation == Isolation::User => {
            // A snapshot of 0.1.0 has no key, and without one a label would give its group away.
            let key = &facts.snapshot.label_key;
            let can_share =
                job_submit::takes_any_label() && !job.asks_for_whole_nodes() && !key.is_empty();
            let studies = || studies(facts, job.owner(), name, account, admission.defaults.study);
            let label = can_share.then(studies).flatten().map(|studies| {
                let group = PeerGroup { uid: job.owner(), class: name, studies: &studies };
                group.label(key)
            });
            label.map_or(Placement::WholeNodes, Placement::Labelled)
        }
        Some((name, _)) if facts.restrictions(name).is_some_and(|it| it.takes_whole_nodes) => {
            Placement::WholeNodes
        }
        Some(_) => Placement::AsAsked,
    };
    match placement {
        Placement::AsAsked | Placement::Session if has_our_label(job) => {
            let problem = "its MCS label is one that sguard gives to other jobs".into();
            Err(Reason::new("mcs_label", (problem, "use another --mcs-label, or none".into())))
        }
        placement => Ok(placement),
    }
}

fn is_session(job: &JobDesc, admission: &Admission) -> bool {
    admission.defaults.partition.is_none() && job.partition().as_deref() == Some(SHELL_PARTITION)
}

pub fn has_our_label(job: &JobDesc) -> bool {
    job.mcs_label().is_some_and(|label| label.starts_with(PeerGroup::LABEL_START))
}

/// The studies of a job of this class. `None` if they depend on groups that are not known.
pub fn studies(
    facts: &Facts,
    owner: u32,
    class: &ClassName,
    account: Option<&str>,
    study: Option<&str>,
) -> Option<Vec<String>> {
    let (policy, no_groups) = (facts.policy(), BTreeSet::new());
    let user = if policy.store_groups(class).is_empty() { None } else { Some(facts.user(owner)?) };
    Some(policy.studies_of(&StoreUser {
        class: Some(class),
        mode: Mode::Enforce,
        is_confined: policy.classes.get(class)?.protections.confine,
        account,
        groups: user.as_ref().map_or(&no_groups, |user| &user.groups),
        study,
    }))
}

impl Placement {
    pub fn apply(self, job: &mut JobDesc) {
        match self {
            Self::AsAsked => {}
            Self::Session => job.share_nodes_with_all(),
            Self::Labelled(label) => job.share_nodes_by_label(&label),
            Self::WholeNodes => job.take_whole_nodes(),
        }
    }
}
