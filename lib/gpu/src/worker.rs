//! Runs each use of the driver in a child process with a deadline, as the driver can hang or crash.
//!
//! The child is a second copy of the calling program, whose `main` must begin with [`serve`].

use std::io::{self, BufRead, BufReader, Write};
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, ExitCode, Stdio};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
use std::time::{Duration, Instant};
use std::{env, thread};

use anyhow::{Error, Result, anyhow, ensure};
use nvml_wrapper::error::NvmlError;
use rustix::process::{Signal, set_parent_process_death_signal};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use sguard_health::{Event, Failure, Sample};
use sguard_sys::child::wait;

use crate::nvml::{self, Description, Identity};
use crate::watch::{self, Message};
use crate::{Wiped, cuda, wipe};

/// A process knows that it is a worker by this name in `argv[0]`.
const NAME: &str = "sguard-gpu-worker";

#[derive(Serialize, Deserialize)]
enum Task {
    Inventory,
    Describe,
    Watch,
    Wipe { uuid: String, least_percent: u32 },
}

/// In a worker process, does the task and prints its `Result` as JSON. Elsewhere returns `None`.
pub fn serve() -> Option<ExitCode> {
    let task = env::args_os().next().filter(|name| name == NAME).and(env::args_os().nth(1))?;
    // A worker that outlived its parent would keep the GPU from the next attempt.
    let _ = set_parent_process_death_signal(Some(Signal::KILL));
    let served = serde_json::from_slice(task.as_encoded_bytes()).and_then(|task| match task {
        // A node that cannot load CUDA should learn so before it takes a job.
        Task::Inventory => print(cuda::load().and_then(|_| nvml::inventory())),
        Task::Describe => print(nvml::describe()),
        Task::Watch => watch::serve().map_err(serde_json::Error::io),
        Task::Wipe { uuid, least_percent } => print(wipe::wipe(&uuid, least_percent)),
    });
    Some(served.map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS))
}

fn print(result: Result<impl Serialize>) -> serde_json::Result<()> {
    let text =
        |it: Error| if it.is::<NvmlError>() { format!("NVML: {it}") } else { it.to_string() };
    serde_json::to_writer(io::stdout(), &result.map_err(text))
}

pub fn inventory(timeout: Duration) -> Result<Vec<Identity>> {
    answer_of(start(&Task::Inventory), Instant::now(), timeout)
}

pub fn describe(timeout: Duration) -> Result<Description> {
    answer_of(start(&Task::Describe), Instant::now(), timeout)
}

/// Wipes the GPUs in parallel. The results are in the order of `uuids`.
pub fn wipe(uuids: &[String], least_percent: u32, timeout: Duration) -> Vec<Result<Wiped>> {
    let started = Instant::now();
    let start = |uuid: &String| start(&Task::Wipe { uuid: uuid.clone(), least_percent });
    let children = Vec::from_iter(uuids.iter().map(start));
    children.into_iter().map(|child| answer_of(child, started, timeout)).collect()
}

fn start(task: &Task) -> io::Result<Child> {
    let mut command = Command::new("/proc/self/exe");
    command.arg0(NAME).arg(serde_json::to_string(task)?).env_clear().env("CUDA_CACHE_DISABLE", "1");
    // In a container, only this variable finds the driver. No job can set it for this process.
    command.envs(env::var_os("LD_LIBRARY_PATH").map(|path| ("LD_LIBRARY_PATH", path)));
    if let Task::Wipe { uuid, .. } = task {
        command.env("CUDA_VISIBLE_DEVICES", uuid);
    }
    command.stdin(if matches!(task, Task::Watch) { Stdio::piped() } else { Stdio::null() });
    // slurmd waits until our stderr is closed, and an unkillable child would keep it open.
    command.stdout(Stdio::piped()).stderr(Stdio::null()).spawn()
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

/// A worker that keeps NVML open. Killing it releases the GPUs.
pub struct Session {
    child: Child,
    samples: Receiver<Sample>,
    is_asked: bool,
}

impl Session {
    /// The child ends with the calling thread. `on_event` gets each error that the driver reports
    /// between two samples, or `None` for one that only the next sample can show.
    pub fn start(mut on_event: impl FnMut(Option<Event>) + Send + 'static) -> io::Result<Self> {
        let mut child = start(&Task::Watch)?;
        let (output, (sender, samples)) = (child.stdout.take(), mpsc::channel());
        let session = Self { child, samples, is_asked: false };
        let lines = output.into_iter().flat_map(|it| BufReader::new(it).lines());
        // Lines that are not messages come from the driver's libraries, and are skipped.
        let messages = lines.map_while(Result::ok).flat_map(|line| serde_json::from_str(&line));
        sguard_sys::thread::spawn("nvml", move || {
            messages.for_each(|message| match message {
                Message::Sample(sample) => _ = sender.send(sample),
                Message::Xid { code, pci } => on_event(Event::bare(code, pci)),
                Message::OtherEvent => on_event(None),
            });
        })?;
        Ok(session)
    }

    /// `None` if the sample does not come in time. The next call then waits for the same sample.
    pub fn sample(&mut self, timeout: Duration) -> Option<Sample> {
        if !std::mem::replace(&mut self.is_asked, true) {
            // If the child has ended, the receiver reports that below.
            let _ = self.child.stdin.as_ref().map(|mut input| input.write_all(b"\n"));
        }
        let sample = match self.samples.recv_timeout(timeout) {
            Ok(sample) => sample,
            Err(RecvTimeoutError::Timeout) => return None,
            Err(_) => Err(Failure::Other("the process that uses the driver has crashed".into())),
        };
        self.is_asked = false;
        Some(sample)
    }

    /// Kills the child. Returns false if it is still there after `timeout`, stuck in the driver.
    pub fn end(&mut self, timeout: Duration) -> bool {
        let _ = self.child.kill();
        wait(&mut self.child, timeout).is_ok_and(|status| status.is_some())
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        self.end(Duration::from_secs(1));
    }
}
