//! What a job may reach, who may reach it, and which of its bytes are counted.

use std::collections::BTreeSet;
use std::net::{IpAddr, Ipv4Addr};

use serde::{Deserialize, Serialize};
use sguard_state::format::FirewallVersion;
use sguard_types::{Console, Destination, Ports};

pub const TCP: u8 = libc::IPPROTO_TCP as u8;
pub const UDP: u8 = libc::IPPROTO_UDP as u8;
pub const DNS_PORT: u16 = 53;
/// The lower ports are the nodes' own services, such as mail.
const USER_PORTS: Ports = Ports(1024, u16::MAX);
/// What a proxy may call, unless its entry names a port. It lets any of its users call, so it must
/// not reach the ports of dask, Ray or TensorBoard, which ask for no password.
const WEB_PORTS: Ports = Ports(24_000, 24_999);
const ICMP: [u8; 2] = [libc::IPPROTO_ICMP as u8, libc::IPPROTO_ICMPV6 as u8];

/// All that a job may reach from this node.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Allowed {
    pub(crate) version: FirewallVersion,
    pub uid: u32,
    pub nodes: BTreeSet<IpAddr>,
    pub controllers: BTreeSet<IpAddr>,
    pub controller_ports: Ports,
    pub accounting: BTreeSet<IpAddr>,
    pub accounting_port: Ports,
    /// `None` in version 1.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub slurmd_port: Option<u16>,
    /// The node's DNS servers. Only slurmstepd may use them.
    pub resolvers: BTreeSet<IpAddr>,
    /// Empty except in version 1.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(crate) srun_hosts: Vec<Destination>,
    pub srun_ports: Ports,
    pub egress: Vec<Destination>,
    pub ingress: Vec<Destination>,
    /// The job's class has `egress = "any"`, so only its console is limited.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub reaches_all: bool,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub has_whole_node: bool,
    #[serde(default, skip_serializing_if = "Console::is_any")]
    pub console: Console,
    /// In bytes. `None` for a console that has no limit.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub console_limit: Option<u64>,
    /// Callers whose connections count as console.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub web_proxies: Vec<Destination>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub peers: Option<Peers>,
}

/// The owner's other jobs, with which the job may have TCP connections. See `handshake.rs`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Peers {
    pub id: [u8; 12],
    /// The nodes on which such jobs can be.
    pub nodes: BTreeSet<IpAddr>,
    /// Other users' sessions run on the job's own nodes, so there too only peers count.
    pub has_strangers_nearby: bool,
}

/// What a connection is for. It is decided as the connection begins, and kept with the socket.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Purpose {
    /// The job's own traffic, to where it may go. It is not counted.
    Work = 1,
    /// slurmstepd's traffic that shows no output. It is not counted.
    Daemon,
    /// The job's requests to slurmctld.
    Controller,
    /// The job's requests to slurmdbd.
    Accounting,
    /// The job's requests to the slurmd of its own nodes, which can forward a request to any node.
    Slurmd,
    /// The replies of an srun in the job to slurmctld, and the reason why a step was refused.
    Notice,
    /// Whatever slurmstepd sends to an srun, an sattach or an X server outside the job.
    Console,
    /// An ssh connection from outside the job. It counts as console.
    Ssh,
    /// A connection that is made only if a peer answers it. It is not counted.
    Peer,
    /// Such a connection, which somebody else has answered.
    Stranger,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Hosts {
    All,
    OwnNodes,
    /// The job's own nodes, but only while sshd confines each session to its job.
    OwnNodesWithSafeSsh,
    /// Those of [`Peers::nodes`].
    PeerNodes,
    Network(Destination),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Rule {
    pub hosts: Hosts,
    /// Empty for any protocol.
    pub protocols: &'static [u8],
    pub ports: Option<Ports>,
    pub purpose: Purpose,
}

impl Rule {
    fn all(hosts: Hosts, purpose: Purpose) -> Self {
        Self { hosts, protocols: &[], ports: None, purpose }
    }

    fn on(self, protocols: &'static [u8], ports: Ports) -> Self {
        Self { protocols, ports: Some(ports), ..self }
    }

    fn listed(entry: &Destination, purpose: Purpose) -> Self {
        let rule = Self::all(Hosts::Network(*entry), purpose);
        entry.port.map_or(rule, |port| rule.on(&[TCP, UDP], Ports(port.get(), port.get())))
    }
}

fn each(addresses: &BTreeSet<IpAddr>, purpose: Purpose) -> impl Iterator<Item = Rule> {
    addresses.iter().map(move |&it| Rule::all(Hosts::Network(it.into()), purpose))
}

/// In each list the first rule that matches decides.
impl Allowed {
    fn to_slurm(&self, [controller, accounting]: [Purpose; 2]) -> impl Iterator<Item = Rule> {
        let slurmctld = each(&self.controllers, controller);
        let slurmdbd = each(&self.accounting, accounting);
        (slurmctld.map(|rule| rule.on(&[TCP], self.controller_ports)))
            .chain(slurmdbd.map(|rule| rule.on(&[TCP], self.accounting_port)))
    }

    /// Where the job's processes may send. The rest is denied.
    pub(crate) fn outbound(&self) -> Vec<Rule> {
        let near = Rule::all(Hosts::OwnNodes, Purpose::Work);
        let slurmd = self.slurmd_port.into_iter().flat_map(|port| {
            let hosts =
                [Hosts::OwnNodes].into_iter().chain(self.peers.as_ref().map(|_| Hosts::PeerNodes));
            hosts.map(move |it| Rule::all(it, Purpose::Slurmd).on(&[TCP], Ports(port, port)))
        });
        let near = [
            near.on(&[TCP, UDP], USER_PORTS),
            Rule { hosts: Hosts::OwnNodesWithSafeSsh, ..near }.on(&[TCP], Ports(22, 22)),
            Rule { protocols: &ICMP, ..near },
        ];
        let near = near.into_iter().filter(|_| self.trusts_own_nodes());
        let listed = self.egress.iter().map(|entry| Rule::listed(entry, Purpose::Work));
        let rest = self.reaches_all.then(|| Rule::all(Hosts::All, Purpose::Work));
        let slurm = self.to_slurm([Purpose::Controller, Purpose::Accounting]);
        slurm.chain(slurmd).chain(near).chain(listed).chain(rest).chain(self.of_peers()).collect()
    }

    pub(crate) fn trusts_own_nodes(&self) -> bool {
        self.peers.as_ref().is_none_or(|peers| !peers.has_strangers_nearby)
    }

    /// Where a peer can be, in either direction. The handshake then shows whether it is one.
    pub(crate) fn of_peers(&self) -> Vec<Rule> {
        let hosts = self.peers.iter().flat_map(|_| [Hosts::OwnNodes, Hosts::PeerNodes]);
        hosts.map(|it| Rule::all(it, Purpose::Peer).on(&[TCP], USER_PORTS)).collect()
    }

    /// Where slurmstepd connects for its own purposes. All its other connections are console.
    pub(crate) fn outbound_of_daemon(&self) -> Vec<Rule> {
        let near = Rule::all(Hosts::OwnNodes, Purpose::Daemon);
        let resolvers = each(&self.resolvers, Purpose::Daemon);
        let resolvers = resolvers.map(|rule| rule.on(&[TCP], Ports(DNS_PORT, DNS_PORT)));
        // An entry without a port could be the host of an srun.
        let services = self.egress.iter().filter(|entry| entry.port.is_some());
        let services = services.map(|entry| Rule::listed(entry, Purpose::Daemon));
        self.to_slurm([Purpose::Daemon; 2]).chain([near]).chain(resolvers).chain(services).collect()
    }

    /// The job's nodes, except those that run slurmctld or slurmdbd, whose connections are counted.
    pub(crate) fn uncounted_nodes(&self) -> impl Iterator<Item = Ipv4Addr> {
        let is_counted = |it| self.controllers.contains(it) || self.accounting.contains(it);
        self.nodes.iter().filter_map(move |node| match node {
            IpAddr::V4(address) if !is_counted(node) => Some(*address),
            _ => None,
        })
    }

    /// Who may connect to the job, with the job's port.
    pub(crate) fn inbound(&self) -> Vec<Rule> {
        let near = if self.reaches_all { Hosts::All } else { Hosts::OwnNodes };
        let near = self.trusts_own_nodes().then(|| Rule::all(near, Purpose::Work));
        let proxies = self.web_proxies.iter().map(|entry| match entry.port {
            Some(_) => Rule::listed(entry, Purpose::Console),
            None => Rule::listed(entry, Purpose::Console).on(&[TCP], WEB_PORTS),
        });
        let listed = self.ingress.iter().map(|entry| Rule::listed(entry, Purpose::Work));
        near.into_iter().chain(proxies).chain(listed).collect()
    }

    /// slurmctld connects back to an srun that runs in the job. Users can log in on a controller,
    /// so this does not open the job's other ports.
    pub(crate) fn callbacks(&self) -> Vec<Rule> {
        let controllers = each(&self.controllers, Purpose::Notice);
        controllers.map(|rule| rule.on(&[TCP], self.srun_ports)).collect()
    }

    /// The DNS servers that `egress` allows. The node's resolv.conf may name only a local stub such
    /// as systemd-resolved, so an `egress` entry for port 53 of one host counts too.
    pub fn listed_resolvers(&self) -> BTreeSet<IpAddr> {
        let is_listed = |&it: &IpAddr| self.egress.iter().any(|entry| entry.covers(it, DNS_PORT));
        let named = self.egress.iter().filter(|entry| {
            entry.port.is_some_and(|port| port.get() == DNS_PORT)
                && entry.prefix == Destination::from(entry.address).prefix
        });
        self.resolvers.iter().copied().filter(is_listed).chain(named.map(|it| it.address)).collect()
    }
}
