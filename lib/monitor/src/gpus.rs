//! Looks at the GPUs, through a child process that has NVML open.

use std::fs;
use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use sguard_gpu::session::{GpuEvent, Session};
use sguard_health::{Event, Failure, NoSample, Sample};

use crate::{Watch, seconds, store, uptime};

/// A driver's package runs ldconfig. Only a new process shows that its library no longer matches.
const LIBRARY_CACHE: &str = "/etc/ld.so.cache";
/// How often NVML is opened anew while it has no GPU or lacks one, as it lists them only once.
const REOPEN: Duration = Duration::from_secs(60);
const SLICE: Duration = Duration::from_millis(250);

/// The child ends with the thread that first calls `look`.
#[derive(Default)]
pub struct GpuProbe {
    open: Option<Open>,
    /// One that was killed, and is stuck in the driver. No other is started meanwhile.
    stuck: Option<Session>,
    /// When a node that has no GPU was last found so.
    found_none: Option<Instant>,
    /// For how long the driver has been waited for. A stall of our own does not count.
    silence: Duration,
}

struct Open {
    session: Session,
    since: Instant,
    libraries: Option<SystemTime>,
}

impl GpuProbe {
    pub fn look(&mut self, watch: &Arc<Watch>) {
        let (site, has_had_gpus) = (watch.site(), !watch.state().ledger.gpus().is_empty());
        let is_gpu_node = site.expected_gpus.is_some() || has_had_gpus;
        if is_gpu_node || self.found_none.is_none_or(|at| at.elapsed() >= REOPEN) {
            let sample = self.sample(watch, seconds(site.health.driver_timeout_seconds));
            let gpus = Vec::from_iter(sample.iter().flatten().flatten().flatten().cloned());
            let is_short = (gpus.len() as u64) < site.expected_gpus.unwrap_or(1);
            let is_old = self.open.as_ref().is_some_and(|open| open.since.elapsed() >= REOPEN);
            if matches!(sample, Ok(Err(_))) || (sample.is_ok() && is_short && is_old) {
                self.close();
            }
            self.found_none = matches!(sample, Ok(Err(_))).then(Instant::now);
            watch.state().gpus = gpus;
            watch.update(|ledger, now, settings| {
                let sample = sample.as_ref().map_err(|&silence| silence);
                ledger.observe_gpus(sample, site.expected_gpus, now, settings);
            });
        }
        let mut state = watch.state();
        (state.polled_at, state.polls) = (uptime(), state.polls + 1);
    }

    fn close(&mut self) {
        self.stuck = self.open.take().map(|open| open.session).or(self.stuck.take());
        self.stuck.take_if(|session| session.end(SLICE));
    }

    fn sample(&mut self, watch: &Arc<Watch>, timeout: Duration) -> Result<Sample, NoSample> {
        let libraries = fs::metadata(LIBRARY_CACHE).and_then(|file| file.modified()).ok();
        loop {
            let is_released = store::are_gpus_released();
            if is_released || self.open.as_ref().is_none_or(|open| open.libraries != libraries) {
                self.close();
                match self.stuck {
                    Some(_) => {}
                    None if is_released => {
                        self.silence = Duration::ZERO;
                        return Err(NoSample::Released);
                    }
                    None => match start(watch) {
                        Ok(session) => {
                            self.open = Some(Open { session, since: Instant::now(), libraries })
                        }
                        Err(error) => return Ok(Err(Failure::Other(error.to_string()))),
                    },
                }
            }
            if let Some(sample) = self.open.as_mut().and_then(|open| open.session.sample(SLICE)) {
                self.silence = Duration::ZERO;
                return Ok(sample);
            }
            self.silence += SLICE;
            if self.silence >= timeout {
                return Err(NoSample::Hang);
            }
        }
    }
}

fn start(watch: &Arc<Watch>) -> std::io::Result<Session> {
    // A check waits for its hook when the watch is dropped, so the events must not keep that alive.
    let watch = Arc::downgrade(watch);
    Session::start(move |event| match (watch.upgrade(), event) {
        (Some(watch), GpuEvent::Xid { code, pci }) => match Event::bare(code, pci) {
            Some(event) => watch.take_event(&event, None),
            None => watch.suspicion.ring(),
        },
        (Some(watch), GpuEvent::Other) => watch.suspicion.ring(),
        (None, _) => {}
    })
}
