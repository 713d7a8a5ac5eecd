//! What keeps a class's jobs from starting, whoever submits them and however fit the nodes are.

use std::cell::LazyCell;
use std::collections::BTreeMap;

use sguard_policy::Policy;
use sguard_policy_file::snapshot::slurmdbd_hides_jobs;
use sguard_slurm_config::SlurmConf;
use sguard_types::{ClassName, Mode};

/// Each with its remedy. `conf` is asked only if a class needs it.
pub fn by_class(
    policy: &Policy,
    conf: impl FnOnce() -> Option<SlurmConf>,
) -> BTreeMap<&ClassName, Vec<String>> {
    let privacy = LazyCell::new(|| privacy(&conf()?));
    let mut all = BTreeMap::new();
    for (name, class) in policy.classes.iter().filter(|(_, it)| it.mode == Mode::Enforce) {
        let mut found = Vec::from_iter(policy.open_store_warnings_for(name));
        if class.sensitive {
            found.extend(privacy.map(String::from));
        }
        all.extend((!found.is_empty()).then_some((name, found)));
    }
    all
}

/// As the plugin in slurmctld judges it.
fn privacy(conf: &SlurmConf) -> Option<&'static str> {
    if !conf.lists("JobSubmitPlugins", "sguard") {
        return None;
    }
    if !conf.hides_jobs() {
        return Some(
            "its jobs are refused, as PrivateData in slurm.conf lacks jobs; run `sguard enable`",
        );
    }
    let is_controller =
        || Some(SlurmConf::here().ok()?.is_controller(&sguard_sys::host_name().ok()?));
    let hides_jobs = match conf.has_accounting() {
        false => return None,
        true if is_controller()? => slurmdbd_hides_jobs(),
        true => Some(sguard_slurm::slurmdbd_hides_jobs().ok()?),
    };
    match hides_jobs {
        Some(true) => None,
        Some(false) => Some(
            "its jobs are refused, as PrivateData in slurmdbd.conf lacks jobs; run `sguard enable`",
        ),
        None => {
            Some("its jobs are refused until slurmdbd has answered sguard-controld; start both")
        }
    }
}
