//! Checks of what the controller is doing now, as opposed to what its files say.

use std::path::{Path, PathBuf};
use std::time::Duration;

use jiff::Timestamp;
use sguard_access::grants::Ledger;
use sguard_audit::Action;
use sguard_audit_chain::local::enrolled_keys;
use sguard_policy_file::snapshot::{is_untrusted, read_snapshot};
use sguard_state::files::check_trusted;
use sguard_state::paths::{self, CENTRAL_DIR};
use sguard_sys::users;
use sguard_types::text::listed;

use super::{Check, Finding, Scope, Site, error, slurm, warning};

const SETTLING: Duration = Duration::from_secs(5);

pub const CHECKS: &[Check] = &[
    Check {
        name: "slurmctld",
        scope: Scope::Controller,
        needs_root: false,
        sound: "slurmctld runs with sguard's settings",
        run: running_config,
    },
    Check {
        name: "snapshot",
        scope: Scope::Controller,
        needs_root: true,
        sound: "the plugin has the current policy",
        run: snapshot,
    },
    Check {
        name: "grants",
        scope: Scope::Controller,
        needs_root: true,
        sound: "the ledger of grants can be read",
        run: grants,
    },
    Check {
        name: "central-log",
        scope: Scope::Controller,
        needs_root: true,
        sound: "rsyslog gathers audit records here",
        run: central_log,
    },
    Check {
        name: "audit-keys",
        scope: Scope::Controller,
        needs_root: true,
        sound: "each host in the audit log has an enrolled key",
        run: audit_keys,
    },
    Check {
        name: "policy-copies",
        scope: Scope::Primary,
        needs_root: true,
        sound: "each host last had this policy",
        run: policy_copies,
    },
];

fn running_config(_: &Site) -> Vec<Finding> {
    let running = match sguard_slurm::running_config() {
        Ok(running) => running,
        Err(cause) => return vec![warning(format!("not checked: {cause}"), "start slurmctld")],
    };
    if running.lists("JobSubmitPlugins", "sguard") && slurm::prolog_flags(&running).is_empty() {
        return Vec::new();
    }
    vec![error(
        "slurmctld runs without sguard's plugin or prolog flags",
        "set them in slurm.conf, and restart slurmctld",
    )]
}

fn snapshot(site: &Site) -> Vec<Finding> {
    let file = paths::snapshot(site.conf.state_save_location());
    let remedy = match is_untrusted(&file) {
        true => "let only root and SlurmUser change StateSaveLocation; nothing needs a restart",
        false => "start sguard-controld, or see its log",
    };
    let snapshot = match read_snapshot(&file) {
        Ok(snapshot) => snapshot,
        Err(cause) => return vec![error(format!("every job is refused: {cause}"), remedy)],
    };
    let Some(policy) = snapshot.policy.and_then(|text| text.parse().ok()) else {
        return vec![error(
            "every job is refused: there has never been a valid policy",
            "mend sguard.toml",
        )];
    };
    if !policy.controller.trusts(snapshot.written_at, Timestamp::now()) {
        return vec![error(
            format!("too old to trust: written at {:.0}", snapshot.written_at),
            remedy,
        )];
    }
    if site.policy.as_ref().is_ok_and(|on_disk| on_disk.digest == policy.digest) {
        return Vec::new();
    }
    let message = format!("the plugin decides by an earlier policy ({:.12})", policy.digest);
    vec![warning(message, "a valid edit takes a second; if it lasts, see sguard-controld's log")]
}

fn grants(site: &Site) -> Vec<Finding> {
    let unread = Ledger::of(&site.conf).and_then(|ledger| ledger.read()).err();
    Vec::from_iter(unread.map(|cause| error(cause.to_string(), "no grant holds until then")))
}

fn central_log(_: &Site) -> Vec<Finding> {
    let dir = Path::new(CENTRAL_DIR);
    let hosts = sguard_audit_chain::hosts(dir).unwrap_or_default();
    // On Ubuntu, rsyslog gives up root.
    let rsyslog_uid = users::uid_of("syslog").ok().flatten();
    let mut parts = [dir].into_iter().chain(hosts.iter().map(PathBuf::as_path));
    if let Some(cause) =
        parts.find_map(|it| sguard_audit_chain::check_gathered(it, rsyslog_uid).err())
    {
        let remedy =
            "records wait on their hosts; give it to rsyslog's user, and run chmod go-w on it";
        return vec![error(cause, remedy)];
    }
    if !hosts.is_empty() {
        return Vec::new();
    }
    let message = format!("no audit records have reached {CENTRAL_DIR}");
    vec![error(message, "install rsyslog-controller.conf in /etc/rsyslog.d, and restart rsyslog")]
}

fn audit_keys(site: &Site) -> Vec<Finding> {
    let keys = match enrolled_keys() {
        Ok(keys) => keys,
        Err(cause) => return vec![error(cause, "mend that file")],
    };
    let hosts = sguard_audit_chain::hosts(Path::new(CENTRAL_DIR)).unwrap_or_default();
    let names = hosts.iter().map(|dir| sguard_audit_chain::host_name(dir));
    let unknown = Vec::from_iter(names.filter(|host| keys.of(host).next().is_none()));
    let unenrolled = (!unknown.is_empty()).then(|| {
        let message = format!("no key is enrolled for {}", listed(unknown));
        error(message, "give what `sguard audit key` prints there to `sguard audit enroll`")
    });
    let open = paths::enrolled_keys()
        .exists()
        .then(|| check_trusted(&paths::enrolled_keys(), site.slurm_uid).err())
        .flatten();
    unenrolled
        .into_iter()
        .chain(open.map(|cause| error(cause, "whoever can enrol a key can forge the log")))
        .collect()
}

fn policy_copies(site: &Site) -> Vec<Finding> {
    let Ok(policy) = &site.policy else { return super::policy::without_policy() };
    // The hosts are compared with what is in force, and `snapshot` compares that with the file.
    let in_force = read_snapshot(&paths::snapshot(site.conf.state_save_location()))
        .ok()
        .and_then(|it| it.policy?.parse().ok());
    let (digest, keys) =
        (&in_force.as_ref().unwrap_or(policy).digest, enrolled_keys().unwrap_or_default());
    let stale = || {
        let is_stale = |dir: &PathBuf| {
            let last = sguard_audit_chain::last_record(dir, |record| {
                record.policy.is_some() || record.action == Action::Policy
            });
            last.ok().flatten().is_some_and(|it| it.record.policy.as_ref() != Some(digest))
        };
        let hosts = sguard_audit_chain::hosts(Path::new(CENTRAL_DIR))
            .unwrap_or_default()
            .into_iter()
            .filter(is_stale);
        Vec::from_iter(
            hosts
                .map(|dir| sguard_audit_chain::host_name(&dir))
                .filter(|host| !keys.is_retired(host)),
        )
    };
    // An edit of a moment ago is still on its way.
    let is_fresh = |file: &Path| {
        file.metadata()
            .and_then(|it| it.modified())
            .is_ok_and(|it| it.elapsed().is_ok_and(|age| age < SETTLING))
    };
    while is_fresh(&paths::policy()) && !stale().is_empty() {
        std::thread::sleep(SETTLING / 20);
    }
    let stale = stale();
    Vec::from_iter((!stale.is_empty()).then(|| {
        error(
            format!("another policy is in force on {}", listed(stale)),
            "run `sguard enable`, or copy sguard.toml there",
        )
    }))
}
