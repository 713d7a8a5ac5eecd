//! The classes that a user may use.

use anyhow::Result;
use jiff::Timestamp;
use sguard_access::grants;
use sguard_access::people::{People, default_account};
use sguard_policy::{Class, Policy};
use sguard_types::{ClassName, Waivable};

pub struct UsableClass<'p> {
    pub name: &'p ClassName,
    pub class: &'p Class,
    /// The user's jobs get this class if they name neither a class nor an account.
    pub is_default: bool,
    pub granted_until: Option<Timestamp>,
}

/// Gives the user's name too.
pub fn usable_by(policy: &Policy, uid: u32) -> Result<(Option<String>, Vec<UsableClass<'_>>)> {
    let mut people = People::new(policy)?;
    let owner = people.with_uid(uid)?;
    let mut grants = grants::permits_here(uid).unwrap_or_default();
    grants.retain(|it| it.rule == Waivable::Members && it.until > Timestamp::now());
    // Errors are ignored, so that the list also works on a host that cannot reach Slurm.
    let account = policy.has_accounts().then(|| default_account(uid).ok().flatten()).flatten();
    let of_account = account.and_then(|account| policy.class_of_account(&account));
    let default = of_account.or(policy.default_class.as_ref());
    let classes = policy.classes.iter().map(|(name, class)| {
        let granted_until = grants.iter().filter(|it| it.class == *name).map(|it| it.until).max();
        UsableClass { name, class, is_default: default == Some(name), granted_until }
    });
    let usable = classes.filter(|it| it.class.admits(owner.into()) || it.granted_until.is_some());
    Ok((owner.name.clone(), usable.collect()))
}
