//! The host names that a job can look up without a DNS server, which would forward any name, and so
//! any data, to the outside.

use std::collections::{BTreeMap, BTreeSet};
use std::net::{IpAddr, ToSocketAddrs};
use std::path::Path;
use std::sync::mpsc;
use std::time::{Duration, Instant};
use std::{fs, io, iter, thread};

use serde::{Deserialize, Serialize};
use sguard_firewall::Allowed;
use sguard_sys::fs::{failed, if_present, read_system_file};
use sguard_view::{Layer, Layers};

const HOSTS: &str = "/etc/hosts";
/// A resolver that is down takes about this long for each name.
const TIMEOUT: Duration = Duration::from_secs(10);

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Names(BTreeMap<String, Vec<IpAddr>>);

impl Names {
    /// Empty for a name that does not resolve.
    pub fn resolve(&mut self, host: &str) -> Vec<IpAddr> {
        self.0.entry(host.to_owned()).or_insert_with(|| look_up(host)).clone()
    }

    /// Gives `name` these addresses, unless it has been found to have its own.
    pub fn add_alias(&mut self, name: &str, addresses: &[IpAddr]) {
        let known = self.0.entry(name.to_owned()).or_default();
        if known.is_empty() {
            known.extend(addresses);
        }
    }

    pub fn known(&self, host: &str) -> &[IpAddr] {
        self.0.get(host).map_or(&[], Vec::as_slice)
    }

    /// Takes over the names of `other`, and gives all its addresses.
    pub fn add_all(&mut self, other: Self) -> BTreeSet<IpAddr> {
        other.0.iter().for_each(|(name, addresses)| self.add_alias(name, addresses));
        other.0.into_values().flatten().collect()
    }

    /// Resolves names that a job can start without. It leaves out those not found in time.
    pub fn resolve_optional(&mut self, hosts: Vec<String>) -> io::Result<Vec<IpAddr>> {
        if hosts.is_empty() {
            return Ok(Vec::new());
        }
        let (deadline, (tell, answers)) = (Instant::now() + TIMEOUT, mpsc::channel());
        let ask = move || hosts.into_iter().try_for_each(|host| tell.send((look_up(&host), host)));
        thread::Builder::new().spawn(ask)?;
        let next = || answers.recv_timeout(deadline.saturating_duration_since(Instant::now())).ok();
        let remember = |(found, host)| self.0.entry(host).or_insert(found).clone();
        Ok(iter::from_fn(next).flat_map(remember).collect())
    }

    /// The job's own /etc/hosts, nsswitch.conf and resolv.conf. With them the job finds these names
    /// and those in the node's /etc/hosts, and asks only the DNS servers that its class allows.
    pub fn layers(&self, allowed: &Allowed) -> io::Result<Layers> {
        let mut layers = Layers::new();
        // Drops the lines of a file that begin with `key`, and appends `added`.
        let mut replace = |file: &str, key: Option<&str>, added: String| {
            let Some(file) = if_present(Path::new(file).canonicalize())? else { return Ok(()) };
            let bytes = fs::read(&file).map_err(failed("read", &file))?;
            let text = String::from_utf8_lossy(&bytes);
            let is_kept = |line: &&str| key.is_none_or(|key| !line.trim_start().starts_with(key));
            let kept = text.lines().filter(is_kept).map(|line| format!("{line}\n"));
            layers.insert(file, Layer::Text(kept.chain([added]).collect()));
            io::Result::Ok(())
        };
        let mut hosts = String::new();
        for (name, addresses) in self.0.iter().filter(|(name, _)| name.parse::<IpAddr>().is_err()) {
            hosts.extend(addresses.iter().map(|address| format!("{address} {name}\n")));
        }
        replace(HOSTS, None, hosts)?;
        let resolvers = allowed.listed_resolvers();
        let sources = if resolvers.is_empty() { "files" } else { "files dns" };
        replace("/etc/nsswitch.conf", Some("hosts"), format!("hosts: {sources}\n"))?;
        if !resolvers.is_empty() {
            let servers = resolvers.iter().map(|address| format!("nameserver {address}\n"));
            replace("/etc/resolv.conf", Some("nameserver"), servers.collect())?;
        }
        Ok(layers)
    }
}

/// The domains of this node's full names, each with its leading dot. They come from the kernel's
/// host name and from the node's own line in /etc/hosts.
pub fn own_domains(own_name: &str) -> io::Result<BTreeSet<String>> {
    let hosts = read_system_file(HOSTS)?;
    let short = own_name.split('.').next().unwrap_or(own_name);
    let names =
        hosts.lines().flat_map(|line| line.split('#').next()).flat_map(str::split_whitespace);
    let domains = names.chain([own_name]).filter_map(|name| name.strip_prefix(short));
    Ok(domains.filter(|rest| rest.starts_with('.')).map(String::from).collect())
}

fn look_up(host: &str) -> Vec<IpAddr> {
    (host, 0).to_socket_addrs().into_iter().flatten().map(|it| it.ip()).collect()
}
