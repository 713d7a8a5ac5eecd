//! Safe wrappers of Linux calls. They know nothing of Slurm or the policy.

#![deny(unsafe_code)]

pub mod account;
pub mod bpf;
pub mod child;
pub mod dir_check;
pub mod disks;
#[allow(unsafe_code)]
pub mod file_handle;
#[allow(unsafe_code)]
pub mod forked;
pub mod fs;
#[allow(unsafe_code)]
pub mod fscrypt;
pub mod invoker;
#[allow(unsafe_code)]
pub mod keyrings;
#[allow(unsafe_code)]
pub mod landlock;
#[allow(unsafe_code)]
pub mod lease;
pub mod listeners;
#[allow(unsafe_code)]
pub mod loop_device;
#[allow(unsafe_code)]
pub mod mount;
pub mod mount_table;
#[allow(unsafe_code)]
pub mod namespace;
pub mod process;
pub mod sockets;
pub mod terminal;
pub mod thread;
pub mod tool;
pub mod trusted;
pub mod users;

use std::io;
use std::path::Path;
use std::sync::OnceLock;

use nix::time::{ClockId, clock_gettime};
use rustix::rand::{GetRandomFlags, getrandom};
use sguard_types::{Moment, Uptime};

/// This host's name up to the first dot, as it stands in audit records.
pub fn host_name() -> io::Result<String> {
    let system = rustix::system::uname();
    Ok(system.nodename().to_string_lossy().split('.').next().unwrap_or_default().to_owned())
}

/// Bytes that are fit for a key.
pub fn random<const N: usize>() -> io::Result<[u8; N]> {
    let mut bytes = [0; N];
    fill_random(&mut bytes).map(|()| bytes)
}

/// The kernel fills up to 256 bytes in one call.
fn fill_random(bytes: &mut [u8]) -> io::Result<()> {
    match rustix::io::retry_on_intr(|| getrandom(&mut *bytes, GetRandomFlags::empty()))? {
        filled if filled == bytes.len() => Ok(()),
        _ => Err(io::ErrorKind::UnexpectedEof.into()),
    }
}

/// Milliseconds since the boot.
pub fn uptime() -> u64 {
    // Not by rustix, whose own search for the vDSO crashes under valgrind.
    let time = clock_gettime(ClockId::CLOCK_MONOTONIC).map(std::time::Duration::from);
    time.map_or(0, |time| time.as_millis() as u64)
}

/// This instant, by the clock that can be set and by the one that cannot.
pub fn now() -> Moment {
    static BOOT: OnceLock<u64> = OnceLock::new();
    let boot = BOOT.get().copied().or_else(|| {
        let digits = boot_id().ok()?.replace('-', "");
        // Twelve digits fit in a JSON number for any reader.
        let boot = u64::from_str_radix(digits.get(..12)?, 16).ok()?;
        Some(*BOOT.get_or_init(|| boot))
    });
    let uptime = boot.map(|boot| Uptime { boot, milliseconds: uptime() });
    Moment { time: jiff::Timestamp::now(), uptime }
}

/// The kernel's random id for this boot.
pub fn boot_id() -> io::Result<String> {
    let file = Path::new("/proc/sys/kernel/random/boot_id");
    Ok(std::fs::read_to_string(file).map_err(fs::failed("read", file))?.trim().to_owned())
}
