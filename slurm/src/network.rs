//! The hosts and ports that Slurm's commands talk to from inside a job.

use std::fmt;

use serde::{Deserialize, Serialize};
use sguard_policy::host_list;

use crate::command::{self, given};
use crate::{Error, JobId, SlurmConf};

/// The first and the last.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Ports(pub u16, pub u16);

impl Ports {
    fn parse(text: &str) -> Option<Self> {
        let (first, last) = text.split_once('-').unwrap_or((text, text));
        Some(Self(first.trim().parse().ok()?, last.trim().parse().ok()?))
    }
}

impl fmt::Display for Ports {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self(first, last) if first == last => first.fmt(f),
            Self(first, last) => write!(f, "{first}-{last}"),
        }
    }
}

impl SlurmConf {
    /// Names and addresses of slurmctld, primary and backup.
    pub fn controllers(&self) -> (Vec<&str>, Ports) {
        let keys = [
            "SlurmctldHost",
            "SlurmctldAddr",
            "ControlMachine",
            "ControlAddr",
            "BackupController",
            "BackupAddr",
        ];
        let hosts = keys.into_iter().flat_map(|key| self.all(key));
        let hosts = hosts.flat_map(|host| host.split(['(', ')', ','])).filter(|it| !it.is_empty());
        (hosts.collect(), self.ports("SlurmctldPort").unwrap_or(Ports(6817, 6817)))
    }

    /// The same for slurmdbd, which sacct asks.
    pub fn accounting_hosts(&self) -> (Vec<&str>, Ports) {
        let keys = ["AccountingStorageHost", "AccountingStorageBackupHost"];
        let hosts =
            keys.into_iter().filter(|_| self.has_accounting()).filter_map(|key| self.get(key));
        (hosts.collect(), self.ports("AccountingStoragePort").unwrap_or(Ports(6819, 6819)))
    }

    pub fn srun_ports(&self) -> Option<Ports> {
        self.ports("SrunPortRange")
    }

    fn ports(&self, key: &str) -> Option<Ports> {
        Ports::parse(self.get(key)?)
    }
}

/// Where a job is, beyond what a prolog is told.
#[derive(Debug, Default)]
pub struct Whereabouts {
    /// Those of all parts of a heterogeneous job.
    pub nodes: Vec<String>,
    pub submit_host: Option<String>,
}

impl Whereabouts {
    pub fn ask(job: JobId) -> Result<Self, Error> {
        let mut found = Self::default();
        let options = ["--states=all", &format!("--jobs={job}")];
        for row in
            command::table("bin/squeue", ["JobID", "HetJobID", "NodeList", "AllocNodes"], &options)?
        {
            let [id, leader, nodes, host] = row;
            // The id of an array's last task also stands for the others.
            if [id, leader].contains(&job.to_string()) {
                found.nodes.extend(
                    host_list::expand(given(&nodes).unwrap_or_default()).unwrap_or_default(),
                );
                found.submit_host = given(&host).map(String::from);
            }
        }
        Ok(found)
    }
}
