//! Reads from the kernel what a job's firewall has denied, and how many bytes it has let out.

use std::io;
use std::mem::MaybeUninit;
use std::net::Ipv6Addr;

use rustix::event::epoll;
use rustix::io::retry_on_intr;
use sguard_types::Denial;

use crate::Firewall;
use crate::flow::WITH_OPTIONS;
use crate::maps::{Count, field, flow};
use crate::rules::{TCP, UDP};

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Denials {
    /// All denied packets, including those whose destination did not fit in the list.
    pub packets: u64,
    pub destinations: Vec<Denial>,
}

/// What has left the job on this node since its start.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Usage {
    pub bytes: u64,
    pub limit: Option<u64>,
    /// The console has reached its limit, and carries nothing more.
    pub is_cut: bool,
    /// The bytes sent to slurmctld, slurmdbd and slurmd, and in refusals to an srun.
    pub slurm_bytes: u64,
}

impl Firewall {
    pub fn usage(&self) -> io::Result<Usage> {
        let count = |count| self.maps.count(count);
        Ok(Usage {
            bytes: count(Count::ConsoleBytes)?,
            limit: self.allowed.console_limit,
            is_cut: count(Count::ConsoleIsCut)? != 0,
            slurm_bytes: count(Count::ControllerBytes)?
                + count(Count::AccountingBytes)?
                + count(Count::SlurmdBytes)?
                + count(Count::NoticeBytes)?,
        })
    }

    /// Calls `is_done` now, and again at each new denied destination and when the console is cut,
    /// until it gives true.
    pub fn follow(&self, mut is_done: impl FnMut() -> io::Result<bool>) -> io::Result<()> {
        let (news, data) =
            (epoll::create(epoll::CreateFlags::CLOEXEC)?, epoll::EventData::new_u64(0));
        epoll::add(&news, &self.maps.news.fd, data, epoll::EventFlags::IN | epoll::EventFlags::ET)?;
        while !is_done()? {
            retry_on_intr(|| epoll::wait(&news, &mut [MaybeUninit::uninit()], None).map(drop))?;
        }
        Ok(())
    }

    pub fn denials(&self) -> io::Result<Denials> {
        let mut destinations = Vec::new();
        for (maps, inbound) in self.maps.denied.iter().zip([false, true]) {
            for map in maps {
                let entries = map.entries()?.into_iter();
                destinations.extend(entries.map(|(key, value)| read_denial(inbound, &key, &value)));
            }
        }
        destinations.sort();
        Ok(Denials { packets: self.maps.count(Count::DeniedPackets)?, destinations })
    }
}

fn read_denial(inbound: bool, key: &[u8], packets: &[u8]) -> Denial {
    let [protocol] = field(key, flow::PROTOCOL);
    let port = u16::from_ne_bytes(field(key, flow::PORT));
    Denial {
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
