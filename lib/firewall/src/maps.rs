//! The memory that a job's programs share with sguard.

use std::net::{IpAddr, Ipv6Addr};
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
    /// Only in the keys of [`super::Maps::refused_calls`], in the network's byte order.
    pub const CALLER_PORT: i16 = 20;
    pub const CALL_BYTES: u32 = 24;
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
    pub peer_nodes: Map,
    /// One byte: whether sshd uses `pam_sguard.so`. If not, ssh gives the job an unconfined shell.
    pub ssh_is_safe: Map,
    /// Who listens on each TCP port.
    pub ports: Map,
    /// The calls whose first packet `ingress` has dropped.
    pub refused_calls: Map,
    pub purposes: Map,
    pub counts: Map,
    /// The cgroup ids of the slurmstepd processes that have nothing left to send but a refusal.
    pub refused: Map,
    /// Wakes its readers when the console is cut, and for each new denied flow.
    pub news: Map,
    /// The count of denied packets for each flow: outbound and inbound, each for IPv6 and IPv4. The
    /// maps are separate, so that a flood of one kind cannot hide another kind.
    pub denied: [[Map; 2]; 2],
}

type Create<'a> = &'a dyn Fn() -> io::Result<Map>;

impl Maps {
    /// Gets each map from `get`, which is told the map's name and how to create it.
    fn with(allowed: &Allowed, get: impl Fn(&str, Create) -> io::Result<Map>) -> io::Result<Self> {
        let denied = |name| get(name, &|| Map::hash(flow::BYTES, 8, MOST_DESTINATIONS));
        let peer_count = allowed.peers.as_ref().map_or(0, |peers| peers.nodes.len() as u32);
        Ok(Self {
            peer_nodes: get("peer-nodes", &|| Map::hash(16, 1, peer_count + 1))?,
            refused_calls: get("refused-calls", &|| Map::cache(flow::CALL_BYTES, 1, 1024))?,
            nodes: get("nodes", &|| Map::hash(16, 1, allowed.nodes.len() as u32 + 1))?,
            ssh_is_safe: get("ssh-is-safe", &|| Map::memory(1))?,
            ports: get("ports", &|| Map::memory(PORTS as u32))?,
            purposes: get("purposes", &Map::socket_storage)?,
            counts: get("counts", &|| Map::memory(Count::BYTES))?,
            refused: get("refused", &|| Map::cache(8, 1, 1024))?,
            news: get("news", &Map::ring_buffer)?,
            denied: [[denied("out6")?, denied("out4")?], [denied("in6")?, denied("in4")?]],
        })
    }

    /// Without a directory for their pins, the maps last only as long as the value.
    pub fn create(allowed: &Allowed, pins: Option<&Path>) -> io::Result<Self> {
        let maps = Self::with(allowed, |name, create| {
            let map = create()?;
            pins.map_or(Ok(()), |dir| bpf::pin(&map.fd, &dir.join(name))).map(|()| map)
        })?;
        allowed.nodes.iter().try_for_each(|&node| maps.nodes.set(&mapped(node).octets(), &[1]))?;
        for &node in allowed.peers.iter().flat_map(|peers| &peers.nodes) {
            maps.peer_nodes.set(&mapped(node).octets(), &[1])?;
        }
        Ok(maps)
    }

    pub fn open(allowed: &Allowed, pins: &Path) -> io::Result<Self> {
        Self::with(allowed, |name, _| Map::open(&pins.join(name)))
    }

    pub fn leave_to_services(&self, ports: &[u16]) -> io::Result<()> {
        let mut owners = vec![PortOwner::Nobody as u8; PORTS];
        ports.iter().for_each(|&port| owners[usize::from(port)] = PortOwner::Service as u8);
        self.ports.set(&0_u32.to_ne_bytes(), &owners)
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
