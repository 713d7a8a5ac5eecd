//! `sguard classes`: what a researcher may use, in the words of sbatch.

use std::path::PathBuf;

use anyhow::Result;
use jiff::Timestamp;
use serde_json::json;
use sguard_access::grants;
use sguard_access::people::{People, default_account, uid_or_own};
use sguard_policy::{Class, Policy};
use sguard_policy_file::Loaded;
use sguard_setup::obstacles;
use sguard_slurm_config::SlurmConf;
use sguard_types::text::listed;
use sguard_types::{ClassName, ImageFault, Waivable};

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
        // Who else may use a class is left out.
        let classes = usable.iter().map(|&(name, class)| {
            json!({
                "name": name, "default": is_default(name), "description": class.description,
                "sensitive": class.sensitive, "partitions": Vec::from_iter(policy.usable_partitions(class)),
                "accounts": class.accounts, "require_account": class.require_account, "qos": class.qos,
                "max_time": class.max_time, "max_gpus": class.max_gpus, "agreement": class.agreement,
                "features": class.features, "regions": class.regions, "granted_until": granted_until(name),
                "node_requires": class.node_requires, "images": class.images, "obstacles": obstacles_of(name),
            })
        });
        out.document(&json!({ "user": owner.name, "classes": Vec::from_iter(classes) }))?;
        return Ok(!usable.is_empty());
    }
    for &(name, class) in &usable {
        let marks = [(is_default(name), " (default)"), (class.sensitive, " (sensitive)")];
        let marks: String =
            marks.into_iter().filter_map(|(holds, mark)| holds.then_some(mark)).collect();
        let description = class.description.as_ref().map(|text| format!(": {text}"));
        out.line(format_args!("--data-class={name}{marks}{}", description.unwrap_or_default()))?;
        terms(&policy, class)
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

fn terms(policy: &Policy, class: &Class) -> impl Iterator<Item = (&'static str, String)> {
    let effect =
        if class.require_account { "one is required" } else { "they give a job this class" };
    let accounts =
        (!class.accounts.is_empty()).then(|| format!("{} ({effect})", class.accounts.join(", ")));
    let agreement = class.agreement.as_ref().map(|it| match it.expires > Timestamp::now() {
        true => format!("{}: jobs must end before {}", it.id, it.expires),
        false => format!("{}: expired at {}, so no job is admitted", it.id, it.expires),
    });
    let terms = [
        ("partitions", Some(Vec::from_iter(policy.usable_partitions(class)).join(", "))),
        ("accounts", accounts),
        ("QOS", class.qos.as_ref().map(|names| names.join(", "))),
        ("time", class.max_time.map(|max| format!("up to {max}"))),
        ("GPUs", class.max_gpus.map(|max| format!("up to {max}"))),
        ("features", (!class.features.is_empty()).then(|| class.features.join(", "))),
        ("regions", class.regions.as_ref().map(|names| names.join(", "))),
        ("agreement", agreement),
        (
            "nodes meet",
            (!class.node_requires.is_empty())
                .then(|| listed(class.node_requires.iter().map(|it| it.name()))),
        ),
        ("containers", class.images.as_ref().map(|it| it.remedy(ImageFault::OtherRegistry))),
    ];
    terms.into_iter().filter_map(|(what, value)| Some((what, value?)))
}
