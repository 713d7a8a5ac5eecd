//! How the SPANK plugin has a task's containers checked. It runs `sguard-prolog` for that, because
//! the task is in its job's view, and could not enter its user namespace after starting a thread.

use std::fs::File;
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::{env, io};

use serde::{Deserialize, Serialize};
use sguard_slurm_config::SlurmConf;
use sguard_state::job_record::ImageCheck;
use sguard_sys::child::Limits;
use sguard_sys::namespace::{self, Kind};
use sguard_types::{Container, Run};

/// The process's name, by which `sguard-prolog` knows that it is to check images.
const NAME: &str = "sguard-image-check";
/// The request is not passed as an argument, as every user could read that.
const VARIABLE: &str = "SGUARD_QUESTION_1";
/// The check may have to read an image of tens of gigabytes from a file server.
const LIMITS: Limits = Limits::seconds(1800);

#[derive(Serialize, Deserialize)]
pub struct ImageRequest {
    pub run: Run,
    pub step: String,
    /// The step's containers, or why they are unknown.
    pub containers: Result<Vec<Container>, String>,
}

impl ImageRequest {
    /// Gives the message for the user, if a container is refused. `outside` is the node's mount namespace.
    pub fn ask(&self, check: &ImageCheck, outside: &File) -> io::Result<Option<String>> {
        let mut command = Command::new(&check.program);
        command.arg0(NAME).env_clear().env("SLURM_CONF", SlurmConf::locate());
        command.env(VARIABLE, serde_json::to_string(self)?).stdin(outside.try_clone()?);
        let output = LIMITS.output(&mut command)?;
        serde_json::from_slice(&output.stdout).map_err(|_| {
            let said = String::from_utf8_lossy(&output.stderr);
            io::Error::other(format!("its check ended with {}: {}", output.status, said.trim()))
        })
    }

    /// `None` unless this process was started to check images. If it was, it leaves the job's view.
    pub fn take() -> Option<io::Result<Self>> {
        env::args_os().next().filter(|name| name == NAME)?;
        let request = env::var(VARIABLE).unwrap_or_default();
        let left = namespace::enter(io::stdin(), Kind::Mount);
        Some(left.and_then(|()| Ok(serde_json::from_str(&request)?)))
    }
}
