//! One GPU's reading, and the rules that judge it.

use serde::{Deserialize, Serialize};
use sguard_policy::{HealthSettings, Response, Signal};
use sguard_types::text::counted;

use crate::fault::COOLING;
use crate::rates::Rates;
use crate::{Finding, KnownGpu};

/// For a GPU that does not report its slowdown temperature.
const FALLBACK_MAX_CELSIUS: i64 = 95;
/// Hardware slowdown, its thermal kind, and the power brake.
const HARDWARE_SLOWDOWN: u64 = 0x8 | 0x40 | 0x80;
const POWER_BRAKE: u64 = 0x80;
const SOFTWARE_THERMAL: u64 = 0x20;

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

impl Reading {
    /// `None` if the GPU does not report its utilisation, as in MIG mode.
    pub fn is_busy(&self) -> Option<bool> {
        self.busy_percent.map(|percent| percent > 0)
    }
}

/// Whether the GPU has joined its NVSwitch fabric.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Fabric {
    Starting,
    Joined,
    Failed,
}

pub(crate) struct GpuRules<'a> {
    pub gpu: &'a Reading,
    pub known: &'a KnownGpu,
    pub settings: &'a HealthSettings,
    /// How many active links the GPUs on the same board have.
    pub board_nvlinks: Option<u32>,
    pub findings: &'a mut Vec<Finding>,
}

impl GpuRules<'_> {
    pub fn apply(&mut self, rates: &mut Rates, uptime: u64) {
        self.heat();
        self.memory();
        self.links();
        self.rates(rates, uptime);
    }

    fn add(&mut self, signal: Signal, word: &str, detail: &str) -> &mut Finding {
        let KnownGpu { number, uuid, .. } = self.known;
        let finding =
            Finding::new(signal, format!("GPU{number} {word}"), format!("{detail} ({uuid})"));
        let at = self.findings.len();
        self.findings.push(Finding { gpu: Some(*number), ..finding });
        &mut self.findings[at]
    }

    fn temperature(&mut self, signal: Signal, word: &str, celsius: i64, limit: i64) {
        if celsius > limit - COOLING {
            let detail = format!(" {celsius}C: overheating, the temperature limit is {limit}C");
            self.add(signal, word, &detail).lingers = celsius < limit;
        }
    }

    fn heat(&mut self) {
        let gpu = self.gpu;
        // A GPU that has no limit to report may report 0, or a meaningless headroom.
        let is_sane = |limit: &i64| (40..=150).contains(limit);
        if let Some(celsius) = gpu.celsius.map(i64::from) {
            let by_headroom = gpu.headroom.map(|it| celsius.saturating_add(it)).filter(is_sane);
            let own = by_headroom.or(gpu.slowdown_celsius.map(i64::from).filter(is_sane));
            let limit = self.settings.max_celsius.map(i64::from).or(own);
            self.temperature(Signal::GpuHot, "hot", celsius, limit.unwrap_or(FALLBACK_MAX_CELSIUS));
        }
        let most = gpu.memory_max_celsius.map(i64::from).filter(is_sane);
        if let Some((celsius, most)) = gpu.memory_celsius.zip(most) {
            // The driver holds busy memory exactly at its maximum, so only more is a fault.
            self.temperature(Signal::GpuMemoryHot, "memory hot", celsius.into(), most + 1);
        }
        match gpu.slowdown_reasons.unwrap_or(0) {
            bits if bits & POWER_BRAKE != 0 => {
                self.add(Signal::Slowdown, "slowed", ": the power brake is on");
            }
            bits if bits & HARDWARE_SLOWDOWN != 0 => {
                self.add(Signal::Slowdown, "slowed", ": its hardware has cut its clocks");
            }
            bits if bits & SOFTWARE_THERMAL != 0 => {
                self.add(Signal::Throttle, "throttled", ": the driver lowers its clocks for heat");
            }
            _ => {}
        }
    }

    fn memory(&mut self) {
        let gpu = self.gpu;
        let is_pending = gpu.is_remap_pending.max(gpu.is_retirement_pending);
        // A GPU that can repair its DRAM reports a pending repair, so its DRAM errors do not count.
        let repairable = gpu.uncorrectable_in_dram.filter(|_| is_pending.is_some()).unwrap_or(0);
        let errors = gpu.uncorrectable_ecc.unwrap_or(0).saturating_sub(repairable);
        if errors > 0 {
            let detail =
                format!(": {}, reset the GPU", counted(errors, "uncorrectable memory error"));
            self.add(Signal::Ecc, "ECC", &detail);
        }
        if gpu.is_sram_worn_out == Some(true) {
            self.add(Signal::Sram, "SRAM", ": too many errors over its life, replace the GPU");
        }
        if gpu.has_remap_failed == Some(true) {
            self.add(Signal::RepairFailed, "repair failed", ": a row is bad, replace the GPU");
        }
        if is_pending == Some(true) {
            let detail = ": bad memory is still in use, reset the GPU";
            self.add(Signal::RepairPending, "repair pending", detail);
        }
        let (response, detail) = match gpu.recovery_action {
            None | Some(0) => (Response::Ignore, ""),
            Some(2) => (Response::Drain, ": the driver asks for it, reboot the node"),
            Some(5) => (Response::Warn, ": the driver asks for it in the whole IMEX domain"),
            Some(_) => (Response::Drain, ": the driver asks for it, reset the GPU"),
        };
        if response != Response::Ignore {
            self.add(Signal::Recovery, "recovery", detail).response = response;
        }
        if let Some(failed) = &gpu.failed {
            self.add(Signal::GpuUnreadable, "unreadable", &format!(": {failed}"));
        }
    }

    fn links(&mut self) {
        let gpu = self.gpu;
        // MIG turns the links off.
        if let Some(active) = gpu.active_nvlinks.filter(|_| !gpu.is_mig) {
            let seen = self.known.most_nvlinks.max(self.board_nvlinks.unwrap_or(0));
            let wanted = self.settings.nvlinks.filter(|_| seen > 0).unwrap_or(seen);
            if active < wanted {
                let detail = format!(": {active} active, at least {wanted} expected");
                self.add(Signal::Nvlink, "NVLink down", &detail);
            }
        }
        if gpu.fabric.is_some_and(|fabric| fabric != Fabric::Joined) {
            self.add(Signal::Fabric, "fabric", ": it has not joined, see the Fabric Manager's log");
        }
        let widths = gpu.pcie_width.zip(gpu.max_pcie_width);
        if let Some((width, most)) = widths.filter(|(width, most)| (1..*most).contains(width)) {
            self.add(Signal::PcieWidth, "PCIe narrow", &format!(": x{width} of x{most}"));
        }
    }

    fn rates(&mut self, rates: &mut Rates, uptime: u64) {
        let gpu = self.gpu;
        let of_links = gpu.nvlink_errors.into_iter().flatten().reduce(u64::saturating_add);
        for (signal, word, count) in [
            (Signal::EccRate, "corrected errors", gpu.corrected_ecc),
            (Signal::NvlinkErrors, "NVLink errors", of_links),
            (Signal::PcieReplays, "PCIe replays", gpu.pcie_replays),
        ] {
            let Some(count) = count else { continue };
            let rise = rates.in_last_hour((self.known.number, word), count, uptime);
            if rise > self.settings.corrected_errors_per_hour.into() {
                self.add(signal, word, &format!(": {rise} within an hour"));
            }
        }
    }
}
