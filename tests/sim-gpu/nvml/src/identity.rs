//! What a simulated GPU is, and how it is set.

use std::ffi::c_uint;

use sguard_sim_gpu::{Fault, Gpu};

use crate::{Handle, Out, Status, give, give_text, reach};

fn first_has(fault: Fault) -> bool {
    Gpu::all().next().is_some_and(|gpu| gpu.has(fault))
}

#[unsafe(no_mangle)]
unsafe extern "C" fn nvmlSystemGetDriverVersion(buffer: *mut u8, size: c_uint) -> Status {
    let version = if first_has(Fault::OtherDriver) { "575.1.01" } else { "570.1.01" };
    // SAFETY: nvml.h asks for a buffer of that size.
    unsafe { give_text(buffer, size, Ok(version.into())) }
}

/// The environment, the feature, and the mode for development.
#[unsafe(no_mangle)]
extern "C" fn nvmlSystemGetConfComputeState(state: Out<[c_uint; 3]>) -> Status {
    let is_on = c_uint::from(first_has(Fault::Confidential));
    give(state, Ok([2 * is_on, is_on, first_has(Fault::DevTools).into()]))
}

#[unsafe(no_mangle)]
unsafe extern "C" fn nvmlDeviceGetVbiosVersion(
    device: Handle,
    buffer: *mut u8,
    size: c_uint,
) -> Status {
    let version =
        |gpu: Gpu| if gpu.has(Fault::OtherVbios) { "96.00.AB.00.02" } else { "96.00.AB.00.01" };
    // SAFETY: nvml.h asks for a buffer of that size.
    unsafe { give_text(buffer, size, reach(device).map(|gpu| version(gpu).into())) }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn nvmlDeviceGetSerial(device: Handle, buffer: *mut u8, size: c_uint) -> Status {
    let serial = |gpu: Gpu| format!("1{}", gpu.uuid().rsplit('-').next().unwrap_or_default());
    // SAFETY: nvml.h asks for a buffer of that size.
    unsafe { give_text(buffer, size, reach(device).map(serial)) }
}

#[unsafe(no_mangle)]
extern "C" fn nvmlDeviceGetEccMode(
    device: Handle,
    current: Out<c_uint>,
    pending: Out<c_uint>,
) -> Status {
    let mode = reach(device).map(|gpu| (!gpu.has(Fault::EccOff)).into());
    give(current, mode).max(give(pending, mode))
}
