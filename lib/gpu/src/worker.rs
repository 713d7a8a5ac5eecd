//! Runs each use of the driver in a child process with a deadline, as the driver can hang or crash.
//!
//! The child is a second copy of the calling program, whose `main` must begin with [`serve`].

use std::io::{self, Read};
use std::process::{Child, ExitCode};
use std::time::{Duration, Instant};
use std::{env, thread};

use rustix::process::{Signal, set_parent_process_death_signal};
use serde::Serialize;
use serde::de::DeserializeOwned;
use sguard_sys::child::wait;

use crate::description::Description;
use crate::nvml::{Driver, Identity};
use crate::task::{Task, WORKER_NAME, command};
use crate::{Error, Wiped};

/// In a worker process, does the task and prints its `Result` as JSON. Elsewhere returns `None`.
pub fn serve() -> Option<ExitCode> {
    fn print(result: Result<impl Serialize, Error>) -> serde_json::Result<()> {
        serde_json::to_writer(io::stdout(), &result.map_err(|error| error.to_string()))
    }
    let task =
        env::args_os().next().filter(|name| name == WORKER_NAME).and(env::args_os().nth(1))?;
    // A worker that outlived its parent would keep the GPU from the next attempt.
    let _ = set_parent_process_death_signal(Some(Signal::KILL));
    let served = serde_json::from_slice(task.as_encoded_bytes()).and_then(|task| match task {
        // A node that cannot load CUDA should learn so before it takes a job.
        Task::Inventory => print(crate::cuda::load().and_then(|_| Driver::load()?.inventory())),
        Task::Describe => print(Driver::load().and_then(|driver| driver.describe())),
        Task::Watch => crate::session::serve().map_err(serde_json::Error::io),
        Task::Wipe { uuid, least_percent } => print(crate::wipe(&uuid, least_percent)),
    });
    Some(served.map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS))
}

pub fn inventory(timeout: Duration) -> Result<Vec<Identity>, Error> {
    answer_of(start(&Task::Inventory), Instant::now(), timeout)
}

pub fn describe(timeout: Duration) -> Result<Description, Error> {
    answer_of(start(&Task::Describe), Instant::now(), timeout)
}

/// Wipes the GPUs in parallel. The results are in the order of `uuids`.
pub fn wipe(uuids: &[String], least_percent: u32, timeout: Duration) -> Vec<Result<Wiped, Error>> {
    let started = Instant::now();
    let start = |uuid: &String| start(&Task::Wipe { uuid: uuid.clone(), least_percent });
    let children = Vec::from_iter(uuids.iter().map(start));
    children.into_iter().map(|child| answer_of(child, started, timeout)).collect()
}

fn start(task: &Task) -> io::Result<Child> {
    command(task)?.spawn()
}

fn answer_of<T: DeserializeOwned>(
    child: io::Result<Child>,
    started: Instant,
    timeout: Duration,
) -> Result<T, Error> {
    let answer = || {
        let mut child = child?;
        let Some(status) = wait(&mut child, timeout.saturating_sub(started.elapsed()))? else {
            child.kill()?;
            // Another thread reaps it, because a process that is stuck in the driver may never die.
            thread::Builder::new().spawn(move || child.wait())?;
            return Ok(Err(Error::Hang { seconds: timeout.as_secs() }));
        };
        if !status.success() {
            return Ok(Err(Error::WorkerEnded(status)));
        }
        let mut answer = String::new();
        child.stdout.map(|mut output| output.read_to_string(&mut answer)).transpose()?;
        Ok(serde_json::from_str::<Result<T, String>>(&answer)?.map_err(Error::Worker))
    };
    answer().map_err(Error::WorkerIo)?
}
