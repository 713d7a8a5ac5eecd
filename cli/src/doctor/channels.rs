//! Checks of the ways into and out of a confined job that sguard does not close by itself.

use std::collections::BTreeSet;
use std::fs;
use std::path::Path;

use sguard_firewall::sshd;
use sguard_sys::sockets::{self, Listener};
use sguard_types::Console;
use sguard_types::text::listed;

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
        sound: "no local service is within a confined job's reach",
        run: channels,
    },
];

fn ssh(site: &Site) -> Vec<Finding> {
    let config = sshd::Config::read();
    let stack = config.pam_stack();
    if stack.is_empty() || !site.needs_views() {
        return Vec::new();
    }
    let remedy = "end /etc/pam.d/sshd with `session required PATH/pam_sguard.so`";
    let (adopt, is_guarded) = (stack.line_of("pam_slurm_adopt.so"), stack.confines());
    let Some(adopt) = adopt else {
        let message = "if sshd runs here, a session is outside any job's view, so jobs with limited egress cannot use ssh";
        return vec![warning(
            message,
            format!("keep users out with pam_slurm_adopt, and {remedy}"),
        )];
    };
    let unguarded = (!is_guarded)
        .then(|| error("a session that pam_slurm_adopt adopts is not confined", remedy));
    let without_pam = (!config.uses_pam()).then(|| {
        error(
            "sshd does not use PAM, so no session is adopted or confined",
            "set `UsePAM yes` in /etc/ssh/sshd_config, and restart sshd",
        )
    });
    let needs_terminal =
        site.classes_here().any(|(_, class)| class.protections.console == Console::Terminal);
    let own_sftp = (needs_terminal && config.serves_sftp_itself()).then(|| {
        error(
            "internal-sftp would copy files out of a sensitive job, so ssh into one is refused",
            "name the program sftp-server in `Subsystem sftp` of /etc/ssh/sshd_config, and restart sshd",
        )
    });
    let lax = ["action_adopt_failure=deny", "action_generic_failure=deny"];
    let lax =
        Vec::from_iter(lax.into_iter().filter(|option| !adopt.iter().any(|word| word == option)));
    let lax = (!lax.is_empty()).then(|| {
        warning(
            "pam_slurm_adopt lets a user in when it fails",
            format!("give it {}", lax.join(" ")),
        )
    });
    [unguarded, without_pam, own_sftp, lax].into_iter().flatten().collect()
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
    services.collect()
}

fn rows(file: &str) -> Vec<Vec<String>> {
    let text = String::from_utf8_lossy(&fs::read(file).unwrap_or_default()).into_owned();
    text.lines().skip(1).map(|line| line.split_whitespace().map(String::from).collect()).collect()
}

/// Those that listen, and lie where a confined job has nothing of its own. `@` marks abstract ones.
fn unix_sockets(site: &Site) -> BTreeSet<String> {
    let node = site.node.as_ref().map(|node| node.name()).unwrap_or_default();
    let spool = site.conf.spool_dir(node, &sguard_sys::host_name().unwrap_or_default());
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
    let slurmd = site.conf.slurmd_port();
    // It only answers, and keeps nothing that it is sent.
    let metrics =
        site.policy.iter().flat_map(|it| [it.metrics.node, it.metrics.controller]).flatten();
    let own = Vec::from_iter(metrics.map(|address| address.port()).chain([slurmd]));
    let is_service = |it: &Listener| it.uid < 1000 && it.port >= 1024 && !own.contains(&it.port);
    let listeners = sockets::listeners().unwrap_or_default();
    listeners.into_iter().filter(is_service).map(|it| it.port.to_string()).collect()
}
