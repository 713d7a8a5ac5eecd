//! The rules for the NVIDIA driver as a whole, and for GPUs that are lost or missing.

use serde::{Deserialize, Serialize};
use sguard_policy::{HealthSettings, Signal};
use sguard_types::text::shown_or;

use crate::{Finding, KnownGpu, NodeHealth, Now, Reading, Source};

/// Each GPU's reading, in the driver's order; or why the driver did not even list them.
pub type Sample = Result<Vec<Result<Reading, Failure>>, Failure>;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, strum::Display)]
pub enum Failure {
    /// The GPU is off the bus, or takes no work until it is reset.
    #[strum(to_string = "{0}")]
    Lost(String),
    #[strum(to_string = "NVML does not match the loaded driver")]
    Mismatch,
    #[strum(to_string = "{0}")]
    Other(String),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum NoSample {
    /// NVML has not answered for `driver_timeout_seconds`.
    Hang,
    /// An admin has told the daemon to release the GPUs.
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
        let is_gpu_node = expected.map_or(!self.gpus.is_empty(), |count| count > 0);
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
                let findings = self.gpu_findings(gpus, expected, now, settings);
                let is_busy = gpus.iter().flatten().any(|gpu| gpu.busy_percent > Some(0));
                let now = Now { is_busy: now.is_busy || is_busy, ..now };
                self.observe(Source::Gpus, findings, now, settings);
                None
            }
        };
        self.observe(Source::Driver, Vec::from_iter(of_driver), now, settings);
    }

    fn gpu_findings(
        &mut self,
        gpus: &[Result<Reading, Failure>],
        expected: Option<u64>,
        now: Now,
        settings: &HealthSettings,
    ) -> Vec<Finding> {
        let read = || gpus.iter().flatten();
        let most_nvlinks = read().filter_map(|gpu| gpu.active_nvlinks).max().unwrap_or(0);
        let mut findings = Vec::new();
        let most_errors = settings.corrected_errors_per_hour.into();
        for (index, gpu) in (0..).zip(gpus) {
            let Ok(gpu) = gpu else { continue };
            let (known, mut found) = (find_or_add(&mut self.gpus, index, gpu), Vec::new());
            // GPUs that are wired to each other on one board all have the same number of links.
            let wired = if gpus.len() > 1 && is_on_a_board(gpu) { most_nvlinks.max(1) } else { 0 };
            gpu.heat(settings, &mut found);
            gpu.memory(&mut found);
            gpu.links(known.most_nvlinks.max(wired), settings, &mut found);
            for counter in gpu.counters() {
                found.extend(self.rates.judge(known.number, counter, most_errors, now.uptime));
            }
            for mut finding in found {
                finding.detail += &format!(" ({})", known.uuid);
                findings.push(on_gpu(Some(known.number), finding));
            }
        }
        // A failed reading has no UUID, so it is put down to a known GPU that gave no reading.
        let is_absent = |known: &&KnownGpu| read().all(|gpu| gpu.uuid != known.uuid);
        let mut absent = self.gpus.iter().filter(is_absent).map(|known| known.number);
        for (index, gpu) in (0..).zip(gpus) {
            let Err(failure) = gpu else { continue };
            let (signal, word, advice) = match failure {
                Failure::Lost(_) => (Signal::GpuLost, "lost", ", reboot the node"),
                _ => (Signal::GpuUnreadable, "unreadable", ""),
            };
            let detail = format!(": it cannot be read ({failure}){advice}");
            let number = absent.next().unwrap_or(index);
            findings.push(on_gpu(Some(number), Finding::new(signal, word, detail)));
        }
        // Slurm counts each MIG instance as a GPU, so its count is of no use with MIG.
        let expected = expected.filter(|_| read().all(|gpu| !gpu.is_mig) && !self.has_had_mig);
        self.has_had_mig |= read().any(|gpu| gpu.is_mig);
        let expected = expected.unwrap_or(self.gpus.len() as u64);
        if (gpus.len() as u64) < expected {
            let detail = format!(": {} of {expected} GPUs are there, reboot the node", gpus.len());
            let missing = Finding::new(Signal::GpuMissing, "missing", detail);
            findings.push(on_gpu(absent.next(), missing));
        }
        findings
    }
}

/// Turns a name such as `hot` into `GPU0 hot`, or into `GPU hot` if the number is unknown.
fn on_gpu(gpu: Option<u32>, finding: Finding) -> Finding {
    Finding { name: format!("GPU{} {}", shown_or(gpu, ""), finding.name), gpu, ..finding }
}

/// NVML does not distinguish an SXM module from a PCIe card, whose links are down without a bridge.
fn is_on_a_board(gpu: &Reading) -> bool {
    let words = ["SXM", "HBM", "H200", "B200", "B300"];
    let is_card = ["NVL", "PCI", "GH200"].iter().any(|word| gpu.model.contains(word));
    gpu.fabric.is_some() || (!is_card && words.iter().any(|word| gpu.model.contains(word)))
}

/// Finds the GPU that the driver lists at `index`, or adds it.
fn find_or_add<'r>(gpus: &'r mut Vec<KnownGpu>, index: u32, gpu: &Reading) -> &'r KnownGpu {
    let at = gpus.iter().position(|known| known.uuid == gpu.uuid).unwrap_or_else(|| {
        // Another GPU in the same slot has been taken out.
        gpus.retain(|known| known.pci.is_none() || known.pci != gpu.pci);
        let is_free = |number: &u32| gpus.iter().all(|known| known.number != *number);
        let number = (index..).find(is_free).unwrap_or(index);
        gpus.push(KnownGpu { number, uuid: gpu.uuid.clone(), ..KnownGpu::default() });
        gpus.len() - 1
    });
    let known = &mut gpus[at];
    known.minor = gpu.minor.or(known.minor);
    known.pci = gpu.pci.clone().or(known.pci.take());
    known.most_nvlinks = known.most_nvlinks.max(gpu.active_nvlinks.unwrap_or(0));
    known
}
