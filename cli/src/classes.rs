//! `sguard classes`: what a researcher may use, in the words of sbatch.

use std::path::PathBuf;

use anyhow::Result;
use jiff::Timestamp;
use serde_json::{Value, json};
use sguard_access::people::uid_or_own;
use sguard_explain::classes::{UsableClass, usable_by};
use sguard_policy::Class;
use sguard_policy_file::Loaded;
use sguard_setup::obstacles;
use sguard_slurm_config::SlurmConf;

use crate::Output;
use crate::policy::report;

pub fn run(user: Option<&str>, policy: Option<PathBuf>, out: &mut Output) -> Result<bool> {
    let policy = match Loaded::live(policy) {
        Ok(loaded) => loaded.policy,
        Err(error) => {
            let is_well = report(&error, out);
            let command = "sbatch --test-only --data-class=? --wrap=true";
            eprintln!("sguard: without the policy, `{command}` lists your classes");
            return is_well;
        }
    };
    let (user, usable) = usable_by(&policy, uid_or_own(user)?)?;
    let obstacles = obstacles::by_class(&policy, || SlurmConf::here().ok());
    let (mut classes, mut lines) = (Vec::new(), Vec::new());
    for &UsableClass { name, class, is_default, granted_until } in &usable {
        let obstacles = obstacles.get(name).cloned().unwrap_or_default();
        // Only these keys, so that the output does not say who else may use the class.
        let keys = Class::term_keys().chain(["description", "sensitive", "require_account"]);
        let all = serde_json::to_value(class)?;
        let mut shown = Value::from_iter(keys.map(|key| (key, all[key].clone())));
        shown["name"] = json!(name);
        shown["default"] = json!(is_default);
        shown["partitions"] = policy.usable_partitions(class).collect();
        shown["granted_until"] = json!(granted_until);
        shown["obstacles"] = json!(obstacles);
        classes.push(shown);

        let default = if is_default { " (default)" } else { "" };
        let sensitive = if class.sensitive { " (sensitive)" } else { "" };
        let description = class.description.as_ref().map_or(String::new(), |it| format!(": {it}"));
        lines.push(format!("--data-class={name}{default}{sensitive}{description}"));
        let mut terms = class.terms(&policy, Timestamp::now());
        terms.extend(granted_until.map(|until| ("granted", format!("until {until:.0}"))));
        terms.extend(obstacles.into_iter().map(|it| ("needs admin", it)));
        lines.extend(terms.iter().map(|(label, text)| format!("  {label:<11} {text}")));
    }
    if usable.is_empty() {
        let contact = policy.contact.as_deref().unwrap_or("your admin");
        lines.push(format!("sguard: no class is open to you; ask {contact} for access"));
    }
    out.print(&json!({ "user": user, "classes": classes }), lines)?;
    Ok(!usable.is_empty())
}
