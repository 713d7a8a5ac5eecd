//! Checks of the policy file, and of how it fits the cluster.

use jiff::Timestamp;
use sguard_policy::{Contradiction, Policy};
use sguard_setup::fit::{self, Accounting};
use sguard_state::files::{check_conf, check_trusted};
use sguard_state::paths;
use sguard_types::Mode;
use sguard_types::text::listed;

use super::{Check, Finding, Scope, Site, error, warning};
use crate::policy::replay;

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
        sound: "only root and SlurmUser can change it, slurm.conf or StateSaveLocation",
        run: |site| owner(site).into_iter().chain(state_owner(site)).collect(),
    },
    Check {
        name: "partitions",
        scope: Scope::Servers,
        needs_root: false,
        sound: "each class's partitions exist and can keep its jobs apart",
        run: |site| {
            errors(site, |policy| fit::partitions(policy, &site.conf, site.layout.as_ref()))
        },
    },
    Check {
        name: "groups",
        scope: Scope::Controller,
        needs_root: false,
        sound: "each class's groups and users exist",
        run: |site| errors(site, fit::members),
    },
    Check {
        name: "accounts",
        scope: Scope::Controller,
        needs_root: true,
        sound: "no account or QOS of a class is missing, and no sub-account is left out",
        run: |site| match Accounting::read(&site.conf) {
            Ok(None) => Vec::new(),
            Ok(Some(accounting)) => errors(site, |policy| accounting.contradictions(policy)),
            Err(cause) => vec![warning(format!("not checked: {cause}"), "start slurmctld")],
        },
    },
    Check {
        name: "contradictions",
        scope: Scope::Controller,
        needs_root: false,
        sound: "no rule defeats another, and each class has nodes",
        run: |site| errors(site, |policy| policy.contradictions(site.layout.as_ref())),
    },
    Check {
        name: "running-jobs",
        scope: Scope::Controller,
        needs_root: true,
        sound: "each running job would still be admitted",
        run: running_jobs,
    },
];

/// For a check that cannot say anything without the policy.
pub fn without_policy() -> Vec<Finding> {
    vec![warning("not checked", "mend the policy first")]
}

fn content(site: &Site) -> Vec<Finding> {
    let policy = match &site.policy {
        Ok(policy) => policy,
        Err(_) if paths::policy().exists() && !owner(site).is_empty() => {
            return without_policy();
        }
        Err(faults) => {
            return faults
                .lines()
                .map(|line| error(line, "mend it; `sguard policy check` tries an edit"))
                .collect();
        }
    };
    let remedy = "add a method to `methods`";
    let observed: Vec<_> = policy
        .classes
        .iter()
        .filter(|(_, class)| class.mode == Mode::Observe)
        .map(|(name, _)| name)
        .collect();
    let observing = (!observed.is_empty()).then(|| {
        let message = format!(
            "observe mode: jobs of class {} are neither refused nor protected",
            listed(observed)
        );
        warning(message, "see `sguard audit refusals`, and set mode = \"enforce\" when ready")
    });
    let ending = fit::ending_agreements(policy, Timestamp::now()).into_iter();
    let ending = ending.map(|text| warning(text, "renew it, and change `expires`"));
    let shortfalls = policy.scratch_warnings().into_iter().map(|text| warning(text, remedy));
    observing.into_iter().chain(ending).chain(shortfalls).collect()
}

fn owner(site: &Site) -> Vec<Finding> {
    let mut files = vec![paths::policy()];
    if let Ok(text) = sguard_policy_file::read_draft(&files[0]) {
        files.extend(text.included_folder());
        files.extend(text.included.into_iter().flatten().map(|source| source.file));
    }
    let untrusted = files.iter().find_map(|file| check_trusted(file, site.slurm_uid).err());
    let untrusted = untrusted.or_else(|| check_conf(&site.conf).err());
    let remedy =
        "whoever can write it could turn sguard off, so no edit counts; check its content too";
    Vec::from_iter(untrusted.map(|cause| error(cause, remedy)))
}

/// The plugin gets the policy through that directory.
fn state_owner(site: &Site) -> Option<Finding> {
    let state = Some(site.conf.state_save_location()).filter(|_| site.is_controller)?;
    let snapshot = paths::snapshot(state);
    let innermost = snapshot.ancestors().find(|it| it.starts_with(state) && it.exists())?;
    let cause = check_trusted(innermost, site.slurm_uid).err()?;
    Some(error(
        cause,
        "until then sguard trusts nothing in StateSaveLocation, and jobs are refused",
    ))
}

fn errors(site: &Site, find: impl Fn(&Policy) -> Vec<Contradiction>) -> Vec<Finding> {
    let Ok(policy) = &site.policy else { return without_policy() };
    find(policy).into_iter().map(|found| error(found.problem, found.remedy)).collect()
}

fn running_jobs(site: &Site) -> Vec<Finding> {
    let Ok(policy) = &site.policy else { return without_policy() };
    match replay::of_queue(policy, false) {
        Ok(replay) if replay.running.is_empty() => Vec::new(),
        Ok(replay) => vec![warning(
            format!("running, and would be refused today: job {}", listed(replay.running)),
            "`sguard explain --job ID` says why; cancel them if they must not finish",
        )],
        Err(cause) => vec![warning(format!("not checked: {cause}"), "start slurmctld")],
    }
}
