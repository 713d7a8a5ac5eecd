//! Checks of ways by which data can leave a host, and which only the site can close.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::{fs, io};

use sguard_sys::mount_table::{Mount, Mounts};
use sguard_types::text::{listed, printable, quoted};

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
    found.warning(
        format!("{what} can go to {}", printable(pattern.trim(), 80)),
        "set kernel.core_pattern=core, which keeps a dump in the job's directory",
    );
}

pub fn store_transport(site: &Site, found: &mut Findings) {
    let Ok(policy) = &site.policy else { return };
    let mounts = match Mounts::read() {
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
        found.warning(
            format!("store {names} may cross the network in clear text, by {kind}"),
            remedy,
        );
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
    let addresses = match sguard_sys::sockets::own_addresses() {
        Ok(own) => own.map(|(_, address)| address),
        Err(cause) => return found.not_checked(cause, "run `sguard doctor` as root"),
    };
    let public = listed(addresses.filter(is_public).map(|address| address.to_string()));
    if !public.is_empty() {
        found.warning(
            format!("this node has the public address {public}"),
            "put compute nodes on a private network, or behind a firewall",
        );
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
