//! Tells the owner of a job that has forgotten its class. Such a job would find the store empty,
//! and could end well without having done anything.

use sguard_policy::Admission;
use sguard_slurm_plugin::JobDesc;
use sguard_types::text::printable;

use crate::facts::Facts;

/// `None` unless the job's command or script names a store that its owner could have used.
pub fn notice(job: &JobDesc, admission: &Admission, facts: &Facts) -> Option<String> {
    let class = admission.name().filter(|_| facts.derived.has_inherited_class)?;
    let owner = facts.user(job.owner())?;
    let missed = |text: &str| facts.policy().missed_store(text, class, (&*owner).into());
    let store = job.commands().find_map(|text| missed(&text))?;
    let (path, needed) = (printable(&store.path.to_string_lossy(), 200), &store.class);
    Some(format!(
        "sguard: this job has class \"{class}\", so it finds no data in {path}; \
         to use that store, submit it with --data-class={needed}."
    ))
}
