//! A simulated GPU's signals. Numbers and layouts are nvml.h's.

use std::ffi::{c_int, c_uint};

use sguard_sim_gpu::{Fault, Faults};

use crate::{Handle, NOT_SUPPORTED, Out, SUCCESS, Status, UNKNOWN, faults, give};

const NVLINKS: c_uint = 4;
const UNCORRECTED: c_uint = 1;
const VOLATILE: c_uint = 0;

/// `with` while the GPU has the fault, else `without`.
fn by<T>(device: Handle, fault: Fault, with: T, without: T) -> Result<T, Status> {
    faults(device).map(|faults| if faults.has(fault) { with } else { without })
}

#[repr(C)]
#[derive(Default)]
struct PciInfo {
    legacy_text: [u8; 16],
    domain: c_uint,
    bus: c_uint,
    device: c_uint,
    ids: [c_uint; 2],
    text: [u8; 32],
}

#[unsafe(no_mangle)]
extern "C" fn nvmlDeviceGetPciInfo_v3(device: Handle, info: Out<PciInfo>) -> Status {
    give(
        info,
        faults(device).map(|_| PciInfo { bus: 0x3a + device as c_uint, ..PciInfo::default() }),
    )
}

#[unsafe(no_mangle)]
extern "C" fn nvmlDeviceGetUtilizationRates(device: Handle, rates: Out<[c_uint; 2]>) -> Status {
    give(rates, by(device, Fault::Busy, [90, 40], [0, 0]))
}

#[unsafe(no_mangle)]
extern "C" fn nvmlDeviceGetPowerUsage(device: Handle, milliwatts: Out<c_uint>) -> Status {
    give(milliwatts, by(device, Fault::Busy, 300_000, 60_000))
}

#[unsafe(no_mangle)]
extern "C" fn nvmlDeviceGetClockInfo(device: Handle, _: c_uint, megahertz: Out<c_uint>) -> Status {
    give(megahertz, by(device, Fault::Busy, 1410, 210))
}

#[unsafe(no_mangle)]
extern "C" fn nvmlDeviceGetTemperature(device: Handle, _: c_uint, celsius: Out<c_uint>) -> Status {
    give(
        celsius,
        by(device, Fault::Unreadable, Err(UNKNOWN), by(device, Fault::Hot, 97, 41)).flatten(),
    )
}

#[unsafe(no_mangle)]
extern "C" fn nvmlDeviceGetTemperatureThreshold(
    _: Handle,
    kind: c_uint,
    celsius: Out<c_uint>,
) -> Status {
    // Shutdown, slowdown, and the most for the memory.
    give(celsius, [100, 89, 95].get(kind as usize).copied().ok_or(NOT_SUPPORTED))
}

#[repr(C)]
struct Margin {
    version: c_uint,
    degrees: c_int,
}

/// With the field that says how far below 0 it may go, it gives the same limit as the threshold.
#[unsafe(no_mangle)]
extern "C" fn nvmlDeviceGetMarginTemperature(device: Handle, margin: Out<Margin>) -> Status {
    give(margin, by(device, Fault::Hot, -10, 46).map(|degrees| Margin { version: 0, degrees }))
}

/// A healthy GPU is at its power cap, or idle.
#[unsafe(no_mangle)]
extern "C" fn nvmlDeviceGetCurrentClocksThrottleReasons(device: Handle, bits: Out<u64>) -> Status {
    let of = |it: Faults| {
        0x48 * u64::from(it.has(Fault::Slowdown)) + 0x20 * u64::from(it.has(Fault::Throttled))
    };
    give(bits, faults(device).map(|faults| of(faults) | 0x5))
}

fn dram_errors(faults: Faults) -> u64 {
    (faults.has(Fault::DramRemapped) || faults.has(Fault::RemapPending)).into()
}

/// A healthy GPU has corrected errors, and uncorrected ones from before its last reset.
#[unsafe(no_mangle)]
extern "C" fn nvmlDeviceGetTotalEccErrors(
    device: Handle,
    kind: c_uint,
    counter: c_uint,
    count: Out<u64>,
) -> Status {
    let errors = |faults: Faults| match (kind, counter) {
        (UNCORRECTED, VOLATILE) => 2 * u64::from(faults.has(Fault::Ecc)) + dram_errors(faults),
        _ => 5,
    };
    give(count, faults(device).map(errors))
}

#[unsafe(no_mangle)]
extern "C" fn nvmlDeviceGetMemoryErrorCounter(
    device: Handle,
    kind: c_uint,
    counter: c_uint,
    place: c_uint,
    count: Out<u64>,
) -> Status {
    const DRAM: c_uint = 2;
    let is_known = (kind, counter, place) == (UNCORRECTED, VOLATILE, DRAM);
    give(count, if is_known { faults(device).map(dram_errors) } else { Err(NOT_SUPPORTED) })
}

#[repr(C)]
#[derive(Default)]
struct SramStatus {
    version: c_uint,
    counts: [u64; 11],
    is_threshold_exceeded: c_uint,
}

#[unsafe(no_mangle)]
extern "C" fn nvmlDeviceGetSramEccErrorStatus(device: Handle, status: Out<SramStatus>) -> Status {
    let with =
        |is_threshold_exceeded| SramStatus { is_threshold_exceeded, ..SramStatus::default() };
    give(status, by(device, Fault::Sram, 1, 0).map(with))
}

#[unsafe(no_mangle)]
extern "C" fn nvmlDeviceGetNvLinkState(
    device: Handle,
    link: c_uint,
    is_active: Out<c_uint>,
) -> Status {
    give(is_active, by(device, Fault::NvlinkDown, (link > 0).into(), 1))
}

#[repr(C)]
#[derive(Default)]
struct FabricInfo {
    cluster: [u8; 16],
    status: Status,
    clique: c_uint,
    state: u8,
}

#[unsafe(no_mangle)]
extern "C" fn nvmlDeviceGetGpuFabricInfo(device: Handle, info: Out<FabricInfo>) -> Status {
    // In progress, and complete.
    give(
        info,
        by(device, Fault::Fabric, 2, 3).map(|state| FabricInfo { state, ..FabricInfo::default() }),
    )
}

#[unsafe(no_mangle)]
extern "C" fn nvmlDeviceGetCurrPcieLinkWidth(device: Handle, lanes: Out<c_uint>) -> Status {
    give(lanes, by(device, Fault::PcieNarrow, 8, 16))
}

#[unsafe(no_mangle)]
extern "C" fn nvmlDeviceGetMaxPcieLinkWidth(_: Handle, lanes: Out<c_uint>) -> Status {
    give(lanes, Ok(16))
}

#[repr(C)]
struct Field {
    id: c_uint,
    scope: c_uint,
    times: [i64; 2],
    kind: c_uint,
    status: Status,
    value: u64,
}

/// The type and the value. Like a GPU from Ampere on, it has no retired pages.
fn field(id: c_uint, faults: Faults) -> Option<(c_uint, u64)> {
    const UNSIGNED_INT: c_uint = 1;
    const SIGNED_INT: c_uint = 5;
    let has = |fault| u64::from(faults.has(fault));
    let value = match id {
        194 => return Some((SIGNED_INT, (-2_i32 as u32).into())),
        82 => 50 + 51 * has(Fault::MemoryHot),
        91 => NVLINKS.into(),
        143 => dram_errors(faults),
        144 => has(Fault::RemapPending),
        145 => has(Fault::RemapFailed),
        230 => 2 * has(Fault::NeedsReboot),
        38 | 45 | 52 | 59 | 75 | 94 | 142 => 0,
        _ => return None,
    };
    Some((UNSIGNED_INT, value))
}

#[unsafe(no_mangle)]
unsafe extern "C" fn nvmlDeviceGetFieldValues(
    device: Handle,
    count: c_int,
    fields: *mut Field,
) -> Status {
    // SAFETY: nvml.h asks for an array of that length.
    let fields = unsafe { std::slice::from_raw_parts_mut(fields, count as usize) };
    let fill = |faults| {
        for asked in fields {
            let answer = field(asked.id, faults);
            asked.status = answer.map_or(NOT_SUPPORTED, |_| SUCCESS);
            (asked.kind, asked.value) = answer.unwrap_or_default();
        }
    };
    faults(device).map(fill).err().unwrap_or(SUCCESS)
}
