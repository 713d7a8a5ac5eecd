//! What sguard's kernels do, in the processor's own code. Their PTX has tests of its own.

use std::os::unix::fs::FileExt;

use sguard_sim_gpu::{Fault, MULTIPROCESSORS, SHARED_BYTES};

use crate::driver::{Device, INVALID_VALUE, Status, UNKNOWN};

pub struct Launch {
    pub blocks: u32,
    pub threads: u32,
    pub shared_bytes: u32,
    pub arguments: Vec<u64>,
}

type Code = fn(&Device, &Launch) -> Result<(), Status>;

/// Each with its name and the number of its arguments.
pub const ALL: [(&str, usize, Code); 2] =
    [("count_equal", 5, count_equal), ("wipe_shared", 3, wipe_shared)];

/// The first thread does all the counting.
fn count_equal(device: &Device, launch: &Launch) -> Result<(), Status> {
    let [start, bytes, stride, value, slots] = launch.arguments[..] else { return Err(UNKNOWN) };
    if stride != u64::from(launch.blocks * launch.threads) * 64 || bytes % (16 << 10) != 0 {
        return Err(INVALID_VALUE);
    }
    let (mut memory, mut slot) = (vec![0; bytes as usize], [0; 4]);
    device.read(start, &mut memory)?;
    device.read(slots, &mut slot)?;
    let is_blind = device.gpu.has(Fault::CheckerBlind);
    let words = memory.as_chunks().0.iter().map(|&word| u64::from_ne_bytes(word));
    let equal = words.filter(|&word| is_blind || word == value).count() as u32;
    device.write(slots, &u32::from_ne_bytes(slot).wrapping_add(equal).to_ne_bytes())
}

fn wipe_shared(device: &Device, launch: &Launch) -> Result<(), Status> {
    let [bytes, pattern, slots] = launch.arguments[..] else { return Err(UNKNOWN) };
    if bytes > launch.shared_bytes.into() || launch.shared_bytes > SHARED_BYTES {
        return Err(INVALID_VALUE);
    }
    let shared = device.gpu.open_shared_memory().map_err(|_| UNKNOWN)?;
    let working = MULTIPROCESSORS - u32::from(device.gpu.has(Fault::SmSkipped));
    for block in 0..launch.blocks {
        let (multiprocessor, mut report) = (block % working, Vec::new());
        for value in [pattern as u32, 0] {
            let mut memory = value.to_ne_bytes().repeat(bytes as usize / 4);
            memory[bytes as usize / 2] |= u8::from(device.gpu.has(Fault::SharedStuck));
            let offset = u64::from(multiprocessor * SHARED_BYTES);
            shared.write_all_at(&memory, offset).map_err(|_| UNKNOWN)?;
            report.push(memory.as_chunks().0.iter().filter(|&&word| word == [0; 4]).count() as u32);
        }
        report.push(multiprocessor);
        let report = Vec::from_iter(report.into_iter().flat_map(u32::to_ne_bytes));
        device.write(slots + 12 * u64::from(block * launch.threads), &report)?;
    }
    Ok(())
}
