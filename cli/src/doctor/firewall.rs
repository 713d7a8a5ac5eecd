//! Whether a job's firewall can be loaded here, and what it would keep from jobs that need it.

use std::path::Path;

use sguard_confine::host_names::Names;
use sguard_policy::Policy;
use sguard_sys::mount_table::Mounts;
use sguard_types::text::{listed, quoted};
use sguard_types::{Console, Egress, Protections};

use super::{Finding, Site, error, warning};

pub fn check(site: &Site) -> Vec<Finding> {
    let is_open = |it: &Protections| it.egress == Egress::Any && it.console == Console::Any;
    let classes = site.classes_here().map(|(_, class)| &class.protections);
    let limited = Vec::from_iter(classes.filter(|it| !is_open(it)));
    let Some(policy) = site.policy.as_ref().ok().filter(|_| !limited.is_empty()) else {
        return Vec::new();
    };
    let mut names = Names::default();
    let allowed = sguard_firewall::for_slurm(1, &site.conf, |host| names.resolve(host));
    let remedy = "mend that; until then jobs with limited egress or console are held here";
    let failure = allowed.and_then(|it| sguard_firewall::probe(&it)).err();
    let mut findings = Vec::from_iter(failure.map(|cause| error(cause, remedy)));
    findings.extend(unknown_hosts(policy, &mut names));
    if limited.iter().any(|it| it.egress != Egress::Any) {
        findings.extend(unnamed_infiniband(site, policy, &mut names));
    }
    findings.extend(unlisted_beegfs(&limited));
    findings
}

fn unknown_hosts(policy: &Policy, names: &mut Names) -> impl Iterator<Item = Finding> {
    let unknown = policy.network.hostnames.iter().filter(|name| names.resolve(name).is_empty());
    unknown.map(|name| {
        let message = format!("this node finds no address for {}, so jobs will not", quoted(name));
        warning(message, "check `hostnames` under [network], and the node's resolver")
    })
}

/// NCCL prefers an interface whose name begins with `ib`, and does not fall back to another.
fn unnamed_infiniband(site: &Site, policy: &Policy, names: &mut Names) -> Option<Finding> {
    let node = site.node.as_ref()?.name();
    let suffixes = policy.network.node_suffixes.iter().map(String::as_str).chain([""]);
    let own = suffixes.map(|suffix| format!("{node}{suffix}"));
    let own = own.chain(site.conf.of_nodes("NodeAddr").remove(node));
    let known = Vec::from_iter(own.flat_map(|name| names.resolve(&name)));
    let unnamed = sguard_sys::sockets::own_addresses().ok()?.filter(|(interface, address)| {
        interface.starts_with("ib") && address.is_ipv4() && !known.contains(address)
    });
    let unnamed =
        Vec::from_iter(unnamed.map(|(interface, address)| format!("{address} on {interface}")));
    (!unnamed.is_empty()).then(|| {
        warning(
            format!(
                "a job's other nodes cannot reach {}, which NCCL and MPI prefer",
                listed(unnamed)
            ),
            "give the ending of that address's name in `node_suffixes` under [network]",
        )
    })
}

/// Its client connects from within the process that opens a file, so the firewall judges that.
fn unlisted_beegfs(limited: &[&Protections]) -> Option<Finding> {
    let lists_service = |it: &&Protections| matches!(&it.egress, Egress::Only(all) if all.iter().any(|to| to.port.is_some()));
    let mounts = Mounts::read().ok().filter(|_| !limited.iter().all(lists_service))?;
    let (point, _) = mounts.under(Path::new("/")).find(|(_, mount)| mount.kind == "beegfs")?;
    Some(warning(
        format!("over TCP, a job's firewall would stop its use of BeeGFS at {}", point.display()),
        "list each server of BeeGFS with its port in the `egress` of this node's classes",
    ))
}
