//! The host's reading, and the rules that judge it: memory, CPUs, InfiniBand ports and scratch disk.

use sguard_policy::{HealthSettings, Signal};
use sguard_types::text::counted;

use crate::{Finding, NodeHealth, Now, Source};

const LEAST_FREE_PERCENT: u64 = 5;

/// A value that the host does not have is `None` or empty, which is neither zero nor a fault.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct HostReading {
    /// Since the boot, over all memory controllers.
    pub uncorrectable_ecc: Option<u64>,
    pub corrected_ecc: Option<u64>,
    /// Each package's temperature, and its limit.
    pub cpu_celsius: Vec<(u32, u32)>,
    /// Each port, such as `mlx5_0/1`, and whether it is active.
    pub infiniband: Vec<(String, bool)>,
    pub scratch: Option<ScratchDisk>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum ScratchDisk {
    Writable { free_percent: u64 },
    Failing(String),
}

impl NodeHealth {
    pub fn observe_host(&mut self, host: &HostReading, now: Now, settings: &HealthSettings) {
        let uncorrectable = host.uncorrectable_ecc.filter(|&errors| errors > 0).map(|errors| {
            let detail = format!(": {}, replace the DIMM", counted(errors, "uncorrectable error"));
            Finding::new(Signal::MemoryEcc, "RAM ECC", detail)
        });
        let counter = (Signal::MemoryEccRate, "RAM corrected errors", host.corrected_ecc);
        let most_errors = settings.corrected_errors_per_hour.into();
        let corrected = self.rates.judge(0, counter, most_errors, now.uptime);
        let cpus = host.cpu_celsius.iter().map(|&(own, limit)| (i64::from(own), i64::from(limit)));
        let hottest = cpus.max_by_key(|(celsius, limit)| celsius - limit);
        let heat = hottest.and_then(|(celsius, limit)| {
            Finding::of_heat(Signal::CpuHot, "CPU hot", celsius, limit)
        });
        let scratch = host.scratch.as_ref().and_then(scratch);
        let findings = [uncorrectable, corrected, heat, self.infiniband(host, settings), scratch];
        self.observe(Source::Host, findings.into_iter().flatten().collect(), now, settings);
    }

    /// A port that has never been active may have no cable, so it counts only if the policy
    /// sets `infiniband_ports`.
    fn infiniband(&mut self, host: &HostReading, settings: &HealthSettings) -> Option<Finding> {
        let active = host.infiniband.iter().filter(|(_, is_active)| *is_active);
        let active = Vec::from_iter(active.map(|(port, _)| port.clone()));
        self.ports.extend(active.iter().cloned());
        let has_any = !host.infiniband.is_empty() || !self.ports.is_empty();
        let wanted = settings.infiniband_ports.filter(|_| has_any);
        let wanted = wanted.map_or(self.ports.len(), |count| count as usize);
        let gone = self.ports.iter().find(|port| !active.contains(port));
        let gone = gone.map(|port| format!(" ({port})")).unwrap_or_default();
        let detail = format!(": {} of {wanted} InfiniBand ports are active{gone}", active.len());
        (active.len() < wanted).then(|| Finding::new(Signal::Infiniband, "IB down", detail))
    }
}

fn scratch(disk: &ScratchDisk) -> Option<Finding> {
    match disk {
        ScratchDisk::Failing(why) => {
            Some(Finding::new(Signal::Scratch, "scratch failing", format!(": {why}")))
        }
        // Any job can fill the disk, so a full disk only warns.
        ScratchDisk::Writable { free_percent: free } => (*free < LEAST_FREE_PERCENT)
            .then(|| Finding::new(Signal::ScratchFull, "scratch full", format!(": {free}% free"))),
    }
}
