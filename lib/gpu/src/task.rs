//! What a worker process can be asked to do, and how it is started.

use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};
use std::{env, io};

use serde::{Deserialize, Serialize};

/// A process knows that it is a worker by this name in `argv[0]`.
pub const NAME: &str = "sguard-gpu-worker";

#[derive(Serialize, Deserialize)]
pub enum Task {
    Inventory,
    Describe,
    Watch,
    Wipe { uuid: String, least_percent: u32 },
}

impl Task {
    pub fn start(&self) -> io::Result<Child> {
        let mut command = Command::new("/proc/self/exe");
        command.arg0(NAME).arg(serde_json::to_string(self)?);
        command.env_clear().env("CUDA_CACHE_DISABLE", "1");
        // In a container, only this variable finds the driver. No job can set it for this process.
        command.envs(env::var_os("LD_LIBRARY_PATH").map(|path| ("LD_LIBRARY_PATH", path)));
        if let Self::Wipe { uuid, .. } = self {
            command.env("CUDA_VISIBLE_DEVICES", uuid);
        }
        command.stdin(if matches!(self, Self::Watch) { Stdio::piped() } else { Stdio::null() });
        // slurmd waits until our stderr is closed, and an unkillable child would keep it open.
        command.stdout(Stdio::piped()).stderr(Stdio::null()).spawn()
    }
}
