//! Overwrites all of a GPU's memory that can be allocated, and checks it on the device.

use std::thread;
use std::time::{Duration, Instant};

use ring::rand::SystemRandom;
use sguard_types::Wiped;

use crate::Error;
use crate::cuda::Device;
use crate::kernels::Kernels;
use crate::nvml::Driver;

/// The driver lists a process that has been killed until it has freed its memory.
const EXIT_TIMEOUT: Duration = Duration::from_secs(3);

/// Wipes the GPU or MIG instance with this UUID, which `CUDA_VISIBLE_DEVICES` must name first.
/// The memory stays allocated until the process exits.
pub fn wipe(uuid: &str, least_percent: u32) -> Result<Wiped, Error> {
    let total = memory_once_unused(uuid)?;
    let device = Device::open()?;
    let offered = device.uuid()?;
    // Skips the prefix `GPU-` or `MIG-`, because CUDA does not tell which of the two it has.
    if offered.get(4..) != uuid.get(4..) {
        return Err(Error::WrongDevice { offered });
    }
    let random: [u8; 4] =
        ring::rand::generate(&SystemRandom::new()).map_err(|_| Error::NoRandomness)?.expose();
    let pattern = u32::from_ne_bytes(random) | 1;

    let bytes_free = device.free_bytes()?;
    let kernels = Kernels::load(&device)?;
    let shared_memory = kernels.wipe_shared(pattern)?;
    let blocks = device.allocate_all()?;
    let fill = |value| blocks.iter().try_for_each(|it| device.fill(it, 0..it.words(), value));

    // The driver scrubs freed memory too, so zeros alone would show neither that our writes arrive
    // nor that the check can fail.
    fill(pattern)?;
    if kernels.zero_bytes(&blocks)? != 0 {
        return Err(Error::PatternLost);
    }
    let ((), write_microseconds) = timed(|| fill(0))?;
    let (zeros, check_microseconds) = timed(|| kernels.zero_bytes(&blocks))?;
    let (slots, zero_slots) = kernels.wipe_slots()?;

    let overwritten = slots + blocks.iter().map(|block| block.bytes()).sum::<u64>();
    let verified = zeros + zero_slots;
    if verified != overwritten {
        return Err(Error::NotZero { bytes: overwritten.abs_diff(verified) });
    }
    if overwritten * 100 < total * u64::from(least_percent) {
        return Err(Error::Coverage { reached: overwritten, total, least_percent });
    }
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

fn memory_once_unused(uuid: &str) -> Result<u64, Error> {
    let (driver, started) = (Driver::load()?, Instant::now());
    loop {
        match driver.memory_if_unused(uuid) {
            Err(Error::InUse { .. }) if started.elapsed() < EXIT_TIMEOUT => {
                thread::sleep(Duration::from_millis(20));
            }
            found => return found,
        }
    }
}

fn timed<T>(work: impl FnOnce() -> Result<T, Error>) -> Result<(T, u64), Error> {
    let started = Instant::now();
    work().map(|done| (done, started.elapsed().as_micros() as u64))
}
