//! Checks of an audit record's way to the central log: the daemons, rsyslog, the disk and the keys.

use std::os::unix::net::UnixDatagram;
use std::path::{Path, PathBuf};

use sguard_audit_chain::local::enrolled_keys;
use sguard_state::daemon::Daemon;
use sguard_state::files::check_trusted;
use sguard_state::paths::{self, CENTRAL_DIR, SYSLOG_SOCKET};
use sguard_sys::users;
use sguard_types::text::listed;

use crate::{Findings, Site};

pub fn controld(_: &Site, found: &mut Findings) {
    daemon(Daemon::Controld, found);
}

pub fn healthd(_: &Site, found: &mut Findings) {
    daemon(Daemon::Healthd, found);
}

fn daemon(daemon: Daemon, found: &mut Findings) {
    let name = daemon.name();
    match daemon.is_running() {
        Ok(true) => {}
        Ok(false) => {
            found.error(format!("{name} is not running"), format!("run `systemctl start {name}`"))
        }
        Err(cause) => found.error(cause, "correct the permissions of /run/sguard"),
    }
}

pub fn rsyslog(_: &Site, found: &mut Findings) {
    if let Err(cause) = UnixDatagram::unbound().and_then(|it| it.connect(SYSLOG_SOCKET)) {
        found.error(
            format!("audit records cannot leave this host: {SYSLOG_SOCKET}: {cause}"),
            "install rsyslog-host.conf in /etc/rsyslog.d, and restart rsyslog",
        );
    }
}

pub fn disk(site: &Site, found: &mut Findings) {
    if let Some(dir) = sguard_audit::full_dir(site.is_controller) {
        let remedy = "free some space, but delete no part of the audit log";
        found.error(format!("the disk of {dir} is full"), remedy);
    }
}

/// The directory of each host in the central log.
pub fn host_dirs() -> Vec<PathBuf> {
    sguard_audit_chain::hosts(Path::new(CENTRAL_DIR)).unwrap_or_default()
}

pub fn central_log(_: &Site, found: &mut Findings) {
    let hosts = host_dirs();
    // On Ubuntu, rsyslog runs as the user syslog.
    let rsyslog_uid = users::uid_of("syslog").ok().flatten();
    let mut dirs = [Path::new(CENTRAL_DIR)].into_iter().chain(hosts.iter().map(PathBuf::as_path));
    if let Some(cause) =
        dirs.find_map(|dir| sguard_audit_chain::check_gathered(dir, rsyslog_uid).err())
    {
        let remedy = "make rsyslog's user the directory's owner, and run chmod go-w on it; \
                      until then records wait on their hosts";
        found.error(cause, remedy);
    } else if hosts.is_empty() {
        found.error(
            format!("no audit records have reached {CENTRAL_DIR}"),
            "install rsyslog-controller.conf in /etc/rsyslog.d, and restart rsyslog",
        );
    }
}

pub fn keys(site: &Site, found: &mut Findings) {
    let keys = match enrolled_keys() {
        Ok(keys) => keys,
        Err(cause) => return found.error(cause, "fix the file of enrolled keys"),
    };
    let hosts = host_dirs().into_iter().map(|dir| sguard_audit_chain::host_name(&dir));
    let unknown = Vec::from_iter(hosts.filter(|host| keys.of(host).next().is_none()));
    if !unknown.is_empty() {
        found.error(
            format!("no key is enrolled for {}", listed(unknown)),
            "run `sguard audit key` on each such host, and pipe the output into `sguard audit enroll` here",
        );
    }
    let file = paths::enrolled_keys();
    if file.exists()
        && let Err(cause) = check_trusted(&file, site.slurm_uid)
    {
        found.error(cause, "let only root write it: whoever can enroll a key can forge the log");
    }
}
