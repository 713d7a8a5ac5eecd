//! Safe wrappers of Linux calls. They know nothing of Slurm or the policy.

#![deny(unsafe_code)]

pub mod account;
pub mod bpf;
pub mod child;
pub mod disks;
#[allow(unsafe_code)]
pub mod file_handle;
pub mod fs;
#[allow(unsafe_code)]
pub mod fscrypt;
pub mod invoker;
#[allow(unsafe_code)]
pub mod keyrings;
#[allow(unsafe_code)]
pub mod lease;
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

use rustix::rand::{GetRandomFlags, getrandom};
use rustix::time::{ClockId, clock_gettime};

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
    let time = std::time::Duration::try_from(clock_gettime(ClockId::Monotonic));
    time.map_or(0, |time| time.as_millis() as u64)
}
