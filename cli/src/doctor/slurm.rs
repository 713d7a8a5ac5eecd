//! Checks of slurm.conf and the files beside it.

use std::path::{Path, PathBuf};

use sguard_slurm_config::{SlurmConf, required_spank_plugin};
use sguard_state::files::check_trusted;

use super::{Check, Finding, Scope, Site, error, warning};
use crate::setup::scripts;

pub const CHECKS: &[Check] = &[
    Check {
        name: "job-submit-plugin",
        scope: Scope::Anywhere,
        needs_root: false,
        sound: "JobSubmitPlugins ends with sguard",
        run: job_submit_plugin,
    },
    Check {
        name: "spank-plugin",
        scope: Scope::Anywhere,
        needs_root: false,
        sound: "plugstack.conf requires spank_sguard.so",
        run: spank_plugin,
    },
    Check {
        name: "namespace-plugin",
        scope: Scope::Servers,
        needs_root: false,
        sound: "sbcast writes inside a job's view",
        run: namespace_plugin,
    },
    Check {
        name: "prolog",
        scope: Scope::Anywhere,
        needs_root: false,
        sound: "Prolog is sguard-prolog",
        run: |site| script(site, "Prolog", "sguard-prolog", site.node.is_some()),
    },
    Check {
        name: "epilog",
        scope: Scope::Anywhere,
        needs_root: false,
        sound: "Epilog is sguard-epilog",
        run: |site| script(site, "Epilog", "sguard-epilog", site.node.is_some()),
    },
    Check {
        name: "prolog-ctld",
        scope: Scope::Anywhere,
        needs_root: false,
        sound: "PrologSlurmctld is sguard-prolog-ctld",
        run: |site| script(site, "PrologSlurmctld", "sguard-prolog-ctld", site.is_controller),
    },
    Check {
        name: "accounts-enforced",
        scope: Scope::Controller,
        needs_root: false,
        sound: "Slurm enforces the accounts and QOS that the policy relies on",
        run: accounts,
    },
    Check {
        name: "prolog-flags",
        scope: Scope::Anywhere,
        needs_root: false,
        sound: "the prolog ends before any task starts",
        run: |site| prolog_flags(&site.conf),
    },
    Check {
        name: "process-tracking",
        scope: Scope::Anywhere,
        needs_root: false,
        sound: "no process outlives its job",
        run: process_tracking,
    },
    Check {
        name: "device-limits",
        scope: Scope::Node,
        needs_root: false,
        sound: "a job can use only the GPUs that it was given",
        run: device_limits,
    },
];

fn installed(site: &Site, file: &Path) -> Option<Finding> {
    let cause = check_trusted(file, site.slurm_uid).err()?;
    Some(error(cause, "install it so that only root can change it"))
}

fn plugin_file(site: &Site, name: &Path) -> Option<Finding> {
    match site.conf.find_plugin(name).or(name.is_absolute().then(|| name.into())) {
        Some(file) => installed(site, &file),
        None => Some(error(format!("{} is not in PluginDir", name.display()), "install it there")),
    }
}

fn job_submit_plugin(site: &Site) -> Vec<Finding> {
    if !site.conf.lists("JobSubmitPlugins", "sguard") {
        return vec![error(
            "JobSubmitPlugins lacks sguard, so no job is checked",
            "add sguard to it in slurm.conf, last",
        )];
    }
    let order = (!site.conf.has_sguard_last()).then(|| {
        let message = "another plugin runs after sguard, so what it changes is caught only when the job starts";
        warning(message, "put sguard last in JobSubmitPlugins")
    });
    let file = site.is_controller.then(|| plugin_file(site, Path::new("job_submit_sguard.so")));
    file.flatten().into_iter().chain(order).collect()
}

fn spank_plugin(site: &Site) -> Vec<Finding> {
    Vec::from_iter(match required_spank_plugin(&site.conf) {
        Ok(file) => plugin_file(site, &file),
        Err(cause) => {
            Some(error(cause, "give it that line once; an optional plugin cannot stop a job"))
        }
    })
}

fn namespace_plugin(site: &Site) -> Vec<Finding> {
    if !site.conf.has_own_namespace_plugin() {
        let (key, entry) = sguard_slurm::release::namespace_setting(&site.conf);
        return vec![error(
            format!("{key} lacks sguard, so confined jobs are held"),
            format!("run `sguard enable`, or add {entry} to it in slurm.conf and restart Slurm"),
        )];
    }
    let file = || plugin_file(site, Path::new(sguard_slurm::release::namespace_plugin_file()));
    Vec::from_iter(site.node.is_some().then(file).flatten())
}

/// The setting may be a pattern that also matches the site's own scripts.
fn script(site: &Site, key: &str, program: &str, runs_here: bool) -> Vec<Finding> {
    let (setting, files) =
        (site.conf.get(key).unwrap_or_default(), scripts::files(&site.conf, key));
    let found = files
        .iter()
        .enumerate()
        .find_map(|(at, file)| Some((at, file, scripts::program_behind(file, program)?)));
    let Some((at, file, behind)) = found else {
        return Vec::from_iter(
            (runs_here || !scripts::may_run_elsewhere(&site.conf, key, program)).then(|| {
                error(
                    format!("{key}={setting} does not run {program}"),
                    "install it, and see the lines that `sguard init` prints",
                )
            }),
        );
    };
    let unfit = |file: &PathBuf| match nix::unistd::access(file, nix::unistd::AccessFlags::X_OK) {
        Err(cause) => Some(error(
            format!("{} cannot be run: {cause}", file.display()),
            "install it, with mode 755",
        )),
        Ok(()) => installed(site, file),
    };
    let order = (key == "Epilog" && at > 0).then(|| {
        let message = format!(
            "if {} fails, Slurm skips the wipe, and leaves it to sguard-healthd",
            files[0].display()
        );
        warning(
            message,
            "have sguard's epilog run first: Slurm goes through a pattern's matches from z to a",
        )
    });
    unfit(file)
        .or_else(|| runs_here.then(|| unfit(&behind)).flatten())
        .into_iter()
        .chain(order)
        .collect()
}

pub fn prolog_flags(conf: &SlurmConf) -> Vec<Finding> {
    let remedy = "set PrologFlags=Alloc,Contain,DeferBatch in slurm.conf";
    // Contain implies Alloc.
    let missing =
        ["Contain", "DeferBatch"].into_iter().filter(|flag| !conf.lists("PrologFlags", flag));
    let no_hold =
        conf.lists("PrologFlags", "NoHold").then(|| error("PrologFlags has NoHold", remedy));
    missing.map(|flag| error(format!("PrologFlags lacks {flag}"), remedy)).chain(no_hold).collect()
}

fn accounts(site: &Site) -> Vec<Finding> {
    let Ok(policy) = &site.policy else { return super::policy::without_policy() };
    let enforces = |flags: &[&str]| {
        site.conf.has_accounting()
            && flags.iter().any(|flag| site.conf.lists("AccountingStorageEnforce", flag))
    };
    let has_qos = policy.classes.values().any(|class| class.qos.is_some());
    let gaps = [
        (policy.has_accounts() && !site.conf.enforces_accounts(), "account", "associations"),
        (has_qos && !enforces(&["qos", "all"]), "QOS", "qos"),
    ];
    let finding = |(_, what, flag)| {
        warning(
            format!("Slurm lets a user name any {what}"),
            format!("use slurmdbd, and add {flag} to AccountingStorageEnforce"),
        )
    };
    gaps.into_iter().filter(|&(is_open, ..)| is_open).map(finding).collect()
}

fn process_tracking(site: &Site) -> Vec<Finding> {
    if site.conf.tracks_by_cgroup() {
        return Vec::new();
    }
    vec![error(
        "a process can outlive its job and keep its data",
        "set ProctrackType=proctrack/cgroup in slurm.conf",
    )]
}

fn device_limits(site: &Site) -> Vec<Finding> {
    let problem = "a job can use GPUs that it was not given, and those are not wiped";
    [
        (site.conf.lists("TaskPlugin", "cgroup"), "add task/cgroup to TaskPlugin in slurm.conf"),
        (site.conf.constrains_devices(), "set ConstrainDevices=yes in cgroup.conf"),
    ]
    .into_iter()
    .filter(|(is_set, _)| !is_set)
    .map(|(_, remedy)| error(problem, remedy))
    .collect()
}
