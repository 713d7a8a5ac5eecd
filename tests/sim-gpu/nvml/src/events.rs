//! A simulated GPU's Xid events. A process has one set, and a wait has no time limit.

use std::ffi::c_uint;
use std::fs::File;
use std::io::{BufRead, BufReader};
use std::sync::Mutex;

use sguard_sim_gpu::Gpu;

use crate::{Handle, Out, SUCCESS, Status, UNKNOWN, give};

const CRITICAL_XID: u64 = 0x8;

static EVENTS: Mutex<Option<BufReader<File>>> = Mutex::new(None);

#[unsafe(no_mangle)]
extern "C" fn nvmlEventSetCreate(set: Out<usize>) -> Status {
    let open = || {
        EVENTS.lock().ok()?.replace(BufReader::new(Gpu::events().ok()?)).map_or(Some(1), |_| None)
    };
    give(set, open().ok_or(UNKNOWN))
}

#[unsafe(no_mangle)]
extern "C" fn nvmlEventSetFree(_: usize) -> Status {
    SUCCESS
}

#[unsafe(no_mangle)]
extern "C" fn nvmlDeviceGetSupportedEventTypes(_: Handle, types: Out<u64>) -> Status {
    give(types, Ok(CRITICAL_XID))
}

#[unsafe(no_mangle)]
extern "C" fn nvmlDeviceRegisterEvents(_: Handle, _types: u64, _set: usize) -> Status {
    SUCCESS
}

#[repr(C)]
struct Event {
    device: Handle,
    kind: u64,
    xid: u64,
    instance: [c_uint; 2],
}

#[unsafe(no_mangle)]
extern "C" fn nvmlEventSetWait_v2(_: usize, event: Out<Event>, _milliseconds: c_uint) -> Status {
    let next = || {
        let line = EVENTS.lock().ok()?.as_mut()?.lines().next()?.ok()?;
        let (index, xid) = line.split_once(' ')?;
        let device = index.parse::<Handle>().ok()? + 1;
        Some(Event { device, kind: CRITICAL_XID, xid: xid.parse().ok()?, instance: [!0; 2] })
    };
    give(event, next().ok_or(UNKNOWN))
}
