//! The facts that all checks share.

use anyhow::Result;
use sguard_policy::{Class, Policy, PolicyError};
use sguard_slurm::{Node, read_layout};
use sguard_slurm_config::SlurmConf;
use sguard_state::paths;
use sguard_sys::users::uid_of;
use sguard_types::{ClassName, Layout};

pub struct Site {
    pub conf: SlurmConf,
    pub policy: Result<Policy, PolicyError>,
    /// `None` on a login host, or if slurmctld does not answer.
    pub layout: Option<Layout>,
    pub slurm_uid: Option<u32>,
    pub is_controller: bool,
    /// Set if this host is a compute node.
    pub node: Option<Node>,
}

impl Site {
    pub fn read(conf: SlurmConf, node: Option<Node>, asks_slurmctld: bool) -> Result<Self> {
        let is_controller = conf.is_controller(&sguard_sys::host_name()?);
        let needs_layout = asks_slurmctld && (is_controller || node.is_some());
        Ok(Self {
            layout: needs_layout.then(|| read_layout().ok()).flatten(),
            policy: sguard_policy_file::load(&paths::policy()),
            slurm_uid: uid_of(conf.slurm_user())?,
            is_controller,
            node,
            conf,
        })
    }

    /// The classes whose jobs may run on this node. Without a layout, all classes.
    pub fn classes_here(&self) -> impl Iterator<Item = (&ClassName, &Class)> {
        let fault = |class| {
            let (policy, layout) = (self.policy.as_ref().ok()?, self.layout.as_ref()?);
            policy.node_fault(class, layout, self.node.as_ref()?.name())
        };
        let classes = self.policy.iter().flat_map(|policy| &policy.classes);
        classes.filter(move |&(_, class)| fault(class).is_none())
    }

    /// The classes that have one of this node's partitions, even if another rule keeps their jobs
    /// off the node. Without a layout, all classes.
    pub fn classes_of_partitions<'p>(&self, policy: &'p Policy) -> Vec<&'p Class> {
        let (Some(node), Some(layout)) = (&self.node, &self.layout) else {
            return policy.classes.values().collect();
        };
        policy.classes_on(layout, node.name()).map(|it| &policy.classes[it]).collect()
    }

    pub fn runs_confined_jobs(&self) -> bool {
        self.classes_here().any(|(_, class)| class.protections.confine)
    }
}
