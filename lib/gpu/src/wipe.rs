//! Overwrites all of a GPU's memory that can be allocated, and checks it on the device.

use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use sguard_types::Wiped;

use crate::cuda::Device;
use crate::kernels::{Kernels, PATTERN_LOST};
use crate::nvml::{self, if_supported};

/// The driver lists a process that has been killed until it has freed its memory.
const EXIT_TIMEOUT: Duration = Duration::from_secs(3);

/// Wipes the GPU or MIG instance with this UUID, which `CUDA_VISIBLE_DEVICES` must name first.
/// The memory stays allocated until the process exits.
pub fn wipe(uuid: &str, least_percent: u32) -> Result<Wiped> {
    let total = memory_once_unused(uuid)?;
    let device = Device::open()?;
    let offered = device.uuid()?;
    // Skips the prefix `GPU-` or `MIG-`, because CUDA does not tell which of the two it has.
    ensure!(offered.get(4..) == uuid.get(4..), "CUDA offers {offered} in its place");
    let random = sguard_sys::random().context("the kernel gave no random bytes")?;
    let pattern = u32::from_ne_bytes(random) | 1;

    let bytes_free = device.free_bytes()?;
    let kernels = Kernels::load(&device)?;
    let shared_memory = kernels.wipe_shared(pattern)?;
    let blocks = device.allocate_all()?;
    let fill = |value| blocks.iter().try_for_each(|it| device.fill(it, 0..it.words, value));

    // The driver scrubs freed memory too, so zeros alone would show neither that our writes arrive
    // nor that the check can fail.
    fill(pattern)?;
    ensure!(kernels.zero_bytes(&blocks)? == 0, PATTERN_LOST);
    let ((), write_microseconds) = timed(|| fill(0))?;
    let (zeros, check_microseconds) = timed(|| kernels.zero_bytes(&blocks))?;
    let (slots, zero_slots) = kernels.wipe_slots()?;

    let overwritten = slots + blocks.iter().map(|block| block.bytes()).sum::<u64>();
    let verified = zeros + zero_slots;
    let left = overwritten.abs_diff(verified);
    ensure!(left == 0, "{left} bytes are not zero after the overwrite");
    ensure!(
        overwritten * 100 >= total * u64::from(least_percent),
        "only {overwritten} of its {total} bytes could be reached, less than {least_percent}%"
    );
    Ok(Wiped {
        bytes_overwritten: overwritten,
        bytes_verified: verified,
        bytes_unreachable: total.saturating_sub(overwritten),
        bytes_free,
        shared_memory,
        write_microseconds,
        check_microseconds,
    })
}

/// The GPU's total memory in bytes. It fails if a process goes on holding some of it.
fn memory_once_unused(uuid: &str) -> Result<u64> {
    let (nvml, started) = (nvml::load()?, Instant::now());
    loop {
        let device = nvml.device_by_uuid(uuid)?;
        let graphics = if_supported(device.running_graphics_processes())?.unwrap_or_default();
        match device.running_compute_processes()?.iter().chain(&graphics).next() {
            None => return Ok(device.memory_info()?.total),
            Some(_) if started.elapsed() < EXIT_TIMEOUT => thread::sleep(Duration::from_millis(20)),
            Some(process) => bail!("process {} still uses it", process.pid),
        }
    }
}

fn timed<T>(work: impl FnOnce() -> Result<T>) -> Result<(T, u64)> {
    let started = Instant::now();
    work().map(|done| (done, started.elapsed().as_micros() as u64))
}
