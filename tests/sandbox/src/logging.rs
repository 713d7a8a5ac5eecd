//! The audit log's way to each controller: certificates, rsyslog and keys, set up as the manual says.

use std::path::Path;

use anyhow::Result;
use nix::mount::MsFlags;
use sguard_slurm_config::SlurmConf;
use sguard_state::paths::{self, CENTRAL_DIR};

use crate::install::SELF;
use crate::machine::has_sguard;
use crate::site::{Host, LOG_DIR};
use crate::system::{make_dir, remount, run, tmpfs, wait_until, write_file};

const CERTIFICATES: &str = "/.sandbox/tls";
const MAKE_CERTIFICATES: &str = "/.sandbox/make-certificates.sh";
const TLS_DIR: &str = "/etc/sguard/tls";

pub fn make_certificates(hosts: &[Host]) -> Result<()> {
    write_file(MAKE_CERTIFICATES, include_str!("../../../slurm-conf/make-certificates.sh"), 0o755)?;
    let names = hosts.iter().map(|host| host.name);
    run(MAKE_CERTIFICATES, &Vec::from_iter([CERTIFICATES].into_iter().chain(names))).map(drop)
}

pub fn start_rsyslog(host: Host) -> Result<()> {
    ["/etc/rsyslog.d", "/etc/sguard"].iter().try_for_each(|dir| tmpfs(dir, 0o755))?;
    let main = format!(
        "global(workDirectory=\"/var/spool/rsyslog\")\n\
         module(load=\"imuxsock\")\n\
         include(file=\"/etc/rsyslog.d/*.conf\" mode=\"optional\")\n\
         *.* -{LOG_DIR}/{}.syslog\n",
        host.name
    );
    write_file("/run/rsyslog.conf", main, 0o644)?;
    if has_sguard() {
        let conf = SlurmConf::here()?;
        let controllers = conf.controller_hosts().map(|(name, _)| (name, name));
        let sender =
            sguard_audit_chain::sender_configuration(controllers, conf.is_controller(host.name));
        write_file("/etc/rsyslog.d/sguard-host.conf", sender, 0o644)?;
        if conf.is_controller(host.name) {
            let receiver = include_str!("../../../slurm-conf/rsyslog-controller.conf");
            write_file("/etc/rsyslog.d/sguard-controller.conf", receiver, 0o644)?;
        }
        make_dir(TLS_DIR, 0o700)?;
        remount(Some(&Path::new(CERTIFICATES).join(host.name)), TLS_DIR, MsFlags::MS_BIND)?;
    }
    run("rsyslogd", &["-f", "/run/rsyslog.conf"]).map(drop)
}

pub fn enrol_keys(hosts: &[Host]) -> Result<()> {
    // The first record only opens the chain, and the second is of the policy.
    let has_reported = |host: &Host| {
        sguard_audit_chain::entries(&Path::new(CENTRAL_DIR).join(host.name), None, |_, _| true)
            .is_ok_and(|it| it.0.count() > 1)
    };
    wait_until("every host's audit chain has reached the controller", || {
        Ok(hosts.iter().all(has_reported))
    })?;
    let keys =
        hosts.iter().map(|host| run(SELF, &["on", host.name, "--", "sguard", "audit", "key"]));
    write_file(paths::enrolled_keys(), keys.collect::<Result<String>>()?, 0o644)
}
