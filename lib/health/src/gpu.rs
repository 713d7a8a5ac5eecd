//! One GPU's reading, and the rules that judge it.

use serde::{Deserialize, Serialize};
use sguard_policy::{HealthSettings, Response, Signal};
use sguard_types::text::counted;

use crate::Finding;
use crate::rates::Counter;

/// For a GPU that does not report its slowdown temperature.
const FALLBACK_MAX_CELSIUS: i64 = 95;
/// NVML's bits for why the clocks are low, with the finding for each. The first match counts.
const SLOWDOWNS: [(u64, Signal, &str, &str); 3] = [
    (0x80, Signal::Slowdown, "slowed", ": the power brake is on"),
    // 0x8 is any slowdown by the hardware, and 0x40 is one for heat.
    (0x8 | 0x40, Signal::Slowdown, "slowed", ": its hardware has cut its clocks"),
    (0x20, Signal::Throttle, "throttled", ": the driver lowers its clocks for heat"),
];

/// A value that the GPU does not have is `None`, which is neither zero nor a fault.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Reading {
    pub uuid: String,
    pub model: String,
    /// As the kernel's log has it, such as `0000:3b:00`.
    pub pci: Option<String>,
    /// The N of `/dev/nvidiaN`.
    pub minor: Option<u32>,
    pub is_mig: bool,
    /// The first query that the GPU supports and that failed.
    pub failed: Option<String>,

    pub celsius: Option<u32>,
    pub slowdown_celsius: Option<u32>,
    /// From Ada on: the degrees that are left until the GPU slows down.
    pub headroom: Option<i64>,
    pub memory_celsius: Option<u32>,
    pub memory_max_celsius: Option<u32>,
    /// NVML's bits for why the clocks are low.
    pub slowdown_reasons: Option<u64>,
    pub thermal_nanoseconds: Option<u64>,

    /// These three count since the driver was loaded or the GPU reset.
    pub uncorrectable_ecc: Option<u64>,
    pub uncorrectable_in_dram: Option<u64>,
    pub corrected_ecc: Option<u64>,
    pub lifetime_uncorrectable: Option<u64>,
    pub lifetime_corrected: Option<u64>,
    pub is_sram_worn_out: Option<bool>,
    /// For corrected errors, then for uncorrectable ones.
    pub remapped_rows: [Option<u64>; 2],
    pub is_remap_pending: Option<bool>,
    pub has_remap_failed: Option<bool>,
    /// The counterpart of `remapped_rows` on GPUs before Ampere.
    pub retired_pages: [Option<u64>; 2],
    pub is_retirement_pending: Option<bool>,
    pub recovery_action: Option<u64>,

    pub active_nvlinks: Option<u32>,
    /// CRC of flits, CRC of data, replays, recoveries.
    pub nvlink_errors: [Option<u64>; 4],
    pub fabric: Option<Fabric>,
    pub pcie_width: Option<u32>,
    pub max_pcie_width: Option<u32>,
    pub pcie_replays: Option<u64>,

    pub busy_percent: Option<u32>,
    pub used_bytes: Option<u64>,
    pub milliwatts: Option<u32>,
    pub sm_megahertz: Option<u32>,
}

/// Whether the GPU has joined its NVSwitch fabric.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Fabric {
    Starting,
    Joined,
    Failed,
}

/// A GPU that the node has had since its boot. The driver's own numbers shift when a GPU vanishes.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct KnownGpu {
    /// As `nvidia-smi` had it when the GPU was first seen.
    pub number: u32,
    pub uuid: String,
    pub pci: Option<String>,
    pub minor: Option<u32>,
    pub(crate) most_nvlinks: u32,
}

/// The rules. The caller puts the GPU's number before each finding's name.
impl Reading {
    pub(crate) fn heat(&self, settings: &HealthSettings, found: &mut Vec<Finding>) {
        // A GPU that has no limit to report may report 0, or a meaningless headroom.
        let is_sane = |limit: &i64| (40..=150).contains(limit);
        if let Some(celsius) = self.celsius.map(i64::from) {
            let by_headroom = self.headroom.map(|it| celsius.saturating_add(it)).filter(is_sane);
            let own = by_headroom.or(self.slowdown_celsius.map(i64::from).filter(is_sane));
            let limit = settings.max_celsius.map(i64::from).or(own).unwrap_or(FALLBACK_MAX_CELSIUS);
            found.extend(Finding::of_heat(Signal::GpuHot, "hot", celsius, limit));
        }
        let most = self.memory_max_celsius.map(i64::from).filter(is_sane);
        if let Some((celsius, most)) = self.memory_celsius.map(i64::from).zip(most) {
            // The driver holds busy memory exactly at its maximum, so only more is a fault.
            found.extend(Finding::of_heat(Signal::GpuMemoryHot, "memory hot", celsius, most + 1));
        }
        let reasons = self.slowdown_reasons.unwrap_or(0);
        let slowdown = SLOWDOWNS.into_iter().find(|(bits, ..)| reasons & bits != 0);
        found.extend(slowdown.map(|(_, signal, name, detail)| Finding::new(signal, name, detail)));
    }

    pub(crate) fn memory(&self, found: &mut Vec<Finding>) {
        let mut add = |signal, name, detail: &str| found.push(Finding::new(signal, name, detail));
        let is_pending = self.is_remap_pending.max(self.is_retirement_pending);
        // A GPU that can repair its DRAM reports a pending repair, so its DRAM errors do not count.
        let repairable = self.uncorrectable_in_dram.filter(|_| is_pending.is_some()).unwrap_or(0);
        let errors = self.uncorrectable_ecc.unwrap_or(0).saturating_sub(repairable);
        if errors > 0 {
            let errors = counted(errors, "uncorrectable memory error");
            add(Signal::Ecc, "ECC", &format!(": {errors}, reset the GPU"));
        }
        if self.is_sram_worn_out == Some(true) {
            add(Signal::Sram, "SRAM", ": too many errors over its life, replace the GPU");
        }
        if self.has_remap_failed == Some(true) {
            add(Signal::RepairFailed, "repair failed", ": a row is bad, replace the GPU");
        }
        if is_pending == Some(true) {
            let detail = ": bad memory is still in use, reset the GPU";
            add(Signal::RepairPending, "repair pending", detail);
        }
        if let Some(failed) = &self.failed {
            add(Signal::GpuUnreadable, "unreadable", &format!(": {failed}"));
        }
        let (response, detail) = match self.recovery_action {
            None | Some(0) => return,
            Some(2) => (Response::Drain, ": the driver asks for it, reboot the node"),
            Some(5) => (Response::Warn, ": the driver asks for it in the whole IMEX domain"),
            Some(_) => (Response::Drain, ": the driver asks for it, reset the GPU"),
        };
        found.push(Finding { response, ..Finding::new(Signal::Recovery, "recovery", detail) });
    }

    /// `seen` is the most active links that this GPU has had, or that another on its board has.
    pub(crate) fn links(&self, seen: u32, settings: &HealthSettings, found: &mut Vec<Finding>) {
        let mut add = |signal, name, detail: &str| found.push(Finding::new(signal, name, detail));
        let wanted = settings.nvlinks.filter(|_| seen > 0).unwrap_or(seen);
        // MIG turns the links off.
        if let Some(active) = self.active_nvlinks.filter(|&it| it < wanted && !self.is_mig) {
            let detail = format!(": {active} active, at least {wanted} expected");
            add(Signal::Nvlink, "NVLink down", &detail);
        }
        if self.fabric.is_some_and(|fabric| fabric != Fabric::Joined) {
            add(Signal::Fabric, "fabric", ": it has not joined, see the Fabric Manager's log");
        }
        let widths = self.pcie_width.zip(self.max_pcie_width);
        if let Some((width, most)) = widths.filter(|(width, most)| (1..*most).contains(width)) {
            add(Signal::PcieWidth, "PCIe narrow", &format!(": x{width} of x{most}"));
        }
    }

    /// The counters of errors that are a fault only if they rise fast.
    pub(crate) fn counters(&self) -> [Counter; 3] {
        let of_links = self.nvlink_errors.into_iter().flatten().reduce(u64::saturating_add);
        [
            (Signal::EccRate, "corrected errors", self.corrected_ecc),
            (Signal::NvlinkErrors, "NVLink errors", of_links),
            (Signal::PcieReplays, "PCIe replays", self.pcie_replays),
        ]
    }
}
