//! Checks of the ways by which data can leave a job or a host, and which only the site can close.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;
use std::path::Path;
use std::{fs, io};

use sguard_firewall::sshd;
use sguard_sys::fs::read_system_file;
use sguard_sys::listeners::{self, Listener};
use sguard_sys::mount_table::Mount;
use sguard_sys::sockets;
use sguard_types::Console;
use sguard_types::text::{listed, printable, quoted};

use super::stores::needs_views;
use crate::{Findings, Site};

pub fn core_dumps(site: &Site, found: &mut Findings) {
    let pattern = fs::read_to_string("/proc/sys/kernel/core_pattern").unwrap_or_default();
    let sensitive = Vec::from_iter(site.classes_here().filter(|(_, class)| class.sensitive));
    let unconfined =
        listed(sensitive.iter().filter(|(_, it)| !it.protections.confine).map(|it| it.0));
    // The pattern's first character selects a program, a socket or an absolute path.
    let what = match pattern.bytes().next() {
        Some(b'|' | b'@' | b'/') if !unconfined.is_empty() => {
            &format!("the memory of a job of class {unconfined}")
        }
        Some(b'|' | b'@') if !sensitive.is_empty() => {
            "a sensitive job's command line and registers"
        }
        _ => return,
    };
    let remedy = "set kernel.core_pattern=core, which keeps a dump in the job's directory";
    found.warning(format!("{what} can go to {}", printable(pattern.trim(), 80)), remedy);
}

pub fn store_transport(site: &Site, found: &mut Findings) {
    let Ok(policy) = &site.policy else { return };
    let mounts = match &site.mounts {
        Ok(mounts) => mounts,
        Err(cause) => return found.not_checked(cause, "mount /proc"),
    };
    let mut unencrypted = BTreeMap::<_, Vec<_>>::new();
    for (name, store) in policy.stores.iter().filter(|(_, store)| policy.is_secret(store)) {
        let dir = match store.location().canonicalize() {
            Err(error) if error.kind() == io::ErrorKind::NotFound => continue,
            // Only root can resolve the path of a closed store.
            resolved => resolved.unwrap_or(store.location().into()),
        };
        let inner = mounts.under(&dir).filter(|(point, _)| **point != dir);
        for (_, mount) in mounts.holding(&dir).into_iter().chain(inner) {
            if let Some(remedy) = how_to_encrypt(mount) {
                unencrypted.entry((mount.kind.clone(), remedy)).or_default().push(quoted(name));
            }
        }
    }
    for ((kind, remedy), names) in unencrypted {
        let names = listed(names);
        let message = format!("store {names} may cross the network in clear text, by {kind}");
        found.warning(message, remedy);
    }
}

/// `None` for a local file system, or if the mount's options show that its traffic is encrypted.
fn how_to_encrypt(Mount { kind, options, .. }: &Mount) -> Option<&'static str> {
    let (encrypting, remedy): (&[&str], _) = match kind.trim_start_matches("fuse.") {
        "nfs" | "nfs4" => (
            &["sec=krb5p", "xprtsec=tls", "xprtsec=mtls"],
            "mount the store with sec=krb5p or xprtsec=tls",
        ),
        "cifs" | "smb3" => (&["seal"], "mount the store with the option seal"),
        "ceph" => (&["ms_mode=secure"], "mount the store with ms_mode=secure"),
        "lustre" | "gpfs" | "beegfs" | "wekafs" | "glusterfs" | "panfs" | "9p" | "daos" => (
            &[],
            "sguard cannot tell from the mount options; make sure that the file system or its network encrypts traffic",
        ),
        _ => return None,
    };
    options.split(',').all(|option| !encrypting.contains(&option)).then_some(remedy)
}

pub fn public_address(_: &Site, found: &mut Findings) {
    let addresses = match sockets::own_addresses() {
        Ok(own) => own.map(|(_, address)| address),
        Err(cause) => return found.not_checked(cause, "run `sguard doctor` as root"),
    };
    let public = listed(addresses.filter(is_public).map(|address| address.to_string()));
    if !public.is_empty() {
        let remedy = "put compute nodes on a private network, or behind a firewall";
        found.warning(format!("this node has the public address {public}"), remedy);
    }
}

fn is_public(address: &IpAddr) -> bool {
    match address {
        IpAddr::V4(it) => {
            // 100.64.0.0/10, for carrier-grade NAT.
            let is_shared = it.octets()[0] == 100 && it.octets()[1] >> 6 == 1;
            !(it.is_private() || it.is_loopback() || it.is_link_local() || is_shared)
        }
        // 2000::/3, global unicast.
        IpAddr::V6(it) => it.segments()[0] >> 13 == 1,
    }
}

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
        let remedy = "set `UsePAM yes` in /etc/ssh/sshd_config, and restart sshd";
        found.error("sshd does not use PAM, so no session is adopted or confined", remedy);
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
        let message = "pam_slurm_adopt lets a user in when it fails";
        found.warning(message, format!("add {} to its line in /etc/pam.d/sshd", missing.join(" ")));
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
    read_system_file("/proc/net/unix").unwrap_or_default().lines().filter_map(path_in).collect()
}

/// The TCP ports from 1024 up on which a system account listens.
fn local_ports(site: &Site) -> BTreeSet<String> {
    // sguard's metrics endpoints keep nothing that they are sent.
    let metrics =
        site.policy.iter().flat_map(|it| [it.metrics.node, it.metrics.controller]).flatten();
    let known = Vec::from_iter(metrics.map(|it| it.port()).chain([site.conf.slurmd_port()]));
    let is_service = |it: &Listener| it.uid < 1000 && it.port >= 1024 && !known.contains(&it.port);
    let listeners = listeners::all().unwrap_or_default();
    listeners.into_iter().filter(is_service).map(|it| it.port.to_string()).collect()
}
