//! Checks of the ways into and out of a confined job that sguard does not close by itself.

use std::collections::BTreeSet;
use std::fs;
use std::path::Path;

use sguard_firewall::sshd;
use sguard_sys::sockets::{self, Listener};
use sguard_types::Console;
use sguard_types::text::listed;

use super::stores::needs_views;
use crate::{Findings, Site};

pub fn ssh(site: &Site, found: &mut Findings) {
    let config = sshd::Config::read();
    let stack = config.pam_stack();
    if stack.is_empty() || !needs_views(site) {
        return;
    }
    let remedy = "end /etc/pam.d/sshd with `session required PATH/pam_sguard.so`";
    let Some(adopt_line) = stack.line_of("pam_slurm_adopt.so") else {
        return found.warning(
            "if sshd runs here, its sessions are outside every job's view, so jobs with limited egress cannot use ssh",
            format!("keep users out with pam_slurm_adopt, and {remedy}"),
        );
    };
    if !stack.confines() {
        found.error("a session that pam_slurm_adopt adopts is not confined", remedy);
    }
    if !config.uses_pam() {
        found.error(
            "sshd does not use PAM, so no session is adopted or confined",
            "set `UsePAM yes` in /etc/ssh/sshd_config, and restart sshd",
        );
    }
    let needs_terminal =
        site.classes_here().any(|(_, class)| class.protections.console == Console::Terminal);
    if needs_terminal && config.serves_sftp_itself() {
        found.error(
            "internal-sftp could copy files out of a sensitive job, so ssh into such a job is refused",
            "name the program sftp-server in `Subsystem sftp` of /etc/ssh/sshd_config, and restart sshd",
        );
    }
    let mut missing = vec!["action_adopt_failure=deny", "action_generic_failure=deny"];
    missing.retain(|option| !adopt_line.iter().any(|word| word == option));
    if !missing.is_empty() {
        found.warning(
            "pam_slurm_adopt lets a user in when it fails",
            format!("add {} to its line in /etc/pam.d/sshd", missing.join(" ")),
        );
    }
}

pub fn local_services(site: &Site, found: &mut Findings) {
    if !site.runs_confined_jobs() {
        return;
    }
    for (kind, all) in [("sockets", unix_sockets(site)), ("local ports", local_ports(site))] {
        if !all.is_empty() {
            found.warning(
                format!("a confined job can reach these {kind}: {}", listed(all)),
                "make sure that none of these services stores or passes on what a job sends it",
            );
        }
    }
}

/// The listening Unix sockets that a job's view does not hide. `@` marks an abstract socket.
fn unix_sockets(site: &Site) -> BTreeSet<String> {
    /// `__SO_ACCEPTCON`, in the column "Flags".
    const LISTENING: &str = "00010000";
    let node = site.node.as_ref().map(|node| node.name()).unwrap_or_default();
    let spool = site.conf.spool_dir(node, &sguard_sys::host_name().unwrap_or_default());
    let hidden = ["/run", "/var/run", "/tmp", "/var/tmp", "/dev/shm", "/dev/log"].map(Path::new);
    let is_visible = |path: &str| {
        !hidden.into_iter().chain([&*spool]).any(|dir| Path::new(path).starts_with(dir))
    };
    let path_in = |line: &str| match Vec::from_iter(line.split_whitespace())[..] {
        [_, _, _, LISTENING, _, _, _, path, ..] if is_visible(path) => Some(path.into()),
        _ => None,
    };
    let table = fs::read("/proc/net/unix").unwrap_or_default();
    String::from_utf8_lossy(&table).lines().filter_map(path_in).collect()
}

/// The TCP ports from 1024 up on which a system account listens.
fn local_ports(site: &Site) -> BTreeSet<String> {
    // sguard's metrics endpoints keep nothing that they are sent.
    let metrics =
        site.policy.iter().flat_map(|it| [it.metrics.node, it.metrics.controller]).flatten();
    let known = Vec::from_iter(metrics.map(|it| it.port()).chain([site.conf.slurmd_port()]));
    let is_service = |it: &Listener| it.uid < 1000 && it.port >= 1024 && !known.contains(&it.port);
    let listeners = sockets::listeners().unwrap_or_default();
    listeners.into_iter().filter(is_service).map(|it| it.port.to_string()).collect()
}
