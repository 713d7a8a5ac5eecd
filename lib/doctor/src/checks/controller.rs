//! Checks of what the controller is running with, which can differ from what its files say.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::Context;
use sguard_access::grants::Ledger;
use sguard_audit::Action;
use sguard_audit_chain::last_record;
use sguard_audit_chain::local::enrolled_keys;
use sguard_policy_file::snapshot::{is_untrusted, read_snapshot};
use sguard_setup::MOST_SHOWN;
use sguard_setup::slurm_files::prolog_flag_faults;
use sguard_state::daemon::Daemon;
use sguard_state::paths;
use sguard_sys::thread::poll;
use sguard_types::text::{counted, listed};

use super::audit;
use crate::{Findings, Site};

/// How long an edit of the policy may take to show in every host's records.
const EDIT_DELAY: Duration = Duration::from_secs(5);

pub fn slurmctld(_: &Site, found: &mut Findings) {
    match sguard_slurm::running_config() {
        Err(cause) => found.not_checked(cause, "start slurmctld"),
        Ok(it) if it.lists("JobSubmitPlugins", "sguard") && prolog_flag_faults(&it).is_empty() => {}
        Ok(_) => found.error(
            "slurmctld is running without sguard's plugin or prolog flags",
            "set JobSubmitPlugins and PrologFlags in slurm.conf, and restart slurmctld",
        ),
    }
}

/// The snapshot is the file in which sguard-controld hands the policy to the job_submit plugin.
pub fn snapshot(site: &Site, found: &mut Findings) {
    let file = paths::snapshot(site.conf.state_save_location());
    let remedy = match is_untrusted(&file) {
        true => "let only root and SlurmUser change StateSaveLocation; nothing needs a restart",
        false => "start sguard-controld, or see its log",
    };
    let snapshot = read_snapshot(&file).context("every job is refused");
    let Some(snapshot) = found.require(snapshot, remedy) else { return };
    let written = snapshot.written();
    let Some(policy) = snapshot.policy.and_then(|text| text.parse().ok()) else {
        let message = "every job is refused: there has never been a valid policy";
        return found.error(message, "correct sguard.toml");
    };
    if !policy.controller.trusts(written, sguard_sys::now()) {
        let message =
            format!("the plugin's snapshot is too old to trust: written at {:.0}", written.time);
        found.error(message, remedy);
    } else if !site.policy.as_ref().is_ok_and(|on_disk| on_disk.digest == policy.digest) {
        found.warning(
            format!("the plugin decides by an earlier policy ({:.12})", policy.digest),
            "a valid edit takes effect in a second; if this warning stays, see sguard-controld's log",
        );
    }
}

pub fn faulty_nodes(site: &Site, found: &mut Findings) {
    if !Daemon::Controld.is_running().unwrap_or(false) {
        return found.not_checked("only sguard-controld knows the nodes' faults", "start it");
    }
    let faulty = match read_snapshot(&paths::snapshot(site.conf.state_save_location())) {
        Ok(snapshot) => snapshot.faulty_nodes.without_single_jobs().by_name,
        Err(cause) => return found.not_checked(cause, "see sguard-controld's log"),
    };
    let remedy = "fix the cause; the node then takes those jobs again by itself";
    for (name, node) in faulty.iter().take(MOST_SHOWN) {
        found.warning(format!("{name} {}", node.cause), remedy);
    }
    if let more @ 1.. = faulty.len().saturating_sub(MOST_SHOWN) {
        found.warning(format!("and {}", counted(more, "more node")), "see `sguard status`");
    }
}

pub fn grants(site: &Site, found: &mut Findings) {
    let grants = Ledger::of(&site.conf).and_then(|ledger| ledger.read());
    found.require(grants, "fix the ledger; until then no grant is in force");
}

pub fn policy_copies(site: &Site, found: &mut Findings) {
    let Ok(on_disk) = &site.policy else { return found.no_policy() };
    // The hosts are compared with the policy in force. `snapshot` compares that with the file.
    let snapshot = read_snapshot(&paths::snapshot(site.conf.state_save_location())).ok();
    let in_force = snapshot.and_then(|it| it.policy?.parse().ok());
    let digest = &in_force.as_ref().unwrap_or(on_disk).digest;
    let keys = enrolled_keys().unwrap_or_default();
    let has_other_policy = |dir: &PathBuf| {
        let last = last_record(dir, |it| it.policy.is_some() || it.action() == Action::Policy);
        last.ok().flatten().is_some_and(|it| it.record.policy.as_ref() != Some(digest))
    };
    let stale_hosts = || {
        let dirs = audit::host_dirs().into_iter().filter(has_other_policy);
        let hosts = dirs.map(|dir| sguard_audit_chain::host_name(&dir));
        Vec::from_iter(hosts.filter(|host| !keys.is_retired(host)))
    };
    let edited = paths::policy().metadata().and_then(|it| it.modified()).ok();
    if let Some(rest) = edited.and_then(|it| EDIT_DELAY.checked_sub(it.elapsed().ok()?)) {
        poll(rest, || stale_hosts().is_empty().then_some(()));
    }
    let stale = stale_hosts();
    if !stale.is_empty() {
        let remedy = "run `sguard enable`, or copy sguard.toml to those hosts";
        found.error(format!("another policy is in force on {}", listed(stale)), remedy);
    }
}
