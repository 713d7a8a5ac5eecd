//! Checks of the daemons that carry the audit trail.

use std::os::unix::net::UnixDatagram;

use sguard_state::daemon::Daemon;
use sguard_state::paths::SYSLOG_SOCKET;

use super::{Check, Finding, Scope, Site, error};

pub const CHECKS: &[Check] = &[
    Check {
        name: "controld",
        scope: Scope::Controller,
        needs_root: true,
        sound: "sguard-controld is running",
        run: |_| running(Daemon::Controld),
    },
    Check {
        name: "healthd",
        scope: Scope::Node,
        needs_root: true,
        sound: "sguard-healthd is running",
        run: |_| running(Daemon::Healthd),
    },
    Check {
        name: "rsyslog",
        scope: Scope::Servers,
        needs_root: true,
        sound: "rsyslog takes audit records",
        run: rsyslog,
    },
    Check {
        name: "audit-disk",
        scope: Scope::Servers,
        needs_root: true,
        sound: "the audit log has room",
        run: |site| {
            let full = sguard_audit::full_dir(site.is_controller);
            Vec::from_iter(full.map(|dir| {
                error(
                    format!("the disk of {dir} is full"),
                    "make room, but delete no part of the log",
                )
            }))
        },
    },
];

fn running(daemon: Daemon) -> Vec<Finding> {
    match daemon.is_running() {
        Ok(true) => Vec::new(),
        Ok(false) => vec![error(format!("{} is not running", daemon.name()), "start it, as root")],
        Err(cause) => vec![error(cause, "mend the permissions of /run/sguard")],
    }
}

fn rsyslog(_: &Site) -> Vec<Finding> {
    let connected = UnixDatagram::unbound().and_then(|socket| socket.connect(SYSLOG_SOCKET));
    Vec::from_iter(connected.err().map(|cause| {
        let message = format!("audit records stay on this host: {SYSLOG_SOCKET}: {cause}");
        error(message, "install rsyslog-host.conf in /etc/rsyslog.d, and restart rsyslog")
    }))
}
