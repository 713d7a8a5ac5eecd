//! Checks of the policy file, and of how it fits the cluster.

use nix::unistd::Group;
use sguard_host::files::check_trusted;
use sguard_policy::Mode;
use sguard_policy::text::{listed, quoted};
use sguard_slurm::SlurmConf;

use super::{Check, Finding, Scope, Site, error, warning};

pub const CHECKS: &[Check] = &[
    Check {
        name: "policy",
        scope: Scope::Servers,
        needs_root: false,
        sound: "sguard.toml is valid and enforced",
        run: content,
    },
    Check {
        name: "policy-owner",
        scope: Scope::Servers,
        needs_root: false,
        sound: "only root and SlurmUser can change it",
        run: owner,
    },
    Check {
        name: "partitions",
        scope: Scope::Servers,
        needs_root: false,
        sound: "each class's partitions exist and can keep its jobs apart",
        run: partitions,
    },
    Check {
        name: "groups",
        scope: Scope::Controller,
        needs_root: false,
        sound: "each class's groups exist",
        run: groups,
    },
];

/// For a check that cannot say anything without the policy.
pub fn without_policy() -> Vec<Finding> {
    vec![warning("not checked", "mend the policy first")]
}

fn content(site: &Site) -> Vec<Finding> {
    let policy = match &site.policy {
        Ok(policy) => policy,
        Err(faults) => {
            return faults
                .lines()
                .map(|line| error(line, "mend it; `sguard policy check` tries an edit"))
                .collect();
        }
    };
    let remedy = "do not rely on it; see the limits in the manual";
    let observing = (policy.mode == Mode::Observe).then(|| {
        warning("observe mode: no job is refused or protected", "set mode = \"enforce\" when ready")
    });
    observing
        .into_iter()
        .chain(policy.shortfalls().iter().map(|text| warning(text, remedy)))
        .collect()
}

fn owner(site: &Site) -> Vec<Finding> {
    let untrusted = check_trusted(&SlurmConf::policy_file(), site.slurm_uid).err();
    let remedy = "whoever can write the policy can turn sguard off, so let only root";
    Vec::from_iter(untrusted.map(|cause| error(cause, remedy)))
}

fn partitions(site: &Site) -> Vec<Finding> {
    let Ok(policy) = &site.policy else { return without_policy() };
    let mut findings = Vec::new();
    for (name, class) in &policy.classes {
        for wanted in &class.partitions {
            let Some(partition) = site.conf.partitions().get(wanted) else {
                let message = format!(
                    "class \"{name}\" names partition {}, which slurm.conf lacks",
                    quoted(wanted)
                );
                findings.push(error(
                    message,
                    format!("use one of {}", listed(site.conf.partitions().keys())),
                ));
                continue;
            };
            let sharing =
                partition.get("OverSubscribe").or(partition.get("Shared")).unwrap_or_default();
            if class.protections.needs_whole_nodes() && sharing.to_uppercase().starts_with("FORCE")
            {
                let message = format!(
                    "partition {} forces jobs of class \"{name}\" to share nodes",
                    quoted(wanted)
                );
                findings.push(error(message, "remove OverSubscribe=FORCE from it"));
            }
        }
    }
    findings
}

fn groups(site: &Site) -> Vec<Finding> {
    let Ok(policy) = &site.policy else { return without_policy() };
    let unknown =
        policy.groups().into_iter().filter(|name| !matches!(Group::from_name(name), Ok(Some(_))));
    let remedy =
        "mend the name (letter case matters), or make the group; until then it admits nobody";
    unknown.map(|name| error(format!("there is no Unix group {}", quoted(name)), remedy)).collect()
}
