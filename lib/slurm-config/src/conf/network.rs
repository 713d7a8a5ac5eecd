//! The hosts and ports of Slurm's daemons.

use sguard_types::Ports;

use super::SlurmConf;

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

    /// Names and ports of slurmdbd, primary and backup, to which sacct connects.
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
