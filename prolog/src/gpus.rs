//! Which GPUs and MIG instances a job has, by their UUIDs.

use std::fs;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use sguard_gpu::nvml::Identity;
use sguard_gpu::worker;
use sguard_slurm::gpu_device_files;

use crate::Start;
use crate::not_started::NotStarted;

/// The driver's list of the device file that opens each instance.
const MIG_MINORS: &str = "/proc/driver/nvidia-caps/mig-minors";

/// Slurm names a job's GPUs by their positions in its own list, whose order need not be the
/// driver's.
pub fn uuids_of_job(Start { job, node, policy, .. }: Start) -> Result<Vec<String>> {
    let (positions, timeout) = (&job.gpus, policy.gpu.wipe_timeout_seconds);
    let all = worker::inventory(Duration::from_secs(timeout.into()))?;
    let has_mig = all.iter().any(|gpu| gpu.mig.is_some());
    if !has_mig && positions.iter().copied().eq(0..all.len()) {
        return Ok(all.into_iter().map(|gpu| gpu.uuid).collect());
    }
    let minors = has_mig.then(|| fs::read_to_string(MIG_MINORS)).transpose();
    let minors = minors.with_context(|| format!("cannot read {MIG_MINORS}"))?.unwrap_or_default();
    let listed = gpu_device_files(node)?;
    let uuid_at = |&position: &usize| {
        let files =
            listed.get(position).with_context(|| format!("slurmd lists no GPU {position}"))?;
        let is_it = |gpu: &&Identity| own_file(gpu, &minors).is_some_and(|it| files.contains(&it));
        let gpu =
            all.iter().find(is_it).with_context(|| format!("NVML knows no GPU at {files:?}"))?;
        let memory = |gpu: &Identity| (gpu.minor, gpu.mig.map(|mig| mig.gpu_instance));
        let instances = all.iter().filter(|other| memory(other) == memory(gpu)).count();
        let shared =
            || format!("its GPU {} shares its memory with another compute instance", gpu.uuid);
        ensure!(instances == 1, NotStarted::NotHere(shared()));
        Ok(gpu.uuid.clone())
    };
    positions.iter().map(uuid_at).collect()
}

/// The device file that belongs to this GPU or MIG instance alone.
fn own_file(gpu: &Identity, minors: &str) -> Option<PathBuf> {
    let Some(mig) = gpu.mig else { return Some(format!("/dev/nvidia{}", gpu.minor).into()) };
    let name =
        format!("gpu{}/gi{}/ci{}/access ", gpu.minor, mig.gpu_instance, mig.compute_instance);
    let minor = minors.lines().find_map(|line| line.strip_prefix(&name))?;
    Some(format!("/dev/nvidia-caps/nvidia-cap{minor}").into())
}
