//! The hosts that every job on this node may reach.

use std::collections::BTreeSet;
use std::net::{IpAddr, Ipv4Addr, ToSocketAddrs};
use std::path::Path;
use std::{fs, io};

use sguard_slurm::{Ports, SlurmConf};

use super::rules::{Allowed, Version};
use crate::files::{failed, if_present};

/// Where Linux begins the ports that it hands out, unless a site changes that.
const FIRST_FREE_PORT: u16 = 32768;

/// Empty for a name that does not resolve.
pub fn addresses(host: &str) -> Vec<IpAddr> {
    (host, 0).to_socket_addrs().into_iter().flatten().map(|found| found.ip()).collect()
}

/// Slurm's daemons and the node's resolvers, and nothing else.
pub fn for_slurm(uid: u32, conf: &SlurmConf) -> io::Result<Allowed> {
    let resolve = |(hosts, ports): (Vec<&str>, Ports)| {
        (BTreeSet::from_iter(hosts.into_iter().flat_map(addresses)), ports)
    };
    let (controllers, controller_ports) = resolve(conf.controllers());
    if controllers.is_empty() {
        return Err(io::Error::other("it finds no address for SlurmctldHost"));
    }
    let (accounting, accounting_port) = resolve(conf.accounting_hosts());
    Ok(Allowed {
        version: Version::First,
        uid,
        nodes: BTreeSet::new(),
        controllers,
        controller_ports,
        accounting,
        accounting_port,
        resolvers: resolvers()?,
        srun_hosts: Vec::new(),
        srun_ports: conf.srun_ports().unwrap_or_else(free_ports),
        egress: Vec::new(),
        ingress: Vec::new(),
    })
}

/// The login hosts are taken to be set up like this node, or not at all.
fn free_ports() -> Ports {
    let range = fs::read_to_string("/proc/sys/net/ipv4/ip_local_port_range").unwrap_or_default();
    let first = range.split_whitespace().next().and_then(|first| first.parse().ok());
    Ports(first.unwrap_or(FIRST_FREE_PORT).min(FIRST_FREE_PORT), u16::MAX)
}

fn resolvers() -> io::Result<BTreeSet<IpAddr>> {
    let file = Path::new("/etc/resolv.conf");
    let text = if_present(fs::read(file)).map_err(failed("read", file))?.unwrap_or_default();
    let server = |line: &str| {
        let address = line.strip_prefix("nameserver")?.split_whitespace().next()?;
        address.split('%').next()?.parse().ok()
    };
    let listed = BTreeSet::from_iter(String::from_utf8_lossy(&text).lines().filter_map(server));
    // With none listed, the C library asks this host.
    Ok(if listed.is_empty() { [Ipv4Addr::LOCALHOST.into()].into() } else { listed })
}
