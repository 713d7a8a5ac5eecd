//! What keeps all jobs of a class from starting, whoever submits them and whatever the nodes' state.

use std::cell::LazyCell;
use std::collections::BTreeMap;

use sguard_policy::Policy;
use sguard_policy_file::snapshot::slurmdbd_hides_jobs;
use sguard_slurm_config::SlurmConf;
use sguard_types::{ClassName, Mode};

use crate::privacy::Leak;

/// Each obstacle comes with its remedy. `conf` is called only if a sensitive class is enforced.
pub fn by_class(
    policy: &Policy,
    conf: impl FnOnce() -> Option<SlurmConf>,
) -> BTreeMap<&ClassName, Vec<String>> {
    let privacy = LazyCell::new(|| privacy_refusal(&conf()?));
    let full_log = LazyCell::new(full_log);
    let mut all = BTreeMap::new();
    for (name, class) in policy.classes.iter().filter(|(_, it)| it.mode == Mode::Enforce) {
        let mut found = Vec::from_iter(policy.open_store_warnings_for(name));
        if class.sensitive {
            found.extend(privacy.clone());
        }
        if policy.audit.when_full.refuses(Some(class), class.mode) {
            found.extend(full_log.clone());
        }
        if !found.is_empty() {
            all.insert(name, found);
        }
    }
    all
}

/// Only the controller can tell.
fn full_log() -> Option<String> {
    let is_controller = SlurmConf::here().ok()?.is_controller(&sguard_sys::host_name().ok()?);
    let dir = is_controller.then(|| sguard_audit::full_dir(true))??;
    Some(format!("jobs are refused while the disk of {dir} is full; free some space"))
}

/// Predicts `check_privacy` in the job_submit plugin, which refuses sensitive jobs.
fn privacy_refusal(conf: &SlurmConf) -> Option<String> {
    let refusal = |leak: Leak| Some(format!("jobs are refused: {leak}; {}", leak.remedy()));
    if !conf.lists("JobSubmitPlugins", "sguard") {
        return None;
    }
    if !conf.hides_jobs() {
        return refusal(Leak::Queue);
    }
    if !conf.has_accounting() {
        return None;
    }
    // The plugin goes by slurmdbd's last answer to sguard-controld, which only the controller has.
    let hides_jobs = match SlurmConf::here().ok()?.is_controller(&sguard_sys::host_name().ok()?) {
        true => slurmdbd_hides_jobs(),
        false => Some(sguard_slurm::slurmdbd_hides_jobs().ok()?),
    };
    match hides_jobs {
        Some(true) => None,
        Some(false) => refusal(Leak::Accounting),
        None => {
            Some("jobs are refused until slurmdbd has answered sguard-controld; start both".into())
        }
    }
}
