//! A simulated `libcuda.so.1`: the calls of cuda.h that deal with devices, memory and kernels.

#![allow(non_snake_case)]

mod driver;
mod kernels;

use std::ffi::{CStr, c_char, c_int, c_uint};
use std::mem::MaybeUninit;
use std::slice;

use sguard_sim_gpu::{Fault, MEMORY_BYTES, MULTIPROCESSORS, RESERVED_BYTES, SHARED_BYTES};

use crate::driver::{CURRENT, Device, INVALID_VALUE, Status, with_current, with_device};
use crate::kernels::Launch;

/// The device's ordinal plus one, where cuda.h has an opaque pointer.
type Context = usize;
/// A position in `kernels::ALL`, likewise.
type Function = usize;
type Out<'a, T> = Option<&'a mut MaybeUninit<T>>;

const TOTAL_BYTES: u64 = MEMORY_BYTES + RESERVED_BYTES;

fn status(result: Result<(), Status>) -> Status {
    result.err().unwrap_or(0)
}

fn give<T>(out: Out<T>, value: Result<T, Status>) -> Status {
    status(value.and_then(|value| out.map(|out| _ = out.write(value)).ok_or(INVALID_VALUE)))
}

#[unsafe(no_mangle)]
extern "C" fn cuInit(_flags: c_uint) -> Status {
    status(driver::init())
}

#[unsafe(no_mangle)]
extern "C" fn cuDeviceGetCount(count: Out<c_int>) -> Status {
    give(count, driver::count())
}

#[unsafe(no_mangle)]
extern "C" fn cuDeviceGet(device: Out<c_int>, ordinal: c_int) -> Status {
    give(device, with_device(ordinal, |_| Ok(ordinal)))
}

#[unsafe(no_mangle)]
extern "C" fn cuDeviceGetUuid_v2(uuid: Out<[u8; 16]>, device: c_int) -> Status {
    let bytes = |device: &mut Device| {
        let digits = device.gpu.uuid()[4..].replace('-', "");
        hex::FromHex::from_hex(digits).map_err(|_| INVALID_VALUE)
    };
    give(uuid, with_device(device, bytes))
}

#[unsafe(no_mangle)]
extern "C" fn cuDeviceTotalMem_v2(bytes: Out<u64>, device: c_int) -> Status {
    give(bytes, with_device(device, |_| Ok(TOTAL_BYTES)))
}

#[unsafe(no_mangle)]
extern "C" fn cuDevicePrimaryCtxRetain(context: Out<Context>, device: c_int) -> Status {
    give(context, with_device(device, Device::retain).map(|()| device as Context + 1))
}

#[unsafe(no_mangle)]
extern "C" fn cuDevicePrimaryCtxRelease_v2(device: c_int) -> Status {
    status(with_device(device, Device::release))
}

#[unsafe(no_mangle)]
extern "C" fn cuCtxSetCurrent(context: Context) -> Status {
    CURRENT.set(context.checked_sub(1).map(|ordinal| ordinal as c_int));
    0
}

#[unsafe(no_mangle)]
extern "C" fn cuCtxCreate_v2(context: Out<Context>, _flags: c_uint, device: c_int) -> Status {
    CURRENT.set(Some(device));
    cuDevicePrimaryCtxRetain(context, device)
}

#[unsafe(no_mangle)]
extern "C" fn cuCtxDestroy_v2(context: Context) -> Status {
    cuDevicePrimaryCtxRelease_v2(context.wrapping_sub(1) as c_int)
}

#[unsafe(no_mangle)]
extern "C" fn cuCtxSynchronize() -> Status {
    status(with_current(|_| Ok(())))
}

#[unsafe(no_mangle)]
extern "C" fn cuMemGetInfo_v2(free: Out<u64>, total: Out<u64>) -> Status {
    give(total, Ok(TOTAL_BYTES)).max(give(free, with_current(|device| device.free_bytes())))
}

#[unsafe(no_mangle)]
extern "C" fn cuMemAlloc_v2(address: Out<u64>, bytes: u64) -> Status {
    give(address, with_current(|device| device.allocate(bytes)))
}

#[unsafe(no_mangle)]
extern "C" fn cuMemFree_v2(address: u64) -> Status {
    status(with_current(|device| device.free(address)))
}

#[unsafe(no_mangle)]
extern "C" fn cuMemsetD8_v2(address: u64, value: u8, count: usize) -> Status {
    status(with_current(|device| device.fill(address, &[value], count)))
}

#[unsafe(no_mangle)]
extern "C" fn cuMemsetD32_v2(address: u64, value: u32, count: usize) -> Status {
    status(with_current(|device| device.fill(address, &value.to_ne_bytes(), count)))
}

#[unsafe(no_mangle)]
unsafe extern "C" fn cuMemcpyHtoD_v2(address: u64, host: *const u8, bytes: usize) -> Status {
    // SAFETY: cuda.h asks for that many readable bytes.
    let source = unsafe { slice::from_raw_parts(host, bytes) };
    status(with_current(|device| device.write(address, source)))
}

#[unsafe(no_mangle)]
unsafe extern "C" fn cuMemcpyDtoH_v2(host: *mut u8, address: u64, bytes: usize) -> Status {
    // SAFETY: cuda.h asks for that many writable bytes, and they are only written.
    let target = unsafe { slice::from_raw_parts_mut(host, bytes) };
    status(with_current(|device| device.copy_to_host(address, target)))
}

#[unsafe(no_mangle)]
extern "C" fn cuDeviceGetAttribute(value: Out<u32>, attribute: c_int, device: c_int) -> Status {
    let known = match attribute {
        16 => Ok(MULTIPROCESSORS),
        // The memory's clock in kHz, and its bus in bits.
        36 => Ok(1_000_000),
        37 => Ok(64),
        // A multiprocessor's shared memory, and a block's.
        81 => Ok(SHARED_BYTES + 1024),
        97 => Ok(SHARED_BYTES),
        _ => Err(INVALID_VALUE),
    };
    give(value, with_device(device, |_| known))
}

/// A module is a copy of its text.
#[unsafe(no_mangle)]
unsafe extern "C" fn cuModuleLoadData(module: Out<&String>, text: *const c_char) -> Status {
    // SAFETY: cuda.h asks for PTX as a C string.
    let text = unsafe { CStr::from_ptr(text) }.to_string_lossy().into_owned();
    give(module, with_current(|_| Ok(&*Box::leak(Box::new(text)))))
}

#[unsafe(no_mangle)]
unsafe extern "C" fn cuModuleGetFunction(
    function: Out<Function>,
    module: &String,
    name: *const c_char,
) -> Status {
    // SAFETY: cuda.h asks for a C string.
    let name = unsafe { CStr::from_ptr(name) }.to_string_lossy();
    let found = kernels::ALL.iter().position(|(known, ..)| *known == name);
    let is_in_module = module.contains(&format!(".entry {name}("));
    give(function, found.filter(|_| is_in_module).ok_or(INVALID_VALUE))
}

#[unsafe(no_mangle)]
extern "C" fn cuFuncSetAttribute(_function: Function, attribute: c_int, value: u32) -> Status {
    if attribute == 8 && value <= SHARED_BYTES { 0 } else { INVALID_VALUE }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn cuLaunchKernel(
    function: Function,
    blocks: c_uint,
    _blocks_y: c_uint,
    _blocks_z: c_uint,
    threads: c_uint,
    _threads_y: c_uint,
    _threads_z: c_uint,
    shared_bytes: c_uint,
    _stream: usize,
    arguments: *const &u64,
    _extra: usize,
) -> Status {
    let Some(&(_, count, code)) = kernels::ALL.get(function) else { return INVALID_VALUE };
    // SAFETY: cuda.h asks for a pointer to each argument, and all of ours have 64 bits.
    let arguments = unsafe { slice::from_raw_parts(arguments, count) };
    let arguments = arguments.iter().map(|&&argument| argument).collect();
    let launch = Launch { blocks, threads, shared_bytes, arguments };
    status(with_current(|device| match device.gpu.has(Fault::KernelsIgnored) {
        true => Ok(()),
        false => code(device, &launch),
    }))
}
