//! The memory that a job's programs share with sguard.

use std::net::{IpAddr, Ipv6Addr};
use std::os::fd::AsFd;
use std::path::Path;
use std::{array, io};

use sguard_sys::bpf::{self, Map};

use crate::rules::Allowed;

/// The capacity of each of the four maps of denied destinations.
const MOST_DESTINATIONS: u32 = 32;

/// The layout of a flow: a destination, or a peer's address with the job's port. An IPv4 address is
/// mapped into IPv6.
pub mod flow {
    pub const ADDRESS: i16 = 0;
    pub const PORT: i16 = 16;
    pub const PROTOCOL: i16 = 18;
    pub const BYTES: u32 = 20;
}

/// Each is a `u64` in [`Maps::counts`].
#[derive(Clone, Copy)]
pub enum Count {
    ConsoleBytes,
    /// 1 once the console has reached its limit.
    ConsoleIsCut,
    NoticeBytes,
    ControllerBytes,
    AccountingBytes,
    SlurmdBytes,
    DeniedPackets,
}

impl Count {
    const BYTES: u32 = 8 * (Self::DeniedPackets as u32 + 1);

    pub fn offset(self) -> i16 {
        self as i16 * 8
    }
}

/// Each is a byte in [`Maps::ports`].
#[derive(Clone, Copy)]
pub enum PortOwner {
    Nobody,
    Job,
    /// An srun in the job.
    Srun,
    /// A service was listening before the job began. Without this, the job could lock slurmd's
    /// clients out by listening on slurmd's port in a network namespace of its own.
    Service,
}

const PORTS: usize = 1 << 16;

pub struct Maps {
    /// The addresses of the job's nodes.
    pub nodes: Map,
    /// One byte: whether sshd uses `pam_sguard.so`. If not, ssh would give the job an unconfined
    /// shell.
    pub ssh_is_safe: Map,
    /// Who listens on each TCP port, for a job with a whole node.
    pub ports: Map,
    /// Each socket's purpose.
    pub purposes: Map,
    pub counts: Map,
    /// The cgroup ids of the slurmstepd processes that have nothing left to send but a refusal.
    pub refused: Map,
    /// Readable once the console is cut.
    pub cut: Map,
    /// The count of denied packets for each flow: outbound and inbound, each for IPv6 and IPv4. The
    /// maps are separate, so that a flood of one kind cannot hide another kind.
    pub denied: [[Map; 2]; 2],
}

const NAMES: [&str; 11] = [
    "nodes",
    "ssh-is-safe",
    "ports",
    "purposes",
    "counts",
    "refused",
    "cut",
    "out6",
    "out4",
    "in6",
    "in4",
];

impl Maps {
    pub fn create(allowed: &Allowed) -> io::Result<Self> {
        let denied = || Map::hash(flow::BYTES, 8, MOST_DESTINATIONS);
        let maps = Self {
            nodes: Map::hash(16, 1, allowed.nodes.len() as u32 + 1)?,
            ssh_is_safe: Map::memory(1)?,
            ports: Map::memory(PORTS as u32)?,
            purposes: Map::socket_storage()?,
            counts: Map::memory(Count::BYTES)?,
            refused: Map::cache(8, 1, 1024)?,
            cut: Map::ring_buffer()?,
            denied: [[denied()?, denied()?], [denied()?, denied()?]],
        };
        allowed.nodes.iter().try_for_each(|&node| maps.nodes.set(&mapped(node).octets(), &[1]))?;
        Ok(maps)
    }

    pub fn leave_to_services(&self, ports: &[u16]) -> io::Result<()> {
        let mut owners = vec![PortOwner::Nobody as u8; PORTS];
        ports.iter().for_each(|&port| owners[usize::from(port)] = PortOwner::Service as u8);
        self.ports.set(&0_u32.to_ne_bytes(), &owners)
    }

    pub fn pin(&self, dir: &Path) -> io::Result<()> {
        let Self { nodes, ssh_is_safe, ports, purposes, counts, refused, cut, denied } = self;
        let all = [nodes, ssh_is_safe, ports, purposes, counts, refused, cut];
        let mut named = all.into_iter().chain(denied.as_flattened()).zip(NAMES);
        named.try_for_each(|(map, name)| bpf::pin(map.fd.as_fd(), &dir.join(name)))
    }

    pub fn open(dir: &Path) -> io::Result<Self> {
        let [nodes, ssh_is_safe, ports, purposes, counts, refused, cut, out6, out4, in6, in4] =
            NAMES.map(|name| Map::open(&dir.join(name)));
        Ok(Self {
            nodes: nodes?,
            ssh_is_safe: ssh_is_safe?,
            ports: ports?,
            purposes: purposes?,
            counts: counts?,
            refused: refused?,
            cut: cut?,
            denied: [[out6?, out4?], [in6?, in4?]],
        })
    }

    pub fn count(&self, count: Count) -> io::Result<u64> {
        let all = self.counts.get(&0_u32.to_ne_bytes())?.unwrap_or_default();
        Ok(u64::from_ne_bytes(field(&all, count.offset())))
    }
}

/// The bytes at `offset` of a key or a value.
pub fn field<const N: usize>(bytes: &[u8], offset: i16) -> [u8; N] {
    array::from_fn(|at| bytes.get(offset as usize + at).copied().unwrap_or(0))
}

pub fn mapped(address: IpAddr) -> Ipv6Addr {
    match address {
        IpAddr::V4(address) => address.to_ipv6_mapped(),
        IpAddr::V6(address) => address,
    }
}
