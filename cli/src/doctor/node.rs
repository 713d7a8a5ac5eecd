//! Checks of whether a compute node can protect a job.

use std::sync::mpsc;
use std::thread;
use std::time::Duration;

use sguard_gpu::nvml::Driver;
use sguard_host::{job_record, scratch};
use sguard_policy::Scratch;

use super::policy::without_policy;
use super::{Check, Finding, Scope, Site, error};

pub const CHECKS: &[Check] = &[
    Check {
        name: "scratch",
        scope: Scope::Node,
        needs_root: true,
        sound: "scratch can be made as the classes ask",
        run: scratch,
    },
    Check {
        name: "gpu-driver",
        scope: Scope::Node,
        needs_root: true,
        sound: "the GPUs that Slurm hands out can be read and wiped",
        run: gpu_driver,
    },
    Check {
        name: "clean",
        scope: Scope::Node,
        needs_root: true,
        sound: "no wipe is outstanding",
        run: clean,
    },
];

const DRIVER_TIMEOUT: Duration = Duration::from_secs(10);

fn scratch(site: &Site) -> Vec<Finding> {
    let Ok(policy) = &site.policy else { return without_policy() };
    let strictest = policy.classes.values().map(|class| class.protections.scratch).max();
    let probed = strictest
        .filter(|&kind| kind != Scratch::None)
        .map(|kind| scratch::probe(&policy.scratch.path, kind > Scratch::Plain));
    let remedy = "jobs that need scratch are refused here; mend that, or set `path` under [scratch] in the policy";
    Vec::from_iter(probed.and_then(Result::err).map(|cause| error(cause, remedy)))
}

fn gpu_driver(_: &Site) -> Vec<Finding> {
    if glob::glob("/dev/nvidia[0-9]*").into_iter().flatten().next().is_none() {
        return Vec::new();
    }
    let (sender, receiver) = mpsc::channel();
    thread::spawn(move || {
        let probed = Driver::load()
            .and_then(|nvml| nvml.whole_gpus())
            .and_then(|_| sguard_gpu::cuda::load());
        sender.send(probed.err().map(|cause| cause.to_string()))
    });
    match receiver.recv_timeout(DRIVER_TIMEOUT) {
        Ok(None) => Vec::new(),
        Ok(Some(cause)) => vec![error(
            cause,
            "mend the NVIDIA driver; until then no job that needs a GPU wipe can finish cleanly here",
        )],
        Err(_) => vec![error("the driver does not answer", "reset the GPUs, or reboot the node")],
    }
}

fn clean(_: &Site) -> Vec<Finding> {
    let records = match job_record::list() {
        Ok(records) => records,
        Err(cause) => {
            return vec![error(cause, "mend the directory; no job can run here without it")];
        }
    };
    let unfinished =
        records.into_iter().filter(|stored| stored.has_ended).map(|stored| stored.run.job);
    unfinished
        .map(|job| {
            let remedy = format!("`sguard audit show --job {job}` says why; mend that and resume the node, and the next prolog tries again");
            error(format!("the wipe after job {job} has failed, or is still running"), remedy)
        })
        .collect()
}
