//! What is wrong with the driver and the GPUs, by one sample.

use sguard_policy::{HealthSettings, Response, Signal};

use crate::rates::Rates;
use crate::roster::{KnownGpu, enrol};
use crate::{Fabric, Failure, Finding, NodeHealth, Now, Reading, Sample, Source};

/// For a GPU that does not tell its slowdown temperature.
const FALLBACK_MAX_CELSIUS: i64 = 95;
/// How far below its limit a temperature has to fall.
pub(crate) const COOLING: i64 = 5;
/// Hardware slowdown, its thermal kind, and the power brake.
const HARDWARE_SLOWDOWN: u64 = 0x8 | 0x40 | 0x80;
const POWER_BRAKE: u64 = 0x80;
const SOFTWARE_THERMAL: u64 = 0x20;

/// Why there is no sample.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum NoSample {
    /// For `driver_timeout_seconds`.
    Hang,
    /// An admin has had the daemon let go of the GPUs.
    Released,
}

impl NodeHealth {
    /// `expected` is the count of NVIDIA's GPUs that the node is meant to have, if it is known.
    pub fn observe_gpus(
        &mut self,
        sample: Result<&Sample, NoSample>,
        expected: Option<u64>,
        now: Now,
        settings: &HealthSettings,
    ) {
        self.are_gpus_released = sample == Err(NoSample::Released);
        let is_gpu_node = expected.map_or(!self.roster.is_empty(), |count| count > 0);
        let of_driver = match sample {
            Err(NoSample::Released) => return,
            Err(NoSample::Hang) => {
                let limit = settings.driver_timeout_seconds;
                let detail = format!(": NVML has not answered for {limit} s");
                Some(Finding::new(Signal::DriverHang, "driver hangs", detail))
            }
            Ok(Err(_)) if !is_gpu_node => None,
            Ok(Err(Failure::Mismatch)) => {
                let detail = format!(": {}, reboot the node", Failure::Mismatch);
                Some(Finding::new(Signal::DriverMismatch, "driver mismatch", detail))
            }
            Ok(Err(why)) => {
                let detail = format!(": it cannot be read ({why})");
                Some(Finding::new(Signal::DriverLost, "driver lost", detail))
            }
            Ok(Ok(gpus)) => {
                let findings = self.of_gpus(gpus, expected, now, settings);
                let is_busy = gpus.iter().flatten().any(|gpu| gpu.is_busy() == Some(true));
                let now = Now { is_busy: now.is_busy || is_busy, ..now };
                self.observe(Source::Gpus, findings, now, settings);
                None
            }
        };
        self.observe(Source::Driver, Vec::from_iter(of_driver), now, settings);
    }

    fn of_gpus(
        &mut self,
        gpus: &[Result<Reading, Failure>],
        expected: Option<u64>,
        now: Now,
        settings: &HealthSettings,
    ) -> Vec<Finding> {
        let read = || gpus.iter().flatten();
        let most_nvlinks = read().filter_map(|gpu| gpu.active_nvlinks).max().unwrap_or(0);
        let mut findings = Vec::new();
        for (index, gpu) in (0..).zip(gpus) {
            let Ok(gpu) = gpu else { continue };
            let known = enrol(&mut self.roster, index, gpu);
            let mut rules = Rules { gpu, known, settings, findings: &mut findings };
            rules.heat();
            rules.memory();
            // Where GPUs are wired to each other on one board, all have the same links.
            rules.links((gpus.len() > 1 && is_on_a_board(gpu)).then_some(most_nvlinks.max(1)));
            rules.rates(&mut self.rates, now);
        }
        // A GPU that fails does not say which it is.
        let is_absent = |known: &&KnownGpu| read().all(|gpu| gpu.uuid != known.uuid);
        let mut absent = self.roster.iter().filter(is_absent).map(|known| known.number);
        for (index, gpu) in (0..).zip(gpus) {
            let Err(failure) = gpu else { continue };
            let number = absent.next().unwrap_or(index);
            let (signal, word, advice) = match failure {
                Failure::Lost(_) => (Signal::GpuLost, "lost", ", reboot the node"),
                _ => (Signal::GpuUnreadable, "unreadable", ""),
            };
            let detail = format!(": it cannot be read ({failure}){advice}");
            let finding = Finding::new(signal, format!("GPU{number} {word}"), detail);
            findings.push(Finding { gpu: Some(number), ..finding });
        }
        // Slurm counts each MIG instance.
        let expected = expected.filter(|_| read().all(|gpu| !gpu.is_mig) && !self.has_had_mig);
        self.has_had_mig |= read().any(|gpu| gpu.is_mig);
        let expected = expected.unwrap_or(self.roster.len() as u64);
        if (gpus.len() as u64) < expected {
            let gpu = absent.next();
            let name = gpu.map_or("GPU missing".into(), |number| format!("GPU{number} missing"));
            let detail = format!(": {} of {expected} GPUs are there, reboot the node", gpus.len());
            findings.push(Finding { gpu, ..Finding::new(Signal::GpuMissing, name, detail) });
        }
        findings
    }
}

/// NVML does not tell an SXM module from a card, whose links are down unless it has a bridge.
fn is_on_a_board(gpu: &Reading) -> bool {
    let words = ["SXM", "HBM", "H200", "B200", "B300"];
    let is_card = ["NVL", "PCI", "GH200"].iter().any(|word| gpu.model.contains(word));
    gpu.fabric.is_some() || (!is_card && words.iter().any(|word| gpu.model.contains(word)))
}

struct Rules<'a> {
    gpu: &'a Reading,
    known: &'a KnownGpu,
    settings: &'a HealthSettings,
    findings: &'a mut Vec<Finding>,
}

impl Rules<'_> {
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
        // Some GPUs report a threshold of 0, or degrees of headroom, where they have none to give.
        let is_sane = |limit: &i64| (40..=150).contains(limit);
        if let Some(celsius) = gpu.celsius.map(i64::from) {
            let by_headroom = gpu.headroom.map(|it| celsius.saturating_add(it)).filter(is_sane);
            let own = by_headroom.or(gpu.slowdown_celsius.map(i64::from).filter(is_sane));
            let limit = self.settings.max_celsius.map(i64::from).or(own);
            self.temperature(Signal::GpuHot, "hot", celsius, limit.unwrap_or(FALLBACK_MAX_CELSIUS));
        }
        let most = gpu.memory_max_celsius.map(i64::from).filter(is_sane);
        if let Some((celsius, most)) = gpu.memory_celsius.zip(most) {
            // The driver holds a busy GPU at the most that it allows.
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
        // A GPU that repairs its DRAM says itself whether it needs a reset.
        let repairable = gpu.uncorrectable_in_dram.filter(|_| is_pending.is_some()).unwrap_or(0);
        let errors = gpu.uncorrectable_ecc.unwrap_or(0).saturating_sub(repairable);
        if errors > 0 {
            let detail = format!(": {errors} uncorrectable memory error(s), reset the GPU");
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

    fn links(&mut self, of_board: Option<u32>) {
        let gpu = self.gpu;
        // MIG turns the links off.
        if let Some(active) = gpu.active_nvlinks.filter(|_| !gpu.is_mig) {
            let seen = self.known.most_nvlinks.max(of_board.unwrap_or(0));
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

    fn rates(&mut self, rates: &mut Rates, now: Now) {
        let gpu = self.gpu;
        let of_links = gpu.nvlink_errors.into_iter().flatten().reduce(u64::saturating_add);
        for (signal, word, count) in [
            (Signal::EccRate, "corrected errors", gpu.corrected_ecc),
            (Signal::NvlinkErrors, "NVLink errors", of_links),
            (Signal::PcieReplays, "PCIe replays", gpu.pcie_replays),
        ] {
            let Some(count) = count else { continue };
            let rise = rates.in_last_hour((self.known.number, word), count, now.uptime);
            if rise > self.settings.corrected_errors_per_hour.into() {
                self.add(signal, word, &format!(": {rise} within an hour"));
            }
        }
    }
}
