//! Checks of the ways by which data can leave a host that are the site's to close.

use std::fs;
use std::net::IpAddr;

use sguard_sys::mount_table::{Mount, Mounts};
use sguard_types::text::{listed, printable, quoted};

use super::{Check, Finding, Scope, Site, warning};

pub const CHECKS: &[Check] = &[
    Check {
        name: "core-dumps",
        scope: Scope::Node,
        needs_root: false,
        sound: "no handler gets a sensitive job's core dump",
        run: core_dumps,
    },
    Check {
        name: "store-transport",
        scope: Scope::Anywhere,
        needs_root: false,
        sound: "no sensitive store is mounted without encryption in transit",
        run: transport,
    },
    Check {
        name: "public-address",
        scope: Scope::Node,
        needs_root: false,
        sound: "this node has only private addresses",
        run: public_address,
    },
];

fn core_dumps(site: &Site) -> Vec<Finding> {
    let pattern = fs::read_to_string("/proc/sys/kernel/core_pattern").unwrap_or_default();
    let sensitive = Vec::from_iter(site.classes_here().filter(|(_, class)| class.sensitive));
    let unconfined =
        Vec::from_iter(sensitive.iter().filter(|(_, it)| !it.protections.confine).map(|it| it.0));
    let message = match pattern.bytes().next() {
        Some(b'|' | b'@' | b'/') if !unconfined.is_empty() => {
            format!("the memory of a job of class {} can go to", listed(unconfined))
        }
        Some(b'|' | b'@') if !sensitive.is_empty() => {
            "a sensitive job's command line and registers can go to".into()
        }
        _ => return Vec::new(),
    };
    vec![warning(
        format!("{message} {}", printable(pattern.trim(), 80)),
        "set kernel.core_pattern=core, which keeps a dump in the job's directory",
    )]
}

/// What would encrypt a mount's traffic, if it has traffic and does not show that it is encrypted.
fn remedy_for(Mount { kind, options, .. }: &Mount) -> Option<&'static str> {
    let (encrypting, remedy): (&[&str], _) = match kind.trim_start_matches("fuse.") {
        "nfs" | "nfs4" => (
            &["sec=krb5p", "xprtsec=tls", "xprtsec=mtls"],
            "mount it with sec=krb5p or xprtsec=tls",
        ),
        "cifs" | "smb3" => (&["seal"], "mount it with seal"),
        "ceph" => (&["ms_mode=secure"], "mount it with ms_mode=secure"),
        "lustre" | "gpfs" | "beegfs" | "wekafs" | "glusterfs" | "panfs" | "9p" | "daos" => (
            &[],
            "its options do not tell; make sure that its own encryption is on, or that its network is encrypted",
        ),
        _ => return None,
    };
    options.split(',').all(|option| !encrypting.contains(&option)).then_some(remedy)
}

fn transport(site: &Site) -> Vec<Finding> {
    let Ok(policy) = &site.policy else { return Vec::new() };
    let mounts = match Mounts::read() {
        Ok(mounts) => mounts,
        Err(cause) => return vec![warning(format!("not checked: {cause}"), "mount /proc")],
    };
    let mut open = std::collections::BTreeMap::<_, Vec<_>>::new();
    for (name, store) in policy.stores.iter().filter(|(_, store)| policy.is_secret(store)) {
        // A user may not look into the folder that hides it.
        let dir = match store.location().canonicalize() {
            Err(error) if error.kind() == std::io::ErrorKind::NotFound => continue,
            real => real.unwrap_or(store.location().into()),
        };
        for (_, mount) in
            mounts.holding(&dir).into_iter().chain(mounts.under(&dir).filter(|it| *it.0 != dir))
        {
            remedy_for(mount).into_iter().for_each(|it| {
                open.entry((mount.kind.clone(), it)).or_default().push(quoted(name))
            });
        }
    }
    let finding = |((kind, remedy), names)| {
        warning(
            format!(
                "store {} may cross the network in clear text, by {kind}",
                listed::<String>(names)
            ),
            remedy,
        )
    };
    open.into_iter().map(finding).collect()
}

fn is_public(address: &IpAddr) -> bool {
    match address {
        IpAddr::V4(it) => {
            let is_shared = it.octets()[0] == 100 && it.octets()[1] >> 6 == 1;
            !(it.is_private() || it.is_loopback() || it.is_link_local() || is_shared)
        }
        IpAddr::V6(it) => it.segments()[0] >> 13 == 1,
    }
}

fn public_address(_: &Site) -> Vec<Finding> {
    let own = match sguard_sys::sockets::own_addresses() {
        Ok(own) => own.map(|(_, address)| address),
        Err(cause) => {
            return vec![warning(format!("not checked: {cause}"), "run `sguard doctor` as root")];
        }
    };
    let public = Vec::from_iter(own.filter(is_public).map(|address| address.to_string()));
    Vec::from_iter((!public.is_empty()).then(|| {
        warning(format!("this node has the public address {}", listed(public)), "put compute nodes on a private network, or make sure that a firewall stands before them")
    }))
}
