//! The hosts that every job on this node may reach.

use std::collections::BTreeSet;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::{fs, io};

use sguard_slurm_config::SlurmConf;
use sguard_state::format::FirewallVersion;
use sguard_sys::fs::read_system_file;
use sguard_sys::sockets;
use sguard_types::{Console, Ports};

use crate::rules::Allowed;

/// The start of Linux's default range of ephemeral ports.
const FIRST_FREE_PORT: u16 = 32768;

/// Rules that allow Slurm's daemons and this node, and nothing else.
pub fn for_slurm(
    uid: u32,
    conf: &SlurmConf,
    mut look_up: impl FnMut(&str) -> Vec<IpAddr>,
) -> io::Result<Allowed> {
    let mut resolve = |(hosts, ports): (Vec<&str>, Ports)| {
        (BTreeSet::from_iter(hosts.into_iter().flat_map(&mut look_up)), ports)
    };
    let (controllers, controller_ports) = resolve(conf.controllers());
    if controllers.is_empty() {
        return Err(io::Error::other("it finds no address for SlurmctldHost"));
    }
    let (accounting, accounting_port) = resolve(conf.accounting_hosts());
    // To connect to the unspecified address is to connect to this host.
    let unspecified = [Ipv4Addr::UNSPECIFIED.into(), Ipv6Addr::UNSPECIFIED.into()];
    Ok(Allowed {
        version: FirewallVersion::Second,
        uid,
        nodes: sockets::own_addresses()?.map(|(_, address)| address).chain(unspecified).collect(),
        controllers,
        controller_ports,
        accounting,
        accounting_port,
        slurmd_port: Some(conf.slurmd_port()),
        resolvers: resolvers()?,
        srun_hosts: Vec::new(),
        srun_ports: conf.srun_ports().unwrap_or_else(free_ports),
        egress: Vec::new(),
        ingress: Vec::new(),
        reaches_all: false,
        has_whole_node: false,
        console: Console::Any,
        console_limit: None,
        web_proxies: Vec::new(),
        peers: None,
    })
}

/// The TCP ports on which this node's services listen. Ephemeral ports are left out: the kernel
/// could later give one to the job, whose peers have to be checked.
pub(crate) fn service_ports() -> io::Result<Vec<u16>> {
    let ports = sguard_sys::listeners::all()?.into_iter().map(|listener| listener.port);
    Ok(ports.filter(|&port| port < FIRST_FREE_PORT).collect())
}

/// Where an srun in the job listens, unless Slurm gives it a range.
fn free_ports() -> Ports {
    let range = fs::read_to_string("/proc/sys/net/ipv4/ip_local_port_range").unwrap_or_default();
    let first = range.split_whitespace().next().and_then(|first| first.parse().ok());
    Ports(first.unwrap_or(FIRST_FREE_PORT).min(FIRST_FREE_PORT), u16::MAX)
}

fn resolvers() -> io::Result<BTreeSet<IpAddr>> {
    let text = read_system_file("/etc/resolv.conf")?;
    let server = |line: &str| {
        let address = line.strip_prefix("nameserver")?.split_whitespace().next()?;
        address.split('%').next()?.parse().ok()
    };
    let listed = BTreeSet::from_iter(text.lines().filter_map(server));
    // With none listed, the C library asks this host.
    Ok(if listed.is_empty() { [Ipv4Addr::LOCALHOST.into()].into() } else { listed })
}
