//! Checks of whether a compute node can protect a job.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use anyhow::Context;
use rustix::fs::{Access, access};
use sguard_gpu::worker;
use sguard_policy_file::site_command;
use sguard_setup::MOST_SHOWN;
use sguard_state::job_record::{self, RecordFile};
use sguard_types::Scratch;
use sguard_types::text::quoted;
use sguard_wipe::pending;
use sguard_wipe::scratch::ScratchRequest;

use crate::{Findings, Site};

pub fn scratch(site: &Site, found: &mut Findings) {
    let Ok(policy) = &site.policy else { return found.no_policy() };
    // One class stands for all that ask for the same kind and size.
    let mut asked = BTreeMap::new();
    for (name, class) in &policy.classes {
        asked.entry((class.protections.scratch, policy.scratch_limit(Some(name)))).or_insert(name);
    }
    asked.retain(|(kind, _), _| *kind != Scratch::None);
    let remedy = "fix the cause, or set `path` or `methods` under [scratch] in the policy";
    for ((kind, limit), class) in asked {
        let request = ScratchRequest { settings: &policy.scratch, kind, limit };
        let methods = request.usable_methods().unwrap_or_else(|cause| vec![Err(cause)]);
        let failures =
            Vec::from_iter(methods.iter().map_while(|it| Some(it.as_ref().err()?.to_string())));
        let cause = request.unmet(&failures);
        let Some(chosen) = methods.into_iter().flatten().next() else {
            found.error(format!("jobs of class \"{class}\" cannot start here: {cause}"), remedy);
            continue;
        };
        let is_fallback = !failures.is_empty();
        if is_fallback && let Some(weaker) = chosen.filter(|it| it.gives() != Scratch::Encrypted) {
            let method = weaker.name();
            found.warning(format!("class \"{class}\" gets only {method} here: {cause}"), remedy);
        }
    }
}

pub fn gpu_driver(_: &Site, found: &mut Findings) {
    if glob::glob("/dev/nvidia[0-9]*").into_iter().flatten().next().is_some() {
        let remedy = "fix the NVIDIA driver; until then jobs that need a GPU wipe are refused here";
        found.require(worker::inventory(Duration::from_secs(10)), remedy);
    }
}

/// Health checks and cosign run on nodes, the verifier on controllers, and the hook on both.
pub fn site_commands(site: &Site, found: &mut Findings) {
    let Ok(policy) = &site.policy else { return found.no_policy() };
    let mut commands = Vec::from_iter(&policy.incident.hook);
    if site.is_controller {
        commands.extend(policy.attestation.iter().map(|it| &it.command));
    }
    if site.node.is_some() {
        commands.extend(policy.checks.values().map(|check| &check.command));
        let rules = site.classes_of_partitions(policy).into_iter().flat_map(|it| &it.images);
        for rule in rules.filter(|it| !it.keys.is_empty()) {
            commands.extend((!rule.registries.is_empty()).then_some(&policy.images.verify));
            commands.extend((!rule.folders.is_empty()).then_some(&policy.images.verify_blob));
        }
    }
    for program in BTreeSet::from_iter(commands.iter().filter_map(|command| command.0.first())) {
        let usable = site_command::check_authors(program.as_ref())
            .and_then(|()| Ok(access(program, Access::EXEC_OK)?));
        let remedy = "install the program so that only root can change it, or correct the policy";
        found.require(usable.context(format!("{} will not be run", quoted(program))), remedy);
    }
}

pub fn clean(_: &Site, found: &mut Findings) {
    let records =
        found.require(job_record::list(), "fix the directory; until then no job runs here");
    // On a read-only disk, a record cannot even be marked as ended.
    let is_dirty = |it: &RecordFile| it.has_ended || pending::failure(it.run).is_some();
    for stored in records.into_iter().flatten().filter(is_dirty) {
        found.error(
            format!("the wipe after job {} has failed, or is still running", stored.run.job),
            "`sguard status` shows the cause, and what finishes the wipe",
        );
    }
}

pub fn start_faults(site: &Site, found: &mut Findings) {
    let (Some(node), Ok(policy)) = (&site.node, &site.policy) else { return found.no_policy() };
    let faults =
        found.require(sguard_start_faults::admin::look_at_disks(node, policy), "fix the cause");
    // Only the audit log's disk can fail without stopping a job, and `audit-disk` names that.
    let all = faults.iter().flat_map(|it| it.all());
    for fault in all.filter(|it| !it.scopes.is_empty()).take(MOST_SHOWN) {
        found.error(
            fault.message(),
            "fix the cause; the node then takes those jobs again by itself",
        );
    }
}
