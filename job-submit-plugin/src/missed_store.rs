//! Tells the owner of a job that has forgotten its class or its study. Such a job would find the
//! store empty, and could end well without having done anything.

use sguard_policy::{Admission, StoreUser};
use sguard_slurm_plugin::JobDesc;
use sguard_types::text::printable;

use crate::facts::Facts;

/// `None` unless the job's command or script names a store of a class that its owner may use.
pub fn notice(
    job: &JobDesc,
    account: Option<&str>,
    admission: &Admission,
    facts: &Facts,
) -> Option<String> {
    let (name, class) = admission.class.filter(|_| facts.derived.has_inherited_class)?;
    let (policy, owner) = (facts.policy(), facts.user(job.owner())?);
    let user = StoreUser {
        class: Some(name),
        mode: admission.mode,
        is_confined: class.protections.confine,
        account,
        groups: &owner.groups,
        study: admission.defaults.study,
    };
    let store =
        job.commands().find_map(|text| policy.missed_store(&text, &user, (&*owner).into()))?;
    let cause = match store.class == *name {
        true => "is not in that study".into(),
        false => format!("has class \"{name}\""),
    };
    let (path, remedy) =
        (printable(&store.path.to_string_lossy(), 200), policy.way_to_see(&user, store)?);
    Some(format!(
        "sguard: this job finds no data in {path}, as it {cause}; to use that store, {remedy}."
    ))
}
