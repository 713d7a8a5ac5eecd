//! Which job has which GPU, and what it makes of it. It has its own thread, as it runs `slurmd -G`,
//! which a hung driver can stop.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::path::PathBuf;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use sguard_daemon::bell::Bell;
use sguard_daemon::{Alarm, IDLE, repeat};
use sguard_health::Reading;
use sguard_monitor::{Watch, uptime};
use sguard_slurm::gpu_device_files;
use sguard_state::gpu_use::{self, Uses};
use sguard_state::job_record::{self, JobRecord, Verdict};
use sguard_state::paths;
use sguard_sys::thread::locked;
use sguard_types::Run;

use crate::requeue;

/// How long a job is remembered. A fault can end it before the fault is seen.
const MEMORY_MILLISECONDS: u64 = 300_000;
/// How long slurmd's list of the GPUs is believed, and how soon a failure to get it is tried again.
const LIST_AGES: [Duration; 2] = [Duration::from_secs(3600), Duration::from_secs(60)];

#[derive(Clone)]
pub struct Tenant {
    pub record: JobRecord,
    /// The N of each `/dev/nvidiaN` that it has, whole or in part.
    pub minors: BTreeSet<u32>,
    /// The uptime at which it was last known to be running.
    pub seen_at: u64,
    pub has_left: bool,
    /// It has been requeued, or its owner told, for a fault.
    pub is_seen_to: bool,
    uses: Uses,
    /// By the GPU's UUID.
    pub idle_seconds: BTreeMap<String, f64>,
}

impl Tenant {
    pub fn has(&self, minor: Option<u32>) -> bool {
        minor.is_some_and(|minor| self.minors.contains(&minor))
    }

    /// Takes a sample as standing for the `seconds` before it.
    fn account(&mut self, gpu: &Reading, seconds: f64) {
        let add = |sum: &mut Option<f64>, rate: Option<f64>| {
            *sum = rate
                .map(|rate| (1e3 * (sum.unwrap_or(0.0) + rate * seconds)).round() / 1e3)
                .or(*sum);
        };
        let used = self.uses.entry(gpu.uuid.clone()).or_default();
        used.seconds = (1e3 * (used.seconds + seconds)).round() / 1e3;
        add(&mut used.busy_seconds, gpu.busy_percent.map(|percent| f64::from(percent) / 100.0));
        add(&mut used.joules, gpu.milliwatts.map(|milliwatts| f64::from(milliwatts) / 1e3));
        used.peak_bytes = used.peak_bytes.max(gpu.used_bytes);
        if let Some(is_busy) = gpu.is_busy() {
            let idle = self.idle_seconds.entry(gpu.uuid.clone()).or_default();
            *idle = if is_busy { 0.0 } else { *idle + seconds };
        }
    }
}

pub struct Tenants {
    /// Only jobs with GPUs.
    all: Mutex<BTreeMap<Run, Tenant>>,
    pub bell: Bell,
}

impl Tenants {
    pub fn list(&self) -> Vec<Tenant> {
        locked(&self.all).values().cloned().collect()
    }

    pub fn mark_seen_to(&self, run: Run) {
        locked(&self.all).entry(run).and_modify(|tenant| tenant.is_seen_to = true);
    }
}

pub fn start(watch: Arc<Watch>) -> io::Result<Arc<Tenants>> {
    let bell = Bell::default().on(paths::JOB_RECORDS);
    let tenants = Arc::new(Tenants { all: Mutex::default(), bell: bell.clone() });
    let mut keeper = Keeper {
        tenants: Arc::clone(&tenants),
        known: BTreeSet::new(),
        files: None,
        listing: Alarm::new("asking slurmd which GPU is which"),
    };
    let mut alarm = Alarm::new("following jobs' GPUs");
    repeat("jobs", bell, move || {
        alarm.check(keeper.round(&watch));
        requeue::follow_up(&watch, &keeper.tenants);
        IDLE
    })?;
    Ok(tenants)
}

struct Keeper {
    tenants: Arc<Tenants>,
    /// The runs whose records have been read.
    known: BTreeSet<Run>,
    /// When slurmd was asked, and the device files at each position in its list.
    files: Option<(Instant, Vec<Vec<PathBuf>>)>,
    listing: Alarm,
}

impl Keeper {
    fn round(&mut self, watch: &Watch) -> io::Result<()> {
        let running = Vec::from_iter(job_record::list()?.into_iter().filter(|it| !it.has_ended));
        let is_running = |run: &Run| running.iter().any(|stored| stored.run == *run);
        watch.state().is_busy = !running.is_empty();
        self.known.retain(is_running);
        for stored in &running {
            let record = (!self.known.contains(&stored.run)).then(|| stored.read()).transpose()?;
            if let Some(record) = record.flatten().filter(|it| it.verdict != Verdict::Preparing) {
                self.admit(record, watch);
            }
        }

        let gpus = watch.state().gpus.clone();
        let (now, mut all) = (uptime(), locked(&self.tenants.all));
        all.retain(|_, tenant| now < tenant.seen_at + MEMORY_MILLISECONDS || !tenant.has_left);
        let mut has_changed = false;
        for (run, tenant) in all.iter_mut().filter(|(_, tenant)| !tenant.has_left) {
            let seconds = (now - std::mem::replace(&mut tenant.seen_at, now)) as f64 / 1e3;
            tenant.has_left = !is_running(run);
            for gpu in gpus.iter().filter(|_| is_running(run)) {
                if tenant.has(gpu.minor) {
                    tenant.account(gpu, seconds);
                    has_changed = true;
                }
            }
        }
        let uses = all.iter().map(|(&run, tenant)| (run, tenant.uses.clone()));
        if has_changed { gpu_use::save(uses.collect()) } else { Ok(()) }
    }

    fn admit(&mut self, record: JobRecord, watch: &Watch) {
        let run = record.run;
        if record.verdict == Verdict::Admitted && !record.gpus.is_empty() {
            let Some(minors) = self.minors_at(&record.gpus, watch) else { return };
            let (uses, idle_seconds) = (gpu_use::of(run), BTreeMap::new());
            let tenant = Tenant {
                record,
                minors,
                seen_at: uptime(),
                has_left: false,
                is_seen_to: false,
                uses,
                idle_seconds,
            };
            locked(&self.tenants.all).insert(run, tenant);
        }
        self.known.insert(run);
    }

    /// `None` while there is no telling.
    fn minors_at(&mut self, positions: &[usize], watch: &Watch) -> Option<BTreeSet<u32>> {
        let all =
            BTreeSet::from_iter(watch.state().ledger.gpus().iter().filter_map(|gpu| gpu.minor));
        if all.is_empty() {
            return None;
        }
        if watch.site().expected_gpus == Some(positions.len() as u64)
            && all.len() == positions.len()
        {
            return Some(all);
        }
        let most_age = LIST_AGES[usize::from(self.listing.is_raised())];
        if self.files.as_ref().is_none_or(|(at, _)| at.elapsed() > most_age) {
            let old = self.files.take().map(|(_, files)| files);
            let files = self.listing.check(gpu_device_files(&watch.node)).or(old);
            self.files = Some((Instant::now(), files.unwrap_or_default()));
        }
        let minor =
            |file: &PathBuf| file.to_str()?.strip_prefix("/dev/nvidia")?.parse::<u32>().ok();
        let files = &self.files.as_ref()?.1;
        let files: Option<Vec<_>> = positions.iter().map(|&at| files.get(at)).collect();
        Some(files?.into_iter().flatten().filter_map(minor).collect())
    }
}
