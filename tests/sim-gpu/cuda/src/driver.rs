//! What the simulated driver keeps for one process.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::env;
use std::os::unix::fs::FileExt;
use std::sync::Mutex;

use sguard_sim_gpu::{Fault, Gpu, MEMORY_BYTES, Memory, PAGE_BYTES};

pub type Status = i32;
pub const INVALID_VALUE: Status = 1;
const OUT_OF_MEMORY: Status = 2;
const NOT_INITIALIZED: Status = 3;
const NO_DEVICE: Status = 100;
const INVALID_DEVICE: Status = 101;
const INVALID_CONTEXT: Status = 201;
pub const UNKNOWN: Status = 999;

/// Keeps device addresses away from 0.
const BASE: u64 = 0x7000_0000_0000;
/// Mid-page, where no check of a block's edges looks.
const STUCK_BYTE: u64 = MEMORY_BYTES / 2 + PAGE_BYTES / 2;

/// The visible devices by ordinal; `None` before `cuInit`.
static DEVICES: Mutex<Option<Vec<Device>>> = Mutex::new(None);

thread_local! {
    pub static CURRENT: Cell<Option<i32>> = const { Cell::new(None) };
}

pub struct Device {
    pub gpu: Gpu,
    /// Open while the process has a context.
    memory: Option<Memory>,
    /// Sizes by offset.
    allocations: BTreeMap<u64, u64>,
}

pub fn init() -> Result<(), Status> {
    Gpu::all().for_each(Gpu::respond);
    let usable: Vec<Gpu> =
        Gpu::all_parts().filter(|gpu| gpu.is_allowed() && !gpu.has(Fault::Lost)).collect();
    let pick = |name: &str| match name.parse::<usize>() {
        Ok(position) => usable.get(position).copied(),
        Err(_) => usable.iter().copied().find(|gpu| gpu.uuid() == name),
    };
    let visible = match env::var("CUDA_VISIBLE_DEVICES") {
        Ok(names) => names.split(',').map_while(pick).collect(),
        Err(_) => usable.clone(),
    };
    if visible.is_empty() {
        return Err(NO_DEVICE);
    }
    let device = |gpu: Gpu| {
        let other = Gpu::all().find(|&other| other != gpu && gpu.has(Fault::WrongUuid));
        Device { gpu: other.unwrap_or(gpu), memory: None, allocations: BTreeMap::new() }
    };
    let mut devices = DEVICES.lock().map_err(|_| UNKNOWN)?;
    devices.get_or_insert_with(|| visible.into_iter().map(device).collect());
    Ok(())
}

pub fn count() -> Result<i32, Status> {
    Ok(DEVICES.lock().map_err(|_| UNKNOWN)?.as_ref().ok_or(NOT_INITIALIZED)?.len() as i32)
}

pub fn with_device<T>(
    ordinal: i32,
    act: impl FnOnce(&mut Device) -> Result<T, Status>,
) -> Result<T, Status> {
    let mut devices = DEVICES.lock().map_err(|_| UNKNOWN)?;
    let device =
        devices.as_mut().ok_or(NOT_INITIALIZED)?.get_mut(ordinal as usize).ok_or(INVALID_DEVICE)?;
    device.gpu.respond();
    act(device)
}

pub fn with_current<T>(act: impl FnOnce(&mut Device) -> Result<T, Status>) -> Result<T, Status> {
    with_device(CURRENT.get().ok_or(INVALID_CONTEXT)?, act)
}

impl Device {
    pub fn retain(&mut self) -> Result<(), Status> {
        if self.memory.is_none() {
            self.memory = Some(self.gpu.open_memory().map_err(|_| UNKNOWN)?);
        }
        Ok(())
    }

    pub fn release(&mut self) -> Result<(), Status> {
        self.allocations.clear();
        self.memory.take().map(drop).ok_or(INVALID_CONTEXT)
    }

    fn memory(&self) -> Result<&Memory, Status> {
        self.memory.as_ref().ok_or(INVALID_CONTEXT)
    }

    fn limit(&self) -> u64 {
        if self.gpu.has(Fault::MemoryHeld) { MEMORY_BYTES / 2 } else { MEMORY_BYTES }
    }

    pub fn free_bytes(&self) -> Result<u64, Status> {
        let used =
            self.memory()?.bytes_claimed_by_others() + self.allocations.values().sum::<u64>();
        Ok(self.limit().saturating_sub(used))
    }

    /// First fit, so the next process gets the very bytes that the last one had.
    pub fn allocate(&mut self, bytes: u64) -> Result<u64, Status> {
        let bytes = bytes
            .checked_next_multiple_of(PAGE_BYTES)
            .filter(|&bytes| bytes > 0)
            .ok_or(INVALID_VALUE)?;
        let memory = self.memory()?;
        let is_ours = |offset: u64| {
            self.allocations
                .range(..offset + bytes)
                .next_back()
                .is_some_and(|(start, size)| start + size > offset)
        };
        let last = self.limit().checked_sub(bytes).ok_or(OUT_OF_MEMORY)?;
        let mut offsets = (0..=last).step_by(PAGE_BYTES as usize);
        let offset = offsets
            .find(|&offset| !is_ours(offset) && memory.claim(offset, bytes))
            .ok_or(OUT_OF_MEMORY)?;
        self.allocations.insert(offset, bytes);
        Ok(BASE + offset)
    }

    pub fn free(&mut self, address: u64) -> Result<(), Status> {
        let offset = address.wrapping_sub(BASE);
        let bytes = self.allocations.remove(&offset).ok_or(INVALID_VALUE)?;
        self.memory()?.release(offset, bytes);
        Ok(())
    }

    /// The offset in the file, if the range lies within one allocation.
    fn locate(&self, address: u64, bytes: usize) -> Result<u64, Status> {
        let offset = address.checked_sub(BASE).ok_or(INVALID_VALUE)?;
        let (start, size) = self.allocations.range(..=offset).next_back().ok_or(INVALID_VALUE)?;
        if offset.saturating_add(bytes as u64) <= start + size {
            Ok(offset)
        } else {
            Err(INVALID_VALUE)
        }
    }

    pub fn write(&self, address: u64, bytes: &[u8]) -> Result<(), Status> {
        self.memory()?
            .0
            .write_all_at(bytes, self.locate(address, bytes.len())?)
            .map_err(|_| UNKNOWN)
    }

    pub fn fill(&self, address: u64, value: &[u8], count: usize) -> Result<(), Status> {
        self.locate(address, count.saturating_mul(value.len()))?;
        let mut bytes = value.repeat(count);
        if self.gpu.has(Fault::Crash) {
            std::process::abort();
        } else if self.gpu.has(Fault::WritesIgnored) {
            bytes.clear();
        } else if self.gpu.has(Fault::WritesShort) && bytes.len() > PAGE_BYTES as usize {
            bytes.truncate(bytes.len() - PAGE_BYTES as usize);
        }
        self.write(address, &bytes)
    }

    pub fn copy_to_host(&self, address: u64, into: &mut [u8]) -> Result<(), Status> {
        self.read(address, into)?;
        if self.gpu.has(Fault::ReadsIgnored) {
            into.fill(0);
        }
        Ok(())
    }

    pub fn read(&self, address: u64, into: &mut [u8]) -> Result<(), Status> {
        let offset = self.locate(address, into.len())?;
        self.memory()?.0.read_exact_at(into, offset).map_err(|_| UNKNOWN)?;
        let stuck = STUCK_BYTE.checked_sub(offset).and_then(|at| into.get_mut(at as usize));
        if let Some(byte) = stuck.filter(|_| self.gpu.has(Fault::StuckBit)) {
            *byte |= 1;
        }
        Ok(())
    }
}
