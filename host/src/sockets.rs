//! The sockets that other code in this process has opened, such as slurmstepd's or sshd's.

use std::net::IpAddr;
use std::os::fd::{AsRawFd, OwnedFd, RawFd};
use std::{fs, io};

use nix::sys::socket::{SockaddrStorage, getpeername};
use rustix::process::{PidfdFlags, PidfdGetfdFlags, getpid, pidfd_getfd, pidfd_open};

/// A copy of each that is connected over IP, in the order of their descriptors.
pub fn own() -> io::Result<impl Iterator<Item = OwnedFd>> {
    let numbers = fs::read_dir("/proc/self/fd")?.flatten();
    let numbers = numbers.filter_map(|entry| entry.file_name().to_str()?.parse::<RawFd>().ok());
    let (numbers, process) = (Vec::from_iter(numbers), pidfd_open(getpid(), PidfdFlags::empty())?);
    // The owner may close its own at any moment, and a copy stays what it was.
    let copy = move |number| pidfd_getfd(&process, number, PidfdGetfdFlags::empty()).ok();
    Ok(numbers.into_iter().filter_map(copy).filter(|socket| peer(socket).is_some()))
}

pub fn peer(socket: &OwnedFd) -> Option<IpAddr> {
    ip_of(&getpeername(socket.as_raw_fd()).ok()?)
}

pub(crate) fn ip_of(address: &SockaddrStorage) -> Option<IpAddr> {
    let ipv4 = address.as_sockaddr_in().map(|it| it.ip().into());
    ipv4.or_else(|| address.as_sockaddr_in6().map(|it| it.ip().into()))
}

/// Ends a connection at once, for both sides, and throws away what has not been sent.
pub fn reset(socket: &OwnedFd) -> io::Result<()> {
    Ok(rustix::net::connect_unspec(socket)?)
}
