//! Checks of an audit record's way to the central log: the daemons, rsyslog, the disk and the keys.

use std::collections::BTreeSet;
use std::fs;
use std::io::ErrorKind;
use std::os::unix::fs::MetadataExt;
use std::os::unix::net::UnixDatagram;
use std::path::{Path, PathBuf};

use sguard_audit::MemorySpool;
use sguard_audit_chain::local::enrolled_keys;
use sguard_state::daemon::Daemon;
use sguard_state::files::check_trusted;
use sguard_state::paths::{self, CENTRAL_DIR, MEMORY_SPOOL_DIR, SYSLOG_SOCKET};
use sguard_sys::dir_check::Check::TakesWrites;
use sguard_sys::mount_table::Mounts;
use sguard_sys::{dir_check, users};
use sguard_types::text::{counted, listed};

use crate::{Findings, Site};

pub fn daemon(daemon: Daemon, found: &mut Findings) {
    let name = daemon.name();
    if found.require(daemon.is_running(), "correct the permissions of /run/sguard") == Some(false) {
        found.error(format!("{name} is not running"), format!("run `systemctl start {name}`"));
    }
}

pub fn rsyslog(_: &Site, found: &mut Findings) {
    if let Err(cause) = UnixDatagram::unbound().and_then(|it| it.connect(SYSLOG_SOCKET)) {
        let message = format!("audit records cannot leave this host: {SYSLOG_SOCKET}: {cause}");
        found.error(message, "install rsyslog-host.conf in /etc/rsyslog.d, and restart rsyslog");
    }
}

pub fn disk(site: &Site, found: &mut Findings) {
    let full = Vec::from_iter(sguard_audit::full_dirs(site.is_controller));
    let mut disks = BTreeSet::new();
    for dir in full.iter().filter(|dir| disks.insert(fs::metadata(dir).map(|it| it.dev()).ok())) {
        let remedy = "free some space, but delete no part of the audit log";
        found.error(format!("the disk of {dir} is full"), remedy);
    }
    let dirs = sguard_audit::log_dirs(site.is_controller).map(PathBuf::from).collect();
    let failures = Mounts::read().and_then(|it| dir_check::failures(dirs, &it, TakesWrites));
    for (dir, error) in found.require(failures, "fix the cause").into_iter().flatten() {
        if error.kind() != ErrorKind::StorageFull || !full.iter().any(|it| dir == Path::new(it)) {
            found.error(format!("{} cannot be written: {error}", dir.display()), "repair the disk");
        }
    }
    if let Ok(count @ 1..) = MemorySpool::of_host().at_risk() {
        found.warning(
            format!("a reboot would take {} from memory", counted(count, "audit record")),
            format!("if the repair needs a reboot, first copy {MEMORY_SPOOL_DIR} to another host"),
        );
    }
}

pub fn host_dirs() -> Vec<PathBuf> {
    sguard_audit_chain::hosts(Path::new(CENTRAL_DIR)).unwrap_or_default()
}

pub fn central_log(_: &Site, found: &mut Findings) {
    let hosts = host_dirs();
    // On Ubuntu, rsyslog runs as the user syslog.
    let rsyslog_uid = users::uid_of("syslog").ok().flatten();
    let mut dirs = [Path::new(CENTRAL_DIR)].into_iter().chain(hosts.iter().map(PathBuf::as_path));
    let trusted = dirs.try_for_each(|dir| sguard_audit_chain::check_gathered(dir, rsyslog_uid));
    let remedy = "make rsyslog's user the directory's owner, and run chmod go-w on it; \
                  until then records wait on their hosts";
    if found.require(trusted, remedy).is_some() && hosts.is_empty() {
        let remedy = "install rsyslog-controller.conf in /etc/rsyslog.d, and restart rsyslog";
        found.error(format!("no audit records have reached {CENTRAL_DIR}"), remedy);
    }
}

pub fn keys(site: &Site, found: &mut Findings) {
    let remedy = "fix the file of enrolled keys";
    let Some(keys) = found.require(enrolled_keys(), remedy) else { return };
    let hosts = host_dirs().into_iter().map(|dir| sguard_audit_chain::host_name(&dir));
    let unknown = Vec::from_iter(hosts.filter(|host| keys.of(host).next().is_none()));
    if !unknown.is_empty() {
        found.error(
            format!("no key is enrolled for {}", listed(unknown)),
            "run `sguard audit key` on each such host, and pipe the output into `sguard audit enroll` here",
        );
    }
    let file = paths::enrolled_keys();
    if file.exists() {
        let remedy = "let only root write it: whoever can enroll a key can forge the log";
        found.require(check_trusted(&file, site.slurm_uid), remedy);
    }
}
