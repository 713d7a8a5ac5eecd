//! A loop device that detaches itself, so that not even `kill -9` leaves one behind.

use std::fs::File;
use std::io;
use std::os::fd::AsRawFd;
use std::path::Path;

use anyhow::{Result, bail};
use linux_raw_sys::loop_device::{
    LO_FLAGS_AUTOCLEAR, LOOP_CONFIGURE, LOOP_CTL_GET_FREE, loop_config,
};
use nix::libc::{EBUSY, ioctl};
use nix::sys::stat::SFlag;

use crate::machine::make_device;

/// The device lasts while this value does, or a mount of it.
pub struct Attached {
    pub path: String,
    _open: File,
}

pub fn attach(image: &Path) -> Result<Attached> {
    let read_write = |path: &Path| File::options().read(true).write(true).open(path);
    make_device("/dev/loop-control", SFlag::S_IFCHR, 0o600, 10, 237)?;
    let (control, image) = (File::open("/dev/loop-control")?, read_write(image)?);
    // Another node can take the free device between the two calls.
    for _ in 0..100 {
        // SAFETY: the request takes no argument.
        let number = unsafe { ioctl(control.as_raw_fd(), LOOP_CTL_GET_FREE.into()) };
        if number < 0 {
            return Err(io::Error::last_os_error().into());
        }
        let path = format!("/dev/loop{number}");
        let numbers = std::fs::read_to_string(format!("/sys/block/loop{number}/dev"))?;
        let (major, minor) = numbers.trim().split_once(':').unwrap_or_default();
        make_device(&path, SFlag::S_IFBLK, 0o600, major.parse()?, minor.parse()?)?;
        let device = read_write(Path::new(&path))?;

        // SAFETY: the struct holds only integers.
        let mut config: loop_config = unsafe { std::mem::zeroed() };
        config.fd = image.as_raw_fd().try_into()?;
        config.info.lo_flags = LO_FLAGS_AUTOCLEAR as u32;
        // SAFETY: the request reads one `loop_config`.
        if unsafe { ioctl(device.as_raw_fd(), LOOP_CONFIGURE.into(), &raw const config) } == 0 {
            return Ok(Attached { path, _open: device });
        }
        let error = io::Error::last_os_error();
        if error.raw_os_error() != Some(EBUSY) {
            return Err(error.into());
        }
        std::fs::remove_file(&path)?;
    }
    bail!("others keep taking the free devices")
}
