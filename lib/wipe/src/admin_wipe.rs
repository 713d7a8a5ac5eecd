//! What `sguard wipe` does: finishes the wipes that an epilog could not. It leaves running jobs alone.

use std::io;

use anyhow::{Result, ensure};
use serde::Serialize;
use sguard_incident::quarantine;
use sguard_slurm::Node;
use sguard_sys::invoker;
use sguard_types::{JobId, Run};

use crate::{By, abandon, deletion, finish, pending};

#[derive(Serialize)]
pub struct Report {
    pub clean: bool,
    pub jobs: Vec<Attempt>,
    /// Why Slurm could not say which jobs are still running.
    #[serde(rename = "error")]
    pub slurm_error: Option<String>,
    /// The result of deleting the scratch that is wiped already, and so unreadable.
    #[serde(skip)]
    pub deleted: io::Result<()>,
}

#[derive(Serialize)]
pub struct Attempt {
    #[serde(flatten)]
    pub run: Run,
    wiped: bool,
    abandoned: bool,
    pub message: String,
}

/// Tries each pending wipe. If that of the job in `give_up` fails again, it is abandoned, and the
/// audit log gets the reason.
pub fn run(node: &Node, give_up: Option<(JobId, &str)>) -> Result<Report> {
    ensure!(
        !quarantine::is_on(),
        "{node} is quarantined, and a wipe would destroy evidence; first run `sguard quarantine --release {node}`"
    );
    let (pending, mut jobs) = (pending::find(node, |all| all)?, Vec::new());
    if let Some((job, _)) = give_up {
        let is_pending = pending.runs.iter().any(|file| file.run.job == job);
        ensure!(is_pending, "job {job} has left nothing on {node}; see `sguard status`");
    }
    for file in pending.runs {
        let (mut wiped, mut message) = match finish(file, By::Admin) {
            Ok(receipt) => (true, receipt.unwrap_or("another process has just wiped it".into())),
            Err(cause) => {
                cause.drain(node);
                (false, format!("FAILED:{}", cause.detail))
            }
        };
        let mut abandoned = false;
        if let Some((_, reason)) = give_up.filter(|&(job, _)| job == file.run.job && !wiped) {
            abandoned = abandon(file, invoker::admin(), reason)?;
            wiped = !abandoned;
            message +=
                if wiped { "; then wiped" } else { "; given up, and on record as not wiped" };
        }
        jobs.push(Attempt { run: file.run, wiped, abandoned, message });
    }
    let slurm_error = pending.slurm_error.map(|error| error.to_string());
    let clean = slurm_error.is_none() && jobs.iter().all(|it| it.wiped || it.abandoned);
    Ok(Report { clean, jobs, slurm_error, deleted: deletion::delete_all() })
}
