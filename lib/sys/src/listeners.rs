//! The TCP sockets on which this host's services listen.

use std::fs::File;
use std::io::{self, BufRead, BufReader};
use std::path::Path;

use rustix::net::{AddressFamily, RecvFlags, SendFlags, SocketFlags, SocketType, netlink};

use crate::fs::{failed, if_present};

#[derive(Debug, PartialEq, Eq)]
pub struct Listener {
    pub port: u16,
    pub uid: u32,
}

pub fn all() -> io::Result<Vec<Listener>> {
    // A hardened site may not let the kernel load `tcp_diag`.
    from_sock_diag().or_else(|_| from_proc())
}

/// This takes several milliseconds, as the kernel also walks its whole table of connections.
fn from_proc() -> io::Result<Vec<Listener>> {
    let parse = |line: String| match Vec::from_iter(line.split_whitespace())[..] {
        [_, local, _, "0A", _, _, _, uid, ..] => Some(Listener {
            port: u16::from_str_radix(local.rsplit(':').next()?, 16).ok()?,
            uid: uid.parse().ok()?,
        }),
        _ => None,
    };
    let mut all = Vec::new();
    for table in ["/proc/net/tcp", "/proc/net/tcp6"].map(Path::new) {
        let file = if_present(File::open(table)).map_err(failed("read", table))?;
        let lines = file.into_iter().flat_map(|file| BufReader::new(file).lines());
        // The kernel lists listening sockets first, and the connections after them can be many.
        all.extend(lines.skip(1).map_while(|line| parse(line.ok()?)));
    }
    Ok(all)
}

// The layouts are those of sock_diag(7).
const SOCK_DIAG_BY_FAMILY: u16 = 20;
const DONE: u16 = libc::NLMSG_DONE as u16;
const TCP_LISTEN: u32 = 10;
const HEADER_BYTES: usize = 16;
const REQUEST_BYTES: usize = HEADER_BYTES + 56;
const KIND_AT: usize = 4;
const PORT_AT: usize = HEADER_BYTES + 4;
const UID_AT: usize = HEADER_BYTES + 64;

fn from_sock_diag() -> io::Result<Vec<Listener>> {
    let (kind, protocol) = (SocketType::DGRAM, Some(netlink::SOCK_DIAG));
    let socket =
        rustix::net::socket_with(AddressFamily::NETLINK, kind, SocketFlags::CLOEXEC, protocol)?;
    let (mut all, mut buffer) = (Vec::new(), vec![0; 32 << 10]);
    for family in [libc::AF_INET, libc::AF_INET6] {
        rustix::net::send(&socket, &request(family as u8), SendFlags::empty())?;
        let mut is_done = false;
        while !is_done {
            let (length, _) = rustix::net::recv(&socket, &mut buffer[..], RecvFlags::empty())?;
            is_done =
                read_answers(&buffer[..length], &mut all).ok_or(io::ErrorKind::Unsupported)?;
        }
    }
    Ok(all)
}

fn request(family: u8) -> Vec<u8> {
    let mut request = Vec::from((REQUEST_BYTES as u32).to_ne_bytes());
    request.extend(SOCK_DIAG_BY_FAMILY.to_ne_bytes());
    request.extend(((libc::NLM_F_REQUEST | libc::NLM_F_DUMP) as u16).to_ne_bytes());
    request.resize(HEADER_BYTES, 0);
    request.extend([family, libc::IPPROTO_TCP as u8, 0, 0]);
    request.extend((1u32 << TCP_LISTEN).to_ne_bytes());
    request.resize(REQUEST_BYTES, 0);
    request
}

/// Gives whether the list is complete, or `None` if the kernel reports an error.
fn read_answers(mut bytes: &[u8], found: &mut Vec<Listener>) -> Option<bool> {
    while !bytes.is_empty() {
        match u16::from_ne_bytes(field(bytes, KIND_AT)?) {
            DONE => return (field(bytes, HEADER_BYTES)? == [0; 4]).then_some(true),
            SOCK_DIAG_BY_FAMILY => found.push(Listener {
                port: u16::from_be_bytes(field(bytes, PORT_AT)?),
                uid: u32::from_ne_bytes(field(bytes, UID_AT)?),
            }),
            _ => return None,
        }
        let length = u32::from_ne_bytes(field(bytes, 0)?) as usize;
        bytes = bytes.get(length.max(HEADER_BYTES).next_multiple_of(4)..)?;
    }
    Some(false)
}

fn field<const N: usize>(bytes: &[u8], at: usize) -> Option<[u8; N]> {
    bytes.get(at..)?.first_chunk().copied()
}

#[cfg(test)]
mod tests {
    use std::net::{TcpListener, TcpStream};

    use super::*;

    #[test]
    fn both_sources_give_each_listener_and_no_connection() {
        let servers = Vec::from_iter((0..100).map(|_| TcpListener::bind("127.0.0.1:0").unwrap()));
        let client = TcpStream::connect(servers[0].local_addr().unwrap()).unwrap();
        let uid = rustix::process::geteuid().as_raw();
        for found in [from_sock_diag().unwrap(), from_proc().unwrap()] {
            let has = |port| found.contains(&Listener { port, uid });
            assert!(servers.iter().all(|it| has(it.local_addr().unwrap().port())));
            assert!(!has(client.local_addr().unwrap().port()));
        }
    }
}
