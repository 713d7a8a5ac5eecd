//! Runs each use of the driver in a child process with a deadline, as the driver can hang or crash.
//!
//! The child is the calling program once more, whose `main` must begin with [`serve`].

use std::io::{self, Read};
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, ExitCode, ExitStatus, Stdio};
use std::time::{Duration, Instant};
use std::{env, thread};

use nix::sys::signal::Signal;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::description::Description;
use crate::nvml::{Driver, Identity};
use crate::{Error, Wiped};

/// What the child is called, which is how it knows.
const NAME: &str = "sguard-gpu-worker";

#[derive(Serialize, Deserialize)]
pub(crate) enum Task {
    Inventory,
    Describe,
    Watch,
    Wipe { uuid: String, least_percent: u32 },
}

/// `None` unless this process is a worker. That prints a `Result` as JSON.
pub fn serve() -> Option<ExitCode> {
    fn print(result: Result<impl Serialize, Error>) -> serde_json::Result<()> {
        serde_json::to_writer(io::stdout(), &result.map_err(|error| error.to_string()))
    }
    let task = env::args_os().next().filter(|name| name == NAME).and(env::args_os().nth(1))?;
    // Were it to outlive its parent, it would hold the GPU against the next try.
    let _ = nix::sys::prctl::set_pdeathsig(Signal::SIGKILL);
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

/// Wipes all at once. The results are in the order of `uuids`.
pub fn wipe(uuids: &[String], least_percent: u32, timeout: Duration) -> Vec<Result<Wiped, Error>> {
    let started = Instant::now();
    let start = |uuid: &String| start(&Task::Wipe { uuid: uuid.clone(), least_percent });
    let children = Vec::from_iter(uuids.iter().map(start));
    children.into_iter().map(|child| answer_of(child, started, timeout)).collect()
}

fn start(task: &Task) -> io::Result<Child> {
    command(task)?.spawn()
}

pub(crate) fn command(task: &Task) -> io::Result<Command> {
    let mut command = Command::new("/proc/self/exe");
    command.arg0(NAME).arg(serde_json::to_string(task)?).env_clear().env("CUDA_CACHE_DISABLE", "1");
    // Containers put the driver where only this variable finds it. A job cannot set it for us.
    command.envs(env::var_os("LD_LIBRARY_PATH").map(|path| ("LD_LIBRARY_PATH", path)));
    if let Task::Wipe { uuid, .. } = task {
        command.env("CUDA_VISIBLE_DEVICES", uuid);
    }
    // slurmd waits for the end of our stderr, which a child that cannot be killed would hold open.
    command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::null());
    Ok(command)
}

/// `None` if it has not ended in time.
pub(crate) fn wait(child: &mut Child, timeout: Duration) -> io::Result<Option<ExitStatus>> {
    let started = Instant::now();
    loop {
        match child.try_wait()? {
            None if started.elapsed() < timeout => thread::sleep(Duration::from_millis(1)),
            status => return Ok(status),
        }
    }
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
            // Aside, as a process that is stuck in the driver may never die.
            thread::Builder::new().spawn(move || child.wait())?;
            return Ok(Err(Error::Hang { seconds: timeout.as_secs() }));
        };
        if !status.success() {
            return Err(io::Error::other(format!("it ended with {status}")));
        }
        let mut answer = String::new();
        child.stdout.map(|mut output| output.read_to_string(&mut answer)).transpose()?;
        Ok(serde_json::from_str::<Result<T, String>>(&answer)?.map_err(Error::Worker))
    };
    answer().map_err(|error| Error::Worker(format!("the process that uses the driver: {error}")))?
}
