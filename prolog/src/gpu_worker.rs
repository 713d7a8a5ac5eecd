//! Runs each use of the GPU driver in a child process with a deadline, as the driver can hang or crash.

use std::io::{self, Read};
use std::path::Path;
use std::process::{Child, Command, ExitCode, Stdio};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use serde::de::DeserializeOwned;
use sguard_gpu::Wiped;
use sguard_gpu::nvml::Driver;
use sguard_policy::text::printable;
use sguard_slurm::{Node, SlurmConf, gpu_device_files};

#[derive(clap::Subcommand)]
pub enum Task {
    #[command(hide = true)]
    FindGpus { node: String, positions: Vec<usize> },
    #[command(hide = true)]
    WipeGpu { uuid: String },
}

impl Task {
    /// The child's side: prints a `Result` as JSON.
    pub fn serve(self) -> ExitCode {
        let answer = match self {
            Self::FindGpus { node, positions } => {
                to_json(uuids_at(&Node::named(&node), &positions))
            }
            Self::WipeGpu { uuid } => to_json(sguard_gpu::wipe(&uuid).map_err(Into::into)),
        };
        answer.map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS)
    }
}

fn to_json(result: Result<impl serde::Serialize>) -> serde_json::Result<()> {
    serde_json::to_writer(io::stdout(), &result.map_err(|error| printable(&error.to_string(), 200)))
}

fn uuids_at(node: &Node, positions: &[usize]) -> Result<Vec<String>> {
    let gpus = Driver::load()?.whole_gpus()?;
    if positions.iter().copied().eq(0..gpus.len()) {
        return Ok(gpus.into_iter().map(|gpu| gpu.uuid).collect());
    }
    let files = gpu_device_files(node)?;
    let uuid_at = |&position: &usize| {
        let file =
            files.get(position).with_context(|| format!("slurmd lists no GPU {position}"))?;
        let gpu = gpus.iter().find(|gpu| file == Path::new(&format!("/dev/nvidia{}", gpu.minor)));
        Ok(gpu.with_context(|| format!("NVML knows no GPU at {}", file.display()))?.uuid.clone())
    };
    positions.iter().map(uuid_at).collect()
}

/// The UUIDs of the GPUs at these positions in Slurm's list for the node.
pub fn find(node: &Node, positions: &[usize], timeout: Duration) -> Result<Vec<String>> {
    let mut command = worker("find-gpus");
    command.arg(node.name()).args(positions.iter().map(usize::to_string));
    answer_of(command.spawn()?, Instant::now(), timeout)
}

/// Wipes all at once. The results are in the order of `uuids`.
pub fn wipe(uuids: &[String], timeout: Duration) -> Vec<Result<Wiped>> {
    let started = Instant::now();
    let start = |uuid| worker("wipe-gpu").arg(uuid).env("CUDA_VISIBLE_DEVICES", uuid).spawn();
    let children: Vec<_> = uuids.iter().map(start).collect();
    children.into_iter().map(|child| answer_of(child?, started, timeout)).collect()
}

fn worker(task: &str) -> Command {
    let mut command = Command::new("/proc/self/exe");
    command.arg(task).env_clear().env("SLURM_CONF", SlurmConf::locate());
    // slurmd waits for the end of our stderr, which a child that cannot be killed would hold open.
    command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::null());
    command
}

fn answer_of<T: DeserializeOwned>(
    mut child: Child,
    started: Instant,
    timeout: Duration,
) -> Result<T> {
    let status = loop {
        if let Some(status) = child.try_wait()? {
            break status;
        }
        if started.elapsed() >= timeout {
            // Not waited for: a process that is stuck in the driver may never die.
            child.kill()?;
            bail!("the driver did not answer within {} s", timeout.as_secs());
        }
        thread::sleep(Duration::from_millis(2));
    };
    if !status.success() {
        bail!("the process that used the driver ended with {status}");
    }
    let mut answer = String::new();
    child.stdout.context("the worker has no output")?.read_to_string(&mut answer)?;
    serde_json::from_str::<Result<T, String>>(&answer)?.map_err(anyhow::Error::msg)
}
