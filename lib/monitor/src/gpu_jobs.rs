//! Tracks which job has which GPU, and how much the job uses it.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use sguard_health::Reading;
use sguard_incident::failure_log::FailureLog;
use sguard_slurm::gpu_device_files;
use sguard_state::gpu_use::{self, Uses};
use sguard_state::job_record::{self, JobRecord, Verdict};
use sguard_types::Run;

use crate::{Monitor, State, uptime};

/// How long an ended job is remembered, because a GPU fault can end a job before the fault is seen.
const MEMORY_MILLISECONDS: u64 = 300_000;
/// How long the list of device files from `slurmd -G` is used.
const LIST_LIFETIME: Duration = Duration::from_secs(3600);
const LIST_RETRY: Duration = Duration::from_secs(60);

#[derive(Clone)]
pub struct GpuJob {
    pub record: JobRecord,
    /// The N of each `/dev/nvidiaN` that the job has, whole or in part.
    minors: BTreeSet<u32>,
    /// The uptime at which the job was last known to be running.
    pub(crate) seen_at: u64,
    pub has_ended: bool,
    /// After a GPU fault, the job has been requeued or its owner has been told.
    pub(crate) is_handled: bool,
    uses: Uses,
    /// For how long each GPU has been idle, by its UUID.
    pub idle_seconds: BTreeMap<String, f64>,
}

impl GpuJob {
    pub fn has(&self, minor: Option<u32>) -> bool {
        minor.is_some_and(|minor| self.minors.contains(&minor))
    }

    /// Adds a reading to the job's totals, as if the reading had held for the last `seconds`.
    fn add_sample(&mut self, gpu: &Reading, seconds: f64) {
        let rounded = |sum: f64| (1e3 * sum).round() / 1e3;
        let add = |sum: &mut Option<f64>, rate: Option<f64>| {
            *sum = rate.map(|rate| rounded(sum.unwrap_or(0.0) + rate * seconds)).or(*sum);
        };
        let used = self.uses.entry(gpu.uuid.clone()).or_default();
        used.seconds = rounded(used.seconds + seconds);
        add(&mut used.busy_seconds, gpu.busy_percent.map(|percent| f64::from(percent) / 100.0));
        add(&mut used.joules, gpu.milliwatts.map(|milliwatts| f64::from(milliwatts) / 1e3));
        used.peak_bytes = used.peak_bytes.max(gpu.used_bytes);
        // A GPU in MIG mode does not report its utilisation.
        if let Some(percent) = gpu.busy_percent {
            let idle = self.idle_seconds.entry(gpu.uuid.clone()).or_default();
            *idle = if percent > 0 { 0.0 } else { *idle + seconds };
        }
    }
}

/// Keeps [`crate::State::gpu_jobs`] up to date. It runs `slurmd -G`, which a hung driver can block.
pub struct Tracker {
    known: BTreeSet<Run>,
    /// The device files at each position in slurmd's list.
    files: Vec<Vec<PathBuf>>,
    listed_at: Option<Instant>,
    listing: FailureLog,
}

impl Default for Tracker {
    fn default() -> Self {
        let listing = FailureLog::new("asking slurmd for the GPUs' device files");
        Self { known: BTreeSet::new(), files: Vec::new(), listed_at: None, listing }
    }
}

impl Tracker {
    /// Notes the jobs that have started or ended, and adds the last sample to each job's use.
    pub fn update(&mut self, monitor: &Monitor) -> io::Result<()> {
        let running = Vec::from_iter(job_record::list()?.into_iter().filter(|it| !it.has_ended));
        let is_running = |run: &Run| running.iter().any(|stored| stored.run == *run);
        monitor.state().has_jobs = !running.is_empty();
        self.known.retain(is_running);
        for stored in &running {
            let record = (!self.known.contains(&stored.run)).then(|| stored.read()).transpose()?;
            if let Some(record) = record.flatten().filter(|it| it.verdict != Verdict::Preparing) {
                self.track(record, monitor);
            }
        }

        let (now, mut state) = (uptime(), monitor.state());
        let State { gpus, gpu_jobs: all, .. } = &mut *state;
        all.retain(|_, job| now < job.seen_at + MEMORY_MILLISECONDS || !job.has_ended);
        let mut has_changed = false;
        for (run, job) in all.iter_mut().filter(|(_, job)| !job.has_ended) {
            let seconds = (now - std::mem::replace(&mut job.seen_at, now)) as f64 / 1e3;
            job.has_ended = !is_running(run);
            for gpu in gpus.iter() {
                if !job.has_ended && job.has(gpu.minor) {
                    job.add_sample(gpu, seconds);
                    has_changed = true;
                }
            }
        }
        let uses = all.iter().map(|(&run, job)| (run, job.uses.clone())).collect();
        drop(state);
        if has_changed { gpu_use::save(uses) } else { Ok(()) }
    }

    fn track(&mut self, record: JobRecord, monitor: &Monitor) {
        let run = record.run;
        if record.verdict == Verdict::Admitted && !record.gpus.is_empty() {
            let Some(minors) = self.minors_at(&record.gpus, monitor) else { return };
            let job = GpuJob {
                record,
                minors,
                seen_at: uptime(),
                has_ended: false,
                is_handled: false,
                uses: gpu_use::of(run),
                idle_seconds: BTreeMap::new(),
            };
            monitor.state().gpu_jobs.insert(run, job);
        }
        self.known.insert(run);
    }

    /// The minor numbers of the GPUs at these positions in slurmd's list. `None` while unknown.
    fn minors_at(&mut self, positions: &[usize], monitor: &Monitor) -> Option<BTreeSet<u32>> {
        let all: BTreeSet<_> = monitor.state().health.gpus.iter().flat_map(|it| it.minor).collect();
        if all.is_empty() {
            return None;
        }
        let count = positions.len();
        if all.len() == count && monitor.config().expected_gpus == Some(count as u64) {
            return Some(all);
        }
        let most_age = if self.listing.is_failing() { LIST_RETRY } else { LIST_LIFETIME };
        if self.listed_at.is_none_or(|at| at.elapsed() > most_age) {
            if let Some(files) = self.listing.check(gpu_device_files(&monitor.node)) {
                self.files = files;
            }
            self.listed_at = Some(Instant::now());
        }
        let minor = |file: &PathBuf| file.to_str()?.strip_prefix("/dev/nvidia")?.parse().ok();
        let files: Option<Vec<_>> = positions.iter().map(|&at| self.files.get(at)).collect();
        Some(files?.into_iter().flatten().filter_map(minor).collect())
    }
}
