//! Checks of whether a compute node can protect a job.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::time::Duration;

use nix::unistd::{AccessFlags, access};
use sguard_gpu::worker;
use sguard_policy_file::site_command;
use sguard_state::job_record;
use sguard_types::text::quoted;
use sguard_types::{Scratch, ScratchMethod};
use sguard_wipe::scratch::ScratchRequest;

use super::policy::without_policy;
use super::trust::classes_here;
use super::{Check, Finding, Scope, Site, error, warning};

pub const CHECKS: &[Check] = &[
    Check {
        name: "scratch",
        scope: Scope::Node,
        needs_root: true,
        sound: "scratch can be made as the classes ask",
        run: scratch,
    },
    Check {
        name: "gpu-driver",
        scope: Scope::Node,
        needs_root: true,
        sound: "the GPUs that Slurm hands out can be read and wiped",
        run: gpu_driver,
    },
    Check {
        name: "site-commands",
        scope: Scope::Servers,
        needs_root: true,
        sound: "the programs that the policy names are there, and only root can change them",
        run: site_commands,
    },
    Check {
        name: "clean",
        scope: Scope::Node,
        needs_root: true,
        sound: "no wipe is outstanding",
        run: clean,
    },
];

const DRIVER_TIMEOUT: Duration = Duration::from_secs(10);

fn scratch(site: &Site) -> Vec<Finding> {
    let Ok(policy) = &site.policy else { return without_policy() };
    let mut asked = BTreeMap::new();
    for (name, class) in
        policy.classes.iter().filter(|(_, it)| it.protections.scratch != Scratch::None)
    {
        asked.entry((class.protections.scratch, policy.scratch_limit(Some(name)))).or_insert(name);
    }
    let remedy = "mend that, or set `path` or `methods` under [scratch] in the policy";
    let judge = |((kind, limit), class)| {
        let wanted = ScratchRequest { settings: &policy.scratch, kind, limit };
        let ways = wanted.usable_methods().unwrap_or_else(|cause| vec![Err(cause)]);
        let failures =
            Vec::from_iter(ways.iter().map_while(|way| Some(way.as_ref().err()?.to_string())));
        let cause = wanted.unmet(&failures);
        match ways.into_iter().flatten().next() {
            None => {
                Some(error(format!("jobs of class \"{class}\" are refused here: {cause}"), remedy))
            }
            Some(Some(last @ (ScratchMethod::Memory | ScratchMethod::Overwrite)))
                if !failures.is_empty() =>
            {
                let message = format!("class \"{class}\" gets only {} here: {cause}", last.name());
                Some(warning(message, remedy))
            }
            Some(_) => None,
        }
    };
    asked.into_iter().filter_map(judge).collect()
}

fn gpu_driver(_: &Site) -> Vec<Finding> {
    if glob::glob("/dev/nvidia[0-9]*").into_iter().flatten().next().is_none() {
        return Vec::new();
    }
    let remedy = "mend the NVIDIA driver; until then jobs that need a GPU wipe are refused here";
    Vec::from_iter(worker::inventory(DRIVER_TIMEOUT).err().map(|cause| error(cause, remedy)))
}

fn site_commands(site: &Site) -> Vec<Finding> {
    let Ok(policy) = &site.policy else { return without_policy() };
    let checks = policy.checks.values().map(|check| &check.command).filter(|_| site.node.is_some());
    let verifier = policy.attestation.iter().map(|it| &it.command).filter(|_| site.is_controller);
    let rules = classes_here(site, policy).into_iter().flat_map(|class| &class.images);
    let cosign = rules.filter(|it| site.node.is_some() && !it.keys.is_empty()).flat_map(|it| {
        let verify = (!it.registries.is_empty()).then_some(&policy.images.verify);
        verify.into_iter().chain((!it.folders.is_empty()).then_some(&policy.images.verify_blob))
    });
    let commands = checks.chain(&policy.incident.hook).chain(verifier).chain(cosign);
    let programs =
        BTreeSet::from_iter(commands.filter_map(|command| command.0.first())).into_iter();
    let judge = |program: &String| {
        let runs = || access(program.as_str(), AccessFlags::X_OK).map_err(io::Error::from);
        let cause = site_command::check_authors(program.as_ref()).and_then(|()| runs()).err()?;
        Some(error(
            format!("{} will not be run: {cause}", quoted(program)),
            "mend that, or the policy",
        ))
    };
    programs.filter_map(judge).collect()
}

fn clean(_: &Site) -> Vec<Finding> {
    let records = match job_record::list() {
        Ok(records) => records,
        Err(cause) => {
            return vec![error(cause, "mend the directory; no job can run here without it")];
        }
    };
    let unfinished =
        records.into_iter().filter(|stored| stored.has_ended).map(|stored| stored.run.job);
    unfinished
        .map(|job| {
            let remedy = "`sguard status` says why; mend that, and run `sguard wipe`";
            error(format!("the wipe after job {job} has failed, or is still running"), remedy)
        })
        .collect()
}
