//! Checks of the ways into and out of a confined job that sguard does not close by itself.

use std::collections::BTreeSet;
use std::fs;
use std::path::Path;

use sguard_policy::text::listed;

use super::{Check, Finding, Scope, Site, error, warning};

pub const CHECKS: &[Check] = &[
    Check {
        name: "ssh",
        scope: Scope::Node,
        needs_root: true,
        sound: "no ssh session gets round a job's view",
        run: ssh,
    },
    Check {
        name: "channels",
        scope: Scope::Node,
        needs_root: true,
        sound: "no local service or RDMA device is within a confined job's reach",
        run: channels,
    },
];

/// The lines of a PAM service and of those that it includes, word by word.
fn pam_lines(service: &str, depth: u8) -> Vec<Vec<String>> {
    let text = fs::read_to_string(Path::new("/etc/pam.d").join(service)).unwrap_or_default();
    let mut lines = Vec::new();
    for line in text.replace("\\\n", " ").lines() {
        let words = Vec::from_iter(line.split('#').next().unwrap_or_default().split_whitespace());
        match words[..] {
            ["@include", file] | [_, "include" | "substack", file] if depth < 8 => {
                lines.extend(pam_lines(file, depth + 1));
            }
            _ => lines.push(words.into_iter().map(String::from).collect()),
        }
    }
    lines
}

fn ssh(site: &Site) -> Vec<Finding> {
    let lines = pam_lines("sshd", 0);
    if lines.is_empty() || !site.needs_views() {
        return Vec::new();
    }
    let with =
        |module: &str| lines.iter().find(|words| words.iter().any(|word| word.ends_with(module)));
    let is_binding = |words: &Vec<String>| matches!(&words[..], [kind, control, ..] if kind == "session" && control.starts_with("requi"));
    let remedy = "end /etc/pam.d/sshd with `session required PATH/pam_sguard.so`";
    let (adopt, is_guarded) =
        (with("pam_slurm_adopt.so"), with("pam_sguard.so").is_some_and(is_binding));
    let Some(adopt) = adopt else {
        let message = "if sshd runs here, a session is outside any job's view, and a confined job can open one";
        return vec![warning(
            message,
            format!("keep users out with pam_slurm_adopt, and {remedy}"),
        )];
    };
    let unguarded = (!is_guarded)
        .then(|| error("a session that pam_slurm_adopt adopts is not confined", remedy));
    let lax = ["action_adopt_failure=deny", "action_generic_failure=deny"];
    let lax =
        Vec::from_iter(lax.into_iter().filter(|option| !adopt.iter().any(|word| word == option)));
    let lax = (!lax.is_empty()).then(|| {
        warning(
            "pam_slurm_adopt lets a user in when it fails",
            format!("give it {}", lax.join(" ")),
        )
    });
    unguarded.into_iter().chain(lax).collect()
}

fn channels(site: &Site) -> Vec<Finding> {
    if !site.confines() {
        return Vec::new();
    }
    let remedy = "make sure that none of them stores or passes on what a job sends it";
    let found = [("sockets", unix_sockets(site)), ("local ports", local_ports(site))];
    let found = found.into_iter().filter(|(_, all)| !all.is_empty());
    let services = found.map(|(kind, all)| {
        warning(format!("a confined job can reach these {kind}: {}", listed(all)), remedy)
    });
    let rdma = Path::new("/dev/infiniband").exists().then(|| {
        warning(
            "RDMA passes by the firewall",
            "give the nodes of sensitive classes a partition key of their own",
        )
    });
    services.chain(rdma).collect()
}

fn rows(file: &str) -> Vec<Vec<String>> {
    let text = String::from_utf8_lossy(&fs::read(file).unwrap_or_default()).into_owned();
    text.lines().skip(1).map(|line| line.split_whitespace().map(String::from).collect()).collect()
}

/// Those that listen, and lie where a confined job has nothing of its own. `@` marks abstract ones.
fn unix_sockets(site: &Site) -> BTreeSet<String> {
    let node = site.node.as_ref().map(|node| node.name()).unwrap_or_default();
    let spool = site.conf.spool_dir(node, &sguard_host::name().unwrap_or_default());
    let covered = ["/run", "/var/run", "/tmp", "/var/tmp", "/dev/shm", "/dev/log"].map(Path::new);
    let is_open = |path: &String| {
        !covered.into_iter().chain([&*spool]).any(|dir| Path::new(path).starts_with(dir))
    };
    let listening = rows("/proc/net/unix")
        .into_iter()
        .filter(|row| row.get(3).is_some_and(|flags| flags == "00010000"));
    listening.filter_map(|row| row.get(7).cloned()).filter(is_open).collect()
}

/// The high TCP ports on which a service of the system's listens.
fn local_ports(site: &Site) -> BTreeSet<String> {
    let slurmd = site.conf.get("SlurmdPort").and_then(|port| port.parse().ok()).unwrap_or(6818);
    // It only answers, and keeps nothing that it is sent.
    let metrics =
        site.policy.iter().flat_map(|it| [it.metrics.node, it.metrics.controller]).flatten();
    let own = Vec::from_iter(metrics.map(|address| address.port()).chain([slurmd]));
    let port = |row: Vec<String>| {
        let [_, local, _, state, _, _, _, uid, ..] = &row[..] else { return None };
        let port = u16::from_str_radix(local.rsplit(':').next()?, 16).ok()?;
        let is_service = state == "0A" && uid.parse::<u32>().ok()? < 1000;
        (is_service && port >= 1024 && !own.contains(&port)).then(|| port.to_string())
    };
    ["/proc/net/tcp", "/proc/net/tcp6"].into_iter().flat_map(rows).filter_map(port).collect()
}
