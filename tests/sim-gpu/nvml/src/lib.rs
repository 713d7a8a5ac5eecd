//! A simulated `libnvidia-ml.so.1`: the calls of nvml.h that sguard makes.
//!
//! Output pointers are typed as references, so a caller's NULL is an error and not a crash.

#![allow(non_snake_case)]

use std::ffi::{CStr, c_char, c_uint};
use std::mem::MaybeUninit;

use sguard_sim_gpu::{Fault, Gpu, MEMORY_BYTES, NAME, RESERVED_BYTES};

type Status = c_uint;
const SUCCESS: Status = 0;
const INVALID_ARGUMENT: Status = 2;
const NOT_SUPPORTED: Status = 3;
const NOT_FOUND: Status = 6;
const INSUFFICIENT_SIZE: Status = 7;
const DRIVER_NOT_LOADED: Status = 9;
const GPU_IS_LOST: Status = 15;
const UNKNOWN: Status = 999;

/// The GPU's index plus one, where nvml.h has an opaque pointer.
type Handle = usize;
type Out<'a, T> = Option<&'a mut MaybeUninit<T>>;

fn reach(handle: Handle) -> Result<Gpu, Status> {
    let gpu = Gpu::new(handle.wrapping_sub(1) as u32).ok_or(INVALID_ARGUMENT)?;
    gpu.respond();
    if gpu.has(Fault::Lost) { Err(GPU_IS_LOST) } else { Ok(gpu) }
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
    Gpu::all().next().map_or(DRIVER_NOT_LOADED, |_| SUCCESS)
}

#[unsafe(no_mangle)]
extern "C" fn nvmlShutdown() -> Status {
    SUCCESS
}

#[unsafe(no_mangle)]
extern "C" fn nvmlDeviceGetCount_v2(count: Out<c_uint>) -> Status {
    give(count, Ok(Gpu::all().count() as c_uint))
}

#[unsafe(no_mangle)]
extern "C" fn nvmlDeviceGetHandleByIndex_v2(index: c_uint, handle: Out<Handle>) -> Status {
    give(handle, reach(index as Handle + 1).map(|_| index as Handle + 1))
}

#[unsafe(no_mangle)]
unsafe extern "C" fn nvmlDeviceGetHandleByUUID(uuid: *const c_char, handle: Out<Handle>) -> Status {
    // SAFETY: nvml.h asks for a C string.
    let uuid = unsafe { CStr::from_ptr(uuid) }.to_string_lossy();
    let found = Gpu::all().chain(Gpu::all_parts()).find(|gpu| gpu.uuid() == uuid);
    found.map_or(NOT_FOUND, |gpu| nvmlDeviceGetHandleByIndex_v2(gpu.index(), handle))
}

#[unsafe(no_mangle)]
unsafe extern "C" fn nvmlDeviceGetUUID(device: Handle, buffer: *mut u8, size: c_uint) -> Status {
    // SAFETY: nvml.h asks for a buffer of that size.
    unsafe { give_text(buffer, size, reach(device).map(Gpu::uuid)) }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn nvmlDeviceGetName(device: Handle, buffer: *mut u8, size: c_uint) -> Status {
    // SAFETY: nvml.h asks for a buffer of that size.
    unsafe { give_text(buffer, size, reach(device).map(|_| NAME.into())) }
}

#[unsafe(no_mangle)]
extern "C" fn nvmlDeviceGetMinorNumber(device: Handle, minor: Out<c_uint>) -> Status {
    give(minor, reach(device).map(Gpu::index))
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

#[unsafe(no_mangle)]
extern "C" fn nvmlDeviceGetTemperature(
    device: Handle,
    _sensor: c_uint,
    celsius: Out<c_uint>,
) -> Status {
    give(celsius, reach(device).map(|gpu| if gpu.has(Fault::Hot) { 97 } else { 41 }))
}

#[unsafe(no_mangle)]
extern "C" fn nvmlDeviceGetTemperatureThreshold(
    device: Handle,
    kind: c_uint,
    celsius: Out<c_uint>,
) -> Status {
    const SHUTDOWN: c_uint = 0;
    const SLOWDOWN: c_uint = 1;
    let threshold = match kind {
        SHUTDOWN => Ok(100),
        SLOWDOWN => Ok(89),
        _ => Err(NOT_SUPPORTED),
    };
    give(celsius, reach(device).and(threshold))
}

/// A healthy GPU has corrected errors, and uncorrected ones from before its last reset.
#[unsafe(no_mangle)]
extern "C" fn nvmlDeviceGetTotalEccErrors(
    device: Handle,
    kind: c_uint,
    counter: c_uint,
    count: Out<u64>,
) -> Status {
    const UNCORRECTED: c_uint = 1;
    const VOLATILE: c_uint = 0;
    let errors = |gpu: Gpu| match (kind, counter) {
        (UNCORRECTED, VOLATILE) => 2 * u64::from(gpu.has(Fault::Ecc)),
        _ => 5,
    };
    give(count, reach(device).map(errors))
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
    let memory = reach(device).and_then(|gpu| gpu.open_memory().map_err(|_| UNKNOWN));
    let describe = |used| MemoryInfo {
        version: size_of::<MemoryInfo>() as c_uint | 2 << 24,
        total: MEMORY_BYTES + RESERVED_BYTES,
        reserved: RESERVED_BYTES,
        free: MEMORY_BYTES - used,
        used,
    };
    give(info, memory.map(|memory| describe(memory.bytes_claimed_by_others())))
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
