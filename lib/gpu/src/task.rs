//! What a worker process is asked to do, and the command that starts one.

use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};
use std::{env, io};

use serde::{Deserialize, Serialize};

/// A process knows that it is a worker by this name in `argv[0]`.
pub const WORKER_NAME: &str = "sguard-gpu-worker";

#[derive(Serialize, Deserialize)]
pub enum Task {
    Inventory,
    Describe,
    Watch,
    Wipe { uuid: String, least_percent: u32 },
}

pub fn command(task: &Task) -> io::Result<Command> {
    let mut command = Command::new("/proc/self/exe");
    command
        .arg0(WORKER_NAME)
        .arg(serde_json::to_string(task)?)
        .env_clear()
        .env("CUDA_CACHE_DISABLE", "1");
    // In a container, only this variable finds the driver. No job can set it for this process.
    command.envs(env::var_os("LD_LIBRARY_PATH").map(|path| ("LD_LIBRARY_PATH", path)));
    if let Task::Wipe { uuid, .. } = task {
        command.env("CUDA_VISIBLE_DEVICES", uuid);
    }
    // slurmd waits until our stderr is closed, and an unkillable child would keep it open.
    command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::null());
    Ok(command)
}
