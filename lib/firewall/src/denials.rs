//! What a job's firewall has refused, as the kernel counts it and as the audit log gets it.

use std::net::Ipv6Addr;
use std::{fmt, io};

use serde::Serialize;

use crate::Firewall;
use crate::flow::WITH_OPTIONS;
use crate::maps::{Count, field, flow};
use crate::rules::{TCP, UDP};

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
pub struct Denials {
    /// All of them, also those to destinations that found no room in the list.
    pub packets: u64,
    pub destinations: Vec<Denial>,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct Denial {
    /// Somebody at `address` called the job, on the job's `port`.
    pub inbound: bool,
    pub address: String,
    pub protocol: String,
    pub port: Option<u16>,
    pub packets: u64,
}

impl Firewall {
    pub fn denials(&self) -> io::Result<Denials> {
        let mut destinations = Vec::new();
        for (maps, inbound) in self.maps.denied.iter().zip([false, true]) {
            for map in maps {
                let entries = map.entries()?.into_iter();
                destinations
                    .extend(entries.map(|(key, value)| Denial::read(inbound, &key, &value)));
            }
        }
        destinations.sort();
        Ok(Denials { packets: self.maps.count(Count::DeniedPackets)?, destinations })
    }
}

impl Denial {
    fn read(inbound: bool, key: &[u8], packets: &[u8]) -> Self {
        let [protocol] = field(key, flow::PROTOCOL);
        let port = u16::from_ne_bytes(field(key, flow::PORT));
        Self {
            inbound,
            address: Ipv6Addr::from(field::<16>(key, flow::ADDRESS)).to_canonical().to_string(),
            protocol: match i32::from(protocol) {
                libc::IPPROTO_TCP => "tcp".into(),
                libc::IPPROTO_UDP => "udp".into(),
                libc::IPPROTO_ICMP => "icmp".into(),
                libc::IPPROTO_ICMPV6 => "ipv6-icmp".into(),
                _ if protocol == WITH_OPTIONS => "ip-options".into(),
                number => number.to_string(),
            },
            port: [TCP, UDP].contains(&protocol).then_some(port),
            packets: u64::from_ne_bytes(field(packets, 0)),
        }
    }
}

impl fmt::Display for Denial {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { address, protocol, .. } = self;
        match self.port {
            Some(port) if self.inbound => write!(f, "from {address} to its port {port}"),
            Some(port) if address.contains(':') => write!(f, "[{address}]:{port} ({protocol})"),
            Some(port) => write!(f, "{address}:{port} ({protocol})"),
            None => write!(f, "{address} ({protocol})"),
        }
    }
}
