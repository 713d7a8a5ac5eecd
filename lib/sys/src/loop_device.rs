//! A loop device that detaches itself, so that not even `kill -9` leaves one behind.

use std::fs::File;
use std::io;
use std::os::fd::AsRawFd;
use std::path::{Path, PathBuf};

use linux_raw_sys::loop_device::{
    LO_FLAGS_AUTOCLEAR, LO_FLAGS_DIRECT_IO, LOOP_CONFIGURE, LOOP_CTL_GET_FREE, loop_config,
};
use rustix::io::Errno;
use rustix::ioctl::{Opcode, Setter, ioctl};

use crate::fs::failed;

/// The device lasts while it is open or mounted.
pub struct Attached {
    pub path: PathBuf,
    pub open: File,
}

pub fn attach(image: &Path) -> io::Result<Attached> {
    let open = |path: &Path| {
        File::options().read(true).write(true).open(path).map_err(failed("open", path))
    };
    let (control, backing) = (open(Path::new("/dev/loop-control"))?, open(image)?);
    // SAFETY: the struct holds only integers.
    let mut config: loop_config = unsafe { std::mem::zeroed() };
    (config.fd, config.block_size) = (backing.as_raw_fd().cast_unsigned(), 4096);
    // Direct I/O avoids caching everything twice. On a file system without it, the flag is ignored.
    config.info.lo_flags = LO_FLAGS_AUTOCLEAR as u32 | LO_FLAGS_DIRECT_IO as u32;
    // Another process can take the free device between the two calls.
    for _ in 0..100 {
        // SAFETY: the request takes no argument. rustix's `NoArg` would drop its result.
        let number = unsafe { libc::ioctl(control.as_raw_fd(), LOOP_CTL_GET_FREE.into()) };
        let path = PathBuf::from(format!("/dev/loop{}", nix::Error::result(number)?));
        let device = open(&path)?;
        // SAFETY: the request reads one `loop_config`.
        match unsafe { ioctl(&device, Setter::<{ LOOP_CONFIGURE as Opcode }, _>::new(config)) } {
            Ok(()) => return Ok(Attached { path, open: device }),
            Err(Errno::BUSY) => {}
            Err(error) => return Err(failed("attach", image)(error)),
        }
    }
    Err(io::Error::new(io::ErrorKind::ResourceBusy, "others keep taking the free loop devices"))
}
