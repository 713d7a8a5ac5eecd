//! Sockets that sguard did not open: slurmstepd's or sshd's in this process.

use std::net::{IpAddr, SocketAddr};
use std::os::fd::{OwnedFd, RawFd};
use std::{fs, io};

use nix::ifaddrs::getifaddrs;
use rustix::net::getpeername;
use rustix::process::{PidfdFlags, PidfdGetfdFlags, getpid, pidfd_getfd, pidfd_open};

/// A duplicate of each connected IP socket of this process, in the order of their descriptors.
pub fn own() -> io::Result<impl Iterator<Item = OwnedFd>> {
    let numbers = fs::read_dir("/proc/self/fd")?.flatten();
    let numbers = numbers.filter_map(|entry| entry.file_name().to_str()?.parse::<RawFd>().ok());
    let (numbers, process) = (Vec::from_iter(numbers), pidfd_open(getpid(), PidfdFlags::empty())?);
    // The socket's owner may close its descriptor at any moment, but a duplicate stays valid.
    let copy = move |number| pidfd_getfd(&process, number, PidfdGetfdFlags::empty()).ok();
    Ok(numbers.into_iter().filter_map(copy).filter(|socket| peer(socket).is_some()))
}

pub fn peer(socket: &OwnedFd) -> Option<IpAddr> {
    Some(SocketAddr::try_from(getpeername(socket).ok()??).ok()?.ip())
}

/// Each address of this host, with the name of its interface.
pub fn own_addresses() -> io::Result<impl Iterator<Item = (String, IpAddr)>> {
    Ok(getifaddrs()?.filter_map(|interface| {
        let address = interface.address?;
        let ipv4 = address.as_sockaddr_in().map(|it| it.ip().into());
        let ipv6 = address.as_sockaddr_in6().map(|it| it.ip().into());
        Some((interface.interface_name, ipv4.or(ipv6)?))
    }))
}

/// Ends a connection at once, for both sides, and throws away what has not been sent.
pub fn reset(socket: &OwnedFd) -> io::Result<()> {
    Ok(rustix::net::connect_unspec(socket)?)
}
