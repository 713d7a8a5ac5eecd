//! `sguard classes`: what a researcher may use, in the words of sbatch.

use std::path::PathBuf;

use anyhow::Result;
use jiff::Timestamp;
use serde_json::{Value, json};
use sguard_access::grants;
use sguard_access::people::{People, default_account, uid_or_own};
use sguard_policy::Class;
use sguard_policy_file::Loaded;
use sguard_setup::obstacles;
use sguard_slurm_config::SlurmConf;
use sguard_types::{ClassName, Waivable};

use crate::Output;
use crate::policy::report;

pub fn run(user: Option<&str>, policy: Option<PathBuf>, out: &mut Output) -> Result<bool> {
    let policy = match Loaded::live(policy) {
        Ok(loaded) => loaded.policy,
        Err(error) => {
            let is_well = report(&error, out);
            eprintln!(
                "sguard: without the policy, `sbatch --test-only --data-class=? --wrap=true` lists your classes"
            );
            return is_well;
        }
    };
    let mut people = People::new(&policy)?;
    let uid = uid_or_own(user)?;
    let owner = people.with_uid(uid)?;
    let mut permits = grants::permits_here(uid).unwrap_or_default();
    permits.retain(|it| it.rule == Waivable::Members && it.until > Timestamp::now());
    let granted_until =
        |name: &ClassName| permits.iter().filter(|it| it.class == *name).map(|it| it.until).max();
    let is_usable =
        |&(name, class): &(_, &Class)| class.admits(owner.into()) || granted_until(name).is_some();
    let usable = Vec::from_iter(policy.classes.iter().filter(is_usable));
    // The list is of use away from the cluster too.
    let account = policy.has_accounts().then(|| default_account(uid).ok().flatten()).flatten();
    let of_account = account.and_then(|account| policy.class_of_account(&account));
    let is_default = |name| of_account.or(policy.default_class.as_ref()) == Some(name);
    let obstacles = obstacles::by_class(&policy, || SlurmConf::here().ok());
    let obstacles_of = |name: &ClassName| obstacles.get(name).cloned().unwrap_or_default();
    if out.json {
        let mut classes = Vec::new();
        for &(name, class) in &usable {
            // Only these keys, so that the output does not say who else may use the class.
            let keys = Class::term_keys().chain(["description", "sensitive", "require_account"]);
            let all = serde_json::to_value(class)?;
            let mut shown = Value::from_iter(keys.map(|key| (key, all[key].clone())));
            shown["name"] = json!(name);
            shown["default"] = json!(is_default(name));
            shown["partitions"] = policy.usable_partitions(class).collect();
            shown["granted_until"] = json!(granted_until(name));
            shown["obstacles"] = json!(obstacles_of(name));
            classes.push(shown);
        }
        out.document(&json!({ "user": owner.name, "classes": classes }))?;
        return Ok(!usable.is_empty());
    }
    for &(name, class) in &usable {
        let marks = [(is_default(name), " (default)"), (class.sensitive, " (sensitive)")];
        let marks: String =
            marks.into_iter().filter_map(|(holds, mark)| holds.then_some(mark)).collect();
        let description = class.description.as_ref().map(|text| format!(": {text}"));
        out.line(format_args!("--data-class={name}{marks}{}", description.unwrap_or_default()))?;
        class
            .terms(&policy, Timestamp::now())
            .into_iter()
            .chain(granted_until(name).map(|until| ("granted", format!("until {until:.0}"))))
            .chain(obstacles_of(name).into_iter().map(|it| ("needs admin", it)))
            .try_for_each(|(what, value)| out.line(format_args!("  {what:<11} {value}")))?;
    }
    if usable.is_empty() {
        let contact = policy.contact.as_deref().unwrap_or("your admin");
        out.line(format_args!("sguard: no class is open to you; ask {contact} for access"))?;
    }
    Ok(!usable.is_empty())
}
