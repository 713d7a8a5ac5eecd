//! Runs each use of the driver in a child process with a deadline, as the driver can hang or crash.
//!
//! The child is a second copy of the calling program, whose `main` must begin with [`serve`].

use std::process::{Child, ExitCode};
use std::time::{Duration, Instant};
use std::{env, io, thread};

use anyhow::{Error, Result, anyhow, ensure};
use nvml_wrapper::error::NvmlError;
use rustix::process::{Signal, set_parent_process_death_signal};
use serde::Serialize;
use serde::de::DeserializeOwned;
use sguard_sys::child::wait;

use crate::nvml::{self, Description, Identity};
use crate::task::{NAME, Task};
use crate::{Wiped, cuda, session, wipe};

/// In a worker process, does the task and prints its `Result` as JSON. Elsewhere returns `None`.
pub fn serve() -> Option<ExitCode> {
    let task = env::args_os().next().filter(|name| name == NAME).and(env::args_os().nth(1))?;
    // A worker that outlived its parent would keep the GPU from the next attempt.
    let _ = set_parent_process_death_signal(Some(Signal::KILL));
    let served = serde_json::from_slice(task.as_encoded_bytes()).and_then(|task| match task {
        // A node that cannot load CUDA should learn so before it takes a job.
        Task::Inventory => print(cuda::load().and_then(|_| nvml::inventory())),
        Task::Describe => print(nvml::describe()),
        Task::Watch => session::serve().map_err(serde_json::Error::io),
        Task::Wipe { uuid, least_percent } => print(wipe::wipe(&uuid, least_percent)),
    });
    Some(served.map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS))
}

fn print(result: Result<impl Serialize>) -> serde_json::Result<()> {
    // NVML's own errors, such as "an internal driver error occurred", do not say who reports them.
    let text =
        |it: Error| if it.is::<NvmlError>() { format!("NVML: {it}") } else { it.to_string() };
    serde_json::to_writer(io::stdout(), &result.map_err(text))
}

pub fn inventory(timeout: Duration) -> Result<Vec<Identity>> {
    answer_of(Task::Inventory.start(), Instant::now(), timeout)
}

pub fn describe(timeout: Duration) -> Result<Description> {
    answer_of(Task::Describe.start(), Instant::now(), timeout)
}

/// Wipes the GPUs in parallel. The results are in the order of `uuids`.
pub fn wipe(uuids: &[String], least_percent: u32, timeout: Duration) -> Vec<Result<Wiped>> {
    let started = Instant::now();
    let start = |uuid: &String| Task::Wipe { uuid: uuid.clone(), least_percent }.start();
    let children = Vec::from_iter(uuids.iter().map(start));
    children.into_iter().map(|child| answer_of(child, started, timeout)).collect()
}

fn answer_of<T: DeserializeOwned>(
    child: io::Result<Child>,
    started: Instant,
    timeout: Duration,
) -> Result<T> {
    let answer = || {
        let mut child = child?;
        let Some(status) = wait(&mut child, timeout.saturating_sub(started.elapsed()))? else {
            child.kill()?;
            // Another thread reaps it, because a process that is stuck in the driver may never die.
            thread::Builder::new().spawn(move || child.wait())?;
            return Ok(Err(anyhow!("the driver did not answer within {} s", timeout.as_secs())));
        };
        ensure!(status.success(), "it ended with {status}");
        let answer = child.stdout.map(io::read_to_string).transpose()?.unwrap_or_default();
        Ok(serde_json::from_str::<Result<T, String>>(&answer)?.map_err(Error::msg))
    };
    answer().map_err(|error| anyhow!("the process that uses the driver: {error}"))?
}
