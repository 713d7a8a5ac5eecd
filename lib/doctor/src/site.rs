//! The facts that all checks share.

use std::io;

use anyhow::Result;
use serde::{Deserialize, Serialize};
use sguard_policy::{Class, Policy, PolicyError};
use sguard_slurm::{Node, read_layout};
use sguard_slurm_config::SlurmConf;
use sguard_state::paths;
use sguard_sys::mount_table::Mounts;
use sguard_sys::users::uid_of;
use sguard_types::{ClassName, Layout};

use crate::deadline::{Limit, NO_ANSWER_REMEDY};
use crate::finding::Findings;

pub struct Site {
    pub conf: SlurmConf,
    pub policy: Result<Policy, PolicyError>,
    /// `None` on a login host, or if slurmctld does not answer.
    pub layout: Option<Layout>,
    pub mounts: io::Result<Mounts>,
    pub slurm_uid: Option<u32>,
    pub is_controller: bool,
    /// Set if this host is a compute node.
    pub node: Option<Node>,
}

/// The look-ups that tell who this host is. Each error is its message.
#[derive(Serialize, Deserialize)]
struct Host {
    node: Result<Option<String>, String>,
    slurm_uid: Result<Option<u32>, String>,
}

impl Host {
    fn read() -> Result<Self, String> {
        let conf = SlurmConf::here().map_err(|error| error.to_string())?;
        let node = Node::of_this_host().map(|node| node.map(|it| it.name().to_owned()));
        Ok(Self {
            node: node.map_err(|error| error.to_string()),
            slurm_uid: uid_of(conf.slurm_user()).map_err(|error| error.to_string()),
        })
    }
}

impl Site {
    /// `None` without slurm.conf. Its faults are added to `found`.
    pub fn read(asks_slurmctld: bool, found: &mut Findings) -> Result<Option<Self>> {
        let host =
            Limit::usual("the file system of slurm.conf, or the user directory").run(Host::read);
        let Some(host) = found.require(host, NO_ANSWER_REMEDY) else { return Ok(None) };
        let remedy = "run this on a host of the cluster, or set SLURM_CONF";
        let Some(Host { node, slurm_uid }) = found.require(host, remedy) else { return Ok(None) };
        let node = found.require(node, "correct slurm.conf").flatten();
        let (conf, file) = (SlurmConf::here()?, paths::policy());
        let is_controller = conf.is_controller(&sguard_sys::host_name()?);
        let needs_layout = asks_slurmctld && (is_controller || node.is_some());
        let layout = needs_layout.then(|| Limit::usual("slurmctld").start(|| read_layout().ok()));
        let text = Limit::usual("its file system").run(|| sguard_policy_file::read(&file));
        let text = text.map_err(|cause| PolicyError::of_whole_file(&file, cause.to_string()));
        Ok(Some(Self {
            layout: layout.and_then(|running| running.result().ok()?),
            policy: text.and_then(|text| text?.parse()),
            slurm_uid: slurm_uid.map_err(anyhow::Error::msg)?,
            mounts: Mounts::read(),
            is_controller,
            node: node.as_deref().map(Node::named),
            conf,
        }))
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
