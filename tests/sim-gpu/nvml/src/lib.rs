//! A simulated `libnvidia-ml.so.1`: the calls of nvml.h that sguard makes.
//!
//! Output pointers are typed as references, so a caller's NULL is an error and not a crash.

#![allow(non_snake_case)]

mod events;
mod identity;
mod sensors;

use std::ffi::{CStr, c_char, c_uint};
use std::mem::MaybeUninit;
use std::sync::atomic::{AtomicU64, Ordering};

use sguard_sim_gpu::{Fault, Faults, Gpu, MEMORY_BYTES, NAME, RESERVED_BYTES};

type Status = c_uint;
const SUCCESS: Status = 0;
const INVALID_ARGUMENT: Status = 2;
const NOT_SUPPORTED: Status = 3;
const NOT_FOUND: Status = 6;
const INSUFFICIENT_SIZE: Status = 7;
const DRIVER_NOT_LOADED: Status = 9;
const GPU_IS_LOST: Status = 15;
const VERSION_MISMATCH: Status = 18;
const UNKNOWN: Status = 999;

/// The GPU's index plus one, where nvml.h has an opaque pointer.
type Handle = usize;
type Out<'a, T> = Option<&'a mut MaybeUninit<T>>;

static SEEN: [AtomicU64; 18] = [const { AtomicU64::new(0) }; 18];

fn reach(handle: Handle) -> Result<Gpu, Status> {
    let gpu = Gpu::new(handle.wrapping_sub(1) as u32).ok_or(INVALID_ARGUMENT)?;
    gpu.respond();
    let faults = gpu.faults();
    SEEN.get(handle).ok_or(INVALID_ARGUMENT)?.store(faults.0, Ordering::Relaxed);
    if faults.has(Fault::Lost) { Err(GPU_IS_LOST) } else { Ok(gpu) }
}

/// As they were when the GPU was last reached, so that the many readings of one poll cost little.
fn faults(handle: Handle) -> Result<Faults, Status> {
    Ok(Faults(SEEN.get(handle).ok_or(INVALID_ARGUMENT)?.load(Ordering::Relaxed)))
}

/// Those after a missing one move up.
fn listed() -> impl Iterator<Item = Gpu> {
    Gpu::all().filter(|gpu| !gpu.has(Fault::Missing))
}

fn handle_of(gpu: Gpu) -> Result<Handle, Status> {
    reach(gpu.index() as Handle + 1).map(|_| gpu.index() as Handle + 1)
}

fn give<T>(out: Out<T>, value: Result<T, Status>) -> Status {
    match (out, value) {
        (None, _) => INVALID_ARGUMENT,
        (_, Err(status)) => status,
        (Some(out), Ok(value)) => {
            out.write(value);
            SUCCESS
        }
    }
}

/// # Safety
/// `buffer` has room for `size` bytes.
unsafe fn give_text(buffer: *mut u8, size: c_uint, text: Result<String, Status>) -> Status {
    match text.map(|text| text + "\0") {
        Err(status) => status,
        Ok(text) if text.len() > size as usize => INSUFFICIENT_SIZE,
        Ok(text) => {
            // SAFETY: the text fits, as just checked.
            unsafe { buffer.copy_from(text.as_ptr(), text.len()) };
            SUCCESS
        }
    }
}

#[unsafe(no_mangle)]
extern "C" fn nvmlInit_v2() -> Status {
    match Gpu::all().next().map(Gpu::faults) {
        Some(faults) if faults.has(Fault::Mismatch) => VERSION_MISMATCH,
        Some(faults) if !faults.has(Fault::NoDriver) => SUCCESS,
        _ => DRIVER_NOT_LOADED,
    }
}

#[unsafe(no_mangle)]
extern "C" fn nvmlShutdown() -> Status {
    SUCCESS
}

#[unsafe(no_mangle)]
extern "C" fn nvmlDeviceGetCount_v2(count: Out<c_uint>) -> Status {
    give(count, Ok(listed().count() as c_uint))
}

#[unsafe(no_mangle)]
extern "C" fn nvmlDeviceGetHandleByIndex_v2(index: c_uint, handle: Out<Handle>) -> Status {
    give(handle, listed().nth(index as usize).ok_or(INVALID_ARGUMENT).and_then(handle_of))
}

#[unsafe(no_mangle)]
unsafe extern "C" fn nvmlDeviceGetHandleByUUID(uuid: *const c_char, handle: Out<Handle>) -> Status {
    // SAFETY: nvml.h asks for a C string.
    let uuid = unsafe { CStr::from_ptr(uuid) }.to_string_lossy();
    let found = Gpu::all().chain(Gpu::all_parts()).find(|gpu| gpu.uuid() == uuid);
    give(handle, found.ok_or(NOT_FOUND).and_then(handle_of))
}

#[unsafe(no_mangle)]
unsafe extern "C" fn nvmlDeviceGetUUID(device: Handle, buffer: *mut u8, size: c_uint) -> Status {
    // SAFETY: nvml.h asks for a buffer of that size.
    unsafe { give_text(buffer, size, reach(device).map(Gpu::uuid)) }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn nvmlDeviceGetName(device: Handle, buffer: *mut u8, size: c_uint) -> Status {
    // SAFETY: nvml.h asks for a buffer of that size.
    unsafe { give_text(buffer, size, faults(device).map(|_| NAME.into())) }
}

#[unsafe(no_mangle)]
extern "C" fn nvmlDeviceGetMinorNumber(device: Handle, minor: Out<c_uint>) -> Status {
    give(minor, faults(device).map(|_| device as c_uint - 1))
}

#[unsafe(no_mangle)]
extern "C" fn nvmlDeviceGetMigMode(
    device: Handle,
    current: Out<c_uint>,
    pending: Out<c_uint>,
) -> Status {
    let mode =
        reach(device).and_then(|gpu| gpu.instances().first().map(|_| 1).ok_or(NOT_SUPPORTED));
    give(current, mode).max(give(pending, mode))
}

#[unsafe(no_mangle)]
extern "C" fn nvmlDeviceGetMaxMigDeviceCount(device: Handle, count: Out<c_uint>) -> Status {
    give(count, reach(device).map(|_| 7))
}

#[unsafe(no_mangle)]
extern "C" fn nvmlDeviceGetMigDeviceHandleByIndex(
    device: Handle,
    index: c_uint,
    handle: Out<Handle>,
) -> Status {
    let nth = |gpu: Gpu| gpu.instances().get(index as usize).copied().ok_or(NOT_FOUND);
    give(handle, reach(device).and_then(nth).map(|part| part.index() as Handle + 1))
}

#[unsafe(no_mangle)]
extern "C" fn nvmlDeviceGetGpuInstanceId(device: Handle, id: Out<c_uint>) -> Status {
    give(id, reach(device).and_then(|part| Ok(part.mig().ok_or(NOT_SUPPORTED)?[1])))
}

#[unsafe(no_mangle)]
extern "C" fn nvmlDeviceGetComputeInstanceId(device: Handle, id: Out<c_uint>) -> Status {
    give(id, reach(device).and_then(|part| Ok(part.mig().ok_or(NOT_SUPPORTED)?[2])))
}

#[repr(C)]
struct MemoryInfo {
    version: c_uint,
    total: u64,
    reserved: u64,
    free: u64,
    used: u64,
}

#[unsafe(no_mangle)]
extern "C" fn nvmlDeviceGetMemoryInfo_v2(device: Handle, info: Out<MemoryInfo>) -> Status {
    let used = reach(device).and_then(|gpu| gpu.used_bytes().map_err(|_| UNKNOWN));
    let describe = |used| MemoryInfo {
        version: size_of::<MemoryInfo>() as c_uint | 2 << 24,
        total: MEMORY_BYTES + RESERVED_BYTES,
        reserved: RESERVED_BYTES,
        free: MEMORY_BYTES - used,
        used,
    };
    give(info, used.map(describe))
}

#[repr(C)]
struct ProcessInfo {
    pid: c_uint,
    used_bytes: u64,
    gpu_instance: c_uint,
    compute_instance: c_uint,
}

#[unsafe(no_mangle)]
unsafe extern "C" fn nvmlDeviceGetComputeRunningProcesses_v3(
    device: Handle,
    count: Option<&mut c_uint>,
    list: *mut ProcessInfo,
) -> Status {
    let (pids, count) = match (reach(device), count) {
        (Ok(gpu), Some(count)) => (gpu.processes(), count),
        (result, _) => return result.err().unwrap_or(INVALID_ARGUMENT),
    };
    if std::mem::replace(count, pids.len() as c_uint) < pids.len() as c_uint {
        return INSUFFICIENT_SIZE;
    }
    for (at, pid) in pids.into_iter().enumerate() {
        let info =
            ProcessInfo { pid, used_bytes: u64::MAX, gpu_instance: !0, compute_instance: !0 };
        // SAFETY: nvml.h asks for a list with room for `count` entries, which suffices here.
        unsafe { list.add(at).write(info) };
    }
    SUCCESS
}
