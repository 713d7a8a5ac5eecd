//! The host names that a job can look up without a resolver, which would pass any name on.

use std::collections::BTreeMap;
use std::net::{IpAddr, ToSocketAddrs};
use std::path::Path;
use std::{fs, io};

use super::Allowed;
use crate::files::{failed, if_present};
use crate::view::{Layer, Layers};

/// Remembers each name that it has looked up.
#[derive(Debug, Default)]
pub struct Names(BTreeMap<String, Vec<IpAddr>>);

impl Names {
    /// Empty for a name that does not resolve.
    pub fn resolve(&mut self, host: &str) -> Vec<IpAddr> {
        let look_up = || (host, 0).to_socket_addrs().into_iter().flatten().map(|it| it.ip());
        self.0.entry(host.to_owned()).or_insert_with(|| look_up().collect()).clone()
    }

    /// The files with which a job finds these names and the node's own list, and asks nobody else.
    pub fn layers(&self, allowed: &Allowed) -> io::Result<Layers> {
        let mut layers = Layers::new();
        let mut replace = |file: &str, edit: &dyn Fn(&str) -> String| {
            let Some(file) = if_present(Path::new(file).canonicalize())? else { return Ok(()) };
            let text = fs::read(&file).map_err(failed("read", &file))?;
            layers.insert(file, Layer::Text(edit(&String::from_utf8_lossy(&text))));
            io::Result::Ok(())
        };
        replace("/etc/hosts", &|own| format!("{}\n{}", own.trim_end(), self.lines()))?;
        if !allowed.lists_resolver() {
            replace("/etc/nsswitch.conf", &hosts_from_files)?;
        }
        Ok(layers)
    }

    fn lines(&self) -> String {
        let named = self.0.iter().filter(|(name, _)| name.parse::<IpAddr>().is_err());
        let lines = named.flat_map(|(name, addresses)| {
            addresses.iter().map(move |address| format!("{address} {name}\n"))
        });
        lines.collect()
    }
}

impl Allowed {
    fn lists_resolver(&self) -> bool {
        self.egress.iter().any(|entry| self.resolvers.iter().any(|&it| entry.covers(it, 53)))
    }
}

fn hosts_from_files(nsswitch: &str) -> String {
    let others = nsswitch.lines().filter(|line| !line.trim_start().starts_with("hosts"));
    others.chain(["hosts: files"]).map(|line| format!("{line}\n")).collect()
}
