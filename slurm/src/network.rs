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

    pub fn slurmd_port(&self) -> u16 {
        self.get("SlurmdPort").and_then(|port| port.parse().ok()).unwrap_or(6818)
    }

    pub fn srun_ports(&self) -> Option<Ports> {
        self.ports("SrunPortRange")
    }

    fn ports(&self, key: &str) -> Option<Ports> {
        Ports::parse(self.get(key)?)
    }
}

/// Those of all parts of a heterogeneous job, of which a prolog is told only its own part's.
pub fn nodes_of_all_parts(job: JobId) -> Result<Vec<String>, Error> {
    let options = ["--states=all", &format!("--jobs={job}")];
    let rows = command::table("bin/squeue", ["JobID", "HetJobID", "NodeList"], &options)?;
    // The id of an array's last task also stands for the others.
    let own = rows.into_iter().filter(|[id, leader, _]| [id, leader].contains(&&job.to_string()));
    let nodes = own.flat_map(|[.., nodes]| host_list::expand(given(&nodes).unwrap_or_default()));
    Ok(nodes.flatten().collect())
}
