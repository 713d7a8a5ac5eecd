//! Where sguard keeps its files. The policy names two more: `[scratch] path` and `[data] path`.

use std::path::{Path, PathBuf};

use sguard_slurm_config::SlurmConf;

// On the disk.

pub const STATE_DIR: &str = "/var/lib/sguard";
/// A record for each run of a job, from before its start until its receipt.
pub const JOB_RECORDS: &str = "/var/lib/sguard/jobs";
/// A symlink to each wiped scratch that has yet to be deleted.
pub const PENDING_DELETIONS: &str = "/var/lib/sguard/remains";
/// A node's copy of the last valid policy.
pub const LAST_GOOD_POLICY: &str = "/var/lib/sguard/last-good.json";
/// Exists while the node is quarantined.
pub const QUARANTINE_MARK: &str = "/var/lib/sguard/quarantined";
/// What each quarantine has copied from the node.
pub const EVIDENCE_DIR: &str = "/var/lib/sguard/evidence";
/// The baseline of the node's parts.
pub const INVENTORY: &str = "/var/lib/sguard/inventory.json";
/// The settings for which `sguard enable` last restarted slurmd.
pub const SLURMD_RESTARTED_FOR: &str = "/var/lib/sguard/slurmd-restarted-for";
/// slurmdbd's last answer. It outlasts a boot, as slurmctld can run while slurmdbd is down.
pub const SLURMDBD_HIDES_JOBS: &str = "/var/lib/sguard/slurmdbd-hides-jobs";
/// On a controller: the nodes that sguard has drained and not yet seen return.
pub const DRAINED_NODES: &str = "/var/lib/sguard/out";

// The audit log.

/// Where programs append records, until the daemon chains them.
pub const SPOOL_DIR: &str = "/var/spool/sguard";
/// Where records wait that [`SPOOL_DIR`] cannot take.
pub const MEMORY_SPOOL_DIR: &str = "/run/sguard/spool";
/// The host's own chain. It is laid out like [`CENTRAL_DIR`].
pub const LOCAL_DIR: &str = "/var/lib/sguard/audit";
/// Where rsyslog gathers every host's chain, on each controller.
pub const CENTRAL_DIR: &str = "/var/log/sguard";
/// Where `sguard-controld` last saw each chain end in the central copy.
pub const ANCHORS_FILE: &str = "/var/lib/sguard/anchors.json";
/// On the controller: the CA's key, and a directory for each host's certificate.
pub const CA_DIR: &str = "/etc/sguard/ca";
/// On each host: the certificates that rsyslog uses.
pub const TLS_DIR: &str = "/etc/sguard/tls";
/// The records that the SIEM may not have yet.
pub const SIEM_DIR: &str = "/var/lib/sguard/siem";
/// rsyslog's socket for the host's records.
pub const SYSLOG_SOCKET: &str = "/run/sguard/audit.sock";
/// rsyslog's socket for the records in [`SIEM_DIR`].
pub const SIEM_SOCKET: &str = "/run/sguard/siem.sock";

// In memory, so gone after a reboot.

pub const RUN_DIR: &str = "/run/sguard";
/// What each running job may know of itself.
pub const JOB_STATUS: &str = "/run/sguard/status";
/// The bind mounts that keep each job's namespaces alive.
pub const VIEWS: &str = "/run/sguard/views";
/// Each job's rules, and the BPF file system that keeps its programs alive.
pub const FIREWALLS: &str = "/run/sguard/firewall";
/// The addresses of the nodes on which a job can have peers.
pub const NODE_ADDRESSES: &str = "/run/sguard/node-addresses.json";
/// The daemon's word to the prolog that it watches a job's stores.
pub const FILE_WATCH_ANSWERS: &str = "/run/sguard/watched";
/// The prolog writes it anew to have the daemon look for a job whose files are to be watched.
pub const FILE_WATCH_REQUEST: &str = "/run/sguard/watch-request";
/// Digests and good signatures of images.
pub const IMAGE_CACHE: &str = "/run/sguard/images";
/// Held while a prolog reserves room for scratch.
pub const SCRATCH_LOCK: &str = "/run/sguard/scratch.lock";
/// Why each wipe last failed. After a reboot every wipe counts as untried.
pub const WIPE_FAILURES: &str = "/run/sguard/failures";
/// The node's faults, and how far the kernel's log has been read.
pub const HEALTH: &str = "/run/sguard/health.json";
/// What keeps the node from starting some or all jobs.
pub const START_FAULTS: &str = "/run/sguard/start-faults.json";
/// Held from the reading of a node's state in Slurm to its update.
pub const NODE_LOCK: &str = "/run/sguard/node.lock";
/// What the daemon last saw of each store, for when the store does not answer.
pub const KNOWN_STORES: &str = "/run/sguard/known-stores.json";
/// How much each running job has used its GPUs.
pub const GPU_USE: &str = "/run/sguard/gpu-use.json";
/// Exists while an admin wants the daemon to keep the GPUs closed.
pub const GPUS_RELEASED: &str = "/run/sguard/gpus-released";
/// The digest of a policy that the daemon sees is half written. `sguard-prolog-ctld` is not root,
/// so the kernel does not tell it of writers.
pub const UNFINISHED_POLICY: &str = "/run/sguard/unfinished-policy";
/// On a controller: which user has a sensitive job, and where. It belongs to SlurmUser.
pub const RUNNING_JOBS: &str = "/run/sguard/running";
/// Where the plugin in slurmctld asks `sguard-controld` about a user.
pub const LOOKUP_SOCKET: &str = "/run/sguard/lookup.sock";
/// In a confined job only: Slurm's own sacctmgr, behind a script that lets it only read.
pub const REAL_SACCTMGR: &str = "/run/sguard/bin/sacctmgr";

/// In a job with a lasting home only: the owner's real home directory, read-only.
pub const REAL_HOME: &str = "/run/sguard/real-home";

// In a store.

/// Holds a lasting home for each user.
pub const HOMES: &str = "sguard-home";
/// The only file at a closed store's `path` outside its jobs. Its name is what `ls` shows there.
pub const CLOSED_NOTICE: &str = "README-use--data-class-or-sguard-shell.txt";

// Under StateSaveLocation, where a backup controller finds them too.

pub fn shared_dir(state_save_location: &Path) -> PathBuf {
    state_save_location.join("sguard")
}

/// This host's. A backup controller has a daemon and a snapshot of its own.
pub fn snapshot(state_save_location: &Path) -> PathBuf {
    let host = sguard_sys::host_name().unwrap_or_default();
    shared_dir(state_save_location).join(format!("{host}.json"))
}

/// Its length is the number of audit records that a reboot of this host would take.
pub fn records_at_risk(conf: &SlurmConf, host: &str) -> PathBuf {
    shared_dir(conf.state_save_location()).join(format!("{host}.at-risk"))
}

pub fn grants(conf: &SlurmConf) -> PathBuf {
    shared_dir(conf.state_save_location()).join("grants.ledger")
}

pub fn spares(conf: &SlurmConf) -> PathBuf {
    shared_dir(conf.state_save_location()).join("spares.state")
}

pub fn attestation_verdicts(conf: &SlurmConf) -> PathBuf {
    shared_dir(conf.state_save_location()).join("attested.state")
}

pub fn node_reports(conf: &SlurmConf) -> PathBuf {
    shared_dir(conf.state_save_location()).join("reports.state")
}

// Beside slurm.conf.

/// slurmctld does not pass it on, so a configless host has it where slurm.conf would be.
pub fn policy() -> PathBuf {
    let is_configless = SlurmConf::is_configless();
    let conf = if is_configless { SlurmConf::usual_file() } else { SlurmConf::locate() };
    conf.with_file_name("sguard.toml")
}

/// The hosts' public keys, with which the audit log is verified.
pub fn enrolled_keys() -> PathBuf {
    policy().with_file_name("sguard.keys")
}

/// A file for each node whose TPM is enrolled.
pub fn enrolled_tpms() -> PathBuf {
    policy().with_file_name("sguard.tpm")
}
