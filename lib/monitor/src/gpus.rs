//! Samples the GPUs, through a child process that has NVML open.

use std::fs;
use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use sguard_gpu::session::Session;
use sguard_health::{Failure, NoSample, Sample};
use sguard_state::gpu_release;

use crate::{Monitor, Task, seconds, uptime};

/// Installing a driver runs ldconfig, which changes this file. NVML is then opened again, because
/// only a new process notices that the library differs from the loaded kernel module.
const LIBRARY_CACHE: &str = "/etc/ld.so.cache";
/// NVML lists the GPUs only when it is opened, so it is reopened this often while one is missing.
const REOPEN: Duration = Duration::from_secs(60);
/// A wait for the driver is cut into slices, so that `sguard health release` is noticed meanwhile.
const SLICE: Duration = Duration::from_millis(250);

/// Keep a probe on one thread: the kernel kills the child when the thread that started it ends.
#[derive(Default)]
pub struct GpuProbe {
    open: Option<Open>,
    /// A child that was killed but is stuck in the driver. No other is started until it ends.
    stuck: Option<Session>,
    /// When NVML last failed to list any GPU.
    found_none: Option<Instant>,
    /// The time spent waiting for the driver. Summed by slices, so a stall of this process adds little.
    silence: Duration,
}

struct Open {
    session: Session,
    since: Instant,
    libraries: Option<SystemTime>,
}

impl GpuProbe {
    pub fn sample(&mut self, monitor: &Arc<Monitor>) {
        let expected = monitor.config().expected_gpus;
        let is_gpu_node = expected.is_some() || !monitor.state().health.gpus.is_empty();
        if is_gpu_node || self.found_none.is_none_or(|at| at.elapsed() >= REOPEN) {
            let sample = self.ask_driver(monitor);
            let gpus = Vec::from_iter(sample.iter().flatten().flatten().flatten().cloned());
            let lacks_gpus = (gpus.len() as u64) < expected.unwrap_or(1);
            let is_old = self.open.as_ref().is_some_and(|open| open.since.elapsed() >= REOPEN);
            if matches!(sample, Ok(Err(_))) || (sample.is_ok() && lacks_gpus && is_old) {
                self.close();
            }
            self.found_none = matches!(sample, Ok(Err(_))).then(Instant::now);
            monitor.state().gpus = gpus;
            let sample = sample.as_ref().map_err(|&why| why);
            monitor.update(|health, now, it| health.observe_gpus(sample, expected, now, it));
        }
        let mut state = monitor.state();
        (state.polled_at, state.polls) = (uptime(), state.polls + 1);
    }

    fn close(&mut self) {
        self.stuck = self.open.take().map(|open| open.session).or(self.stuck.take());
        self.stuck.take_if(|session| session.end(SLICE));
    }

    fn ask_driver(&mut self, monitor: &Arc<Monitor>) -> Result<Sample, NoSample> {
        let timeout = seconds(monitor.config().health.driver_timeout_seconds);
        let libraries = fs::metadata(LIBRARY_CACHE).and_then(|file| file.modified()).ok();
        loop {
            let is_released = gpu_release::is_active();
            if is_released || self.open.as_ref().is_none_or(|open| open.libraries != libraries) {
                self.close();
                match self.stuck {
                    Some(_) => {}
                    None if is_released => {
                        self.silence = Duration::ZERO;
                        return Err(NoSample::Released);
                    }
                    None => match start(monitor, libraries) {
                        Ok(open) => self.open = Some(open),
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

fn start(monitor: &Arc<Monitor>, libraries: Option<SystemTime>) -> std::io::Result<Open> {
    // A command runs its queued hook calls when it drops the monitor, so this must not keep it alive.
    let monitor = Arc::downgrade(monitor);
    let session = Session::start(move |event| match (monitor.upgrade(), event) {
        (Some(monitor), Some(event)) => monitor.observe_event(&event, None),
        (Some(monitor), None) => (monitor.wake)(Task::SampleGpus),
        (None, _) => {}
    })?;
    Ok(Open { session, since: Instant::now(), libraries })
}
