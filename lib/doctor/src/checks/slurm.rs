//! Checks of slurm.conf, the files beside it, and the plugins and scripts that they name.

use std::path::Path;

use rustix::fs::{Access, access};
use sguard_setup::plugin_version::mismatch;
use sguard_setup::slurm_files::scripts;
use sguard_slurm::release;
use sguard_slurm_config::{SlurmConf, required_spank_plugin};
use sguard_state::files::check_trusted;

use crate::{Findings, Site};

pub fn job_submit_plugin(site: &Site, found: &mut Findings) {
    if !site.conf.lists("JobSubmitPlugins", "sguard") {
        return found.error(
            "JobSubmitPlugins lacks sguard, so no job is checked",
            "run `sguard enable`, or add sguard at the end of that list in slurm.conf",
        );
    }
    if site.is_controller {
        plugin_file(site, found, Path::new("job_submit_sguard.so"));
    }
    if !site.conf.has_sguard_last() {
        found.warning(
            "another plugin runs after sguard, so its changes to a job are checked only at the job's start",
            "put sguard last in JobSubmitPlugins",
        );
    }
}

pub fn spank_plugin(site: &Site, found: &mut Findings) {
    let remedy =
        "list spank_sguard.so exactly once, as `required`; an optional plugin cannot stop a job";
    match required_spank_plugin(&site.conf) {
        Ok(file) => plugin_file(site, found, &file),
        Err(cause) => found.error(cause, remedy),
    }
}

pub fn namespace_plugin(site: &Site, found: &mut Findings) {
    if !site.conf.has_own_namespace_plugin() {
        let (key, entry) = release::namespace_setting(&site.conf);
        found.error(
            format!("{key} lacks sguard, so confined jobs are held"),
            format!("run `sguard enable`, or add {entry} to {key} in slurm.conf and restart Slurm"),
        );
    } else if site.node.is_some() {
        plugin_file(site, found, Path::new(release::namespace_plugin_file()));
    }
}

fn plugin_file(site: &Site, found: &mut Findings, name: &Path) {
    let Some(file) = site.conf.find_plugin(name).or(name.is_absolute().then(|| name.into())) else {
        let message = format!("{} is not in PluginDir", name.display());
        return found.error(message, "install sguard's package for this host");
    };
    if let Err(cause) = check_trusted(&file, site.slurm_uid) {
        found.error(cause, "install the plugin so that only root can change it");
    }
}

pub fn release(site: &Site, found: &mut Findings) {
    let remedy = "build sguard against this Slurm (`make deb` or `make rpm`) and install it, \
                  or go back to the Slurm that it was built for";
    let names = ["spank_sguard.so"]
        .into_iter()
        .chain(site.is_controller.then_some("job_submit_sguard.so"))
        .chain(["job_container_sguard.so", "namespace_sguard.so"]);
    let files = names.filter_map(|name| site.conf.find_plugin(Path::new(name)));
    files.filter_map(|it| mismatch(&site.conf, &it)).for_each(|cause| found.error(cause, remedy));
}

pub fn prolog(site: &Site, found: &mut Findings) {
    script(site, found, "Prolog", "sguard-prolog", site.node.is_some());
}

pub fn epilog(site: &Site, found: &mut Findings) {
    script(site, found, "Epilog", "sguard-epilog", site.node.is_some());
}

pub fn prolog_ctld(site: &Site, found: &mut Findings) {
    script(site, found, "PrologSlurmctld", "sguard-prolog-ctld", site.is_controller);
}

/// The setting may be a pattern that also matches the site's own scripts.
fn script(site: &Site, found: &mut Findings, key: &str, program: &str, runs_here: bool) {
    let files = scripts::files(&site.conf, key);
    let ours = (files.iter().enumerate())
        .find_map(|(rank, file)| Some((rank, file, scripts::program_behind(file, program)?)));
    let Some((rank, file, program_file)) = ours else {
        if runs_here || !scripts::may_run_elsewhere(&site.conf, key, program) {
            found.error(
                format!("{key}={} does not run {program}", site.conf.get(key).unwrap_or_default()),
                format!("install {program}, and run `sguard enable` or add the lines that `sguard init` prints"),
            );
        }
        return;
    };
    let fault = |file: &Path| match access(file, Access::EXEC_OK) {
        Err(cause) => Some(format!("{} cannot be run: {cause}", file.display())),
        Ok(()) => check_trusted(file, site.slurm_uid).err().map(|cause| cause.to_string()),
    };
    if let Some(fault) = fault(file).or_else(|| runs_here.then(|| fault(&program_file))?) {
        found.error(fault, "install it with mode 755, so that only root can change it");
    }
    if key == "Epilog" && rank > 0 {
        let first = files[0].display();
        found.warning(
            format!("if {first} fails, Slurm skips the wipe, and leaves it to sguard-healthd"),
            "have sguard's epilog run first: Slurm runs a pattern's matches from z to a",
        );
    }
}

pub fn prolog_flags(site: &Site, found: &mut Findings) {
    for fault in prolog_flag_faults(&site.conf) {
        found.error(fault, "set PrologFlags=Alloc,Contain,DeferBatch in slurm.conf");
    }
}

pub fn prolog_flag_faults(conf: &SlurmConf) -> Vec<String> {
    let has = |flag: &str| conf.lists("PrologFlags", flag);
    // Contain implies Alloc.
    let missing = ["Contain", "DeferBatch"].into_iter().filter(|flag| !has(flag));
    let missing = missing.map(|flag| format!("PrologFlags lacks {flag}"));
    missing.chain(has("NoHold").then(|| "PrologFlags has NoHold".into())).collect()
}

pub fn accounts_enforced(site: &Site, found: &mut Findings) {
    let Ok(policy) = &site.policy else { return found.no_policy() };
    let mut warn = |what, flag| {
        let remedy = format!("use slurmdbd, and add {flag} to AccountingStorageEnforce");
        found.warning(format!("Slurm lets a user name any {what}"), remedy);
    };
    if policy.has_accounts() && !site.conf.enforces_accounts() {
        warn("account", "associations");
    }
    let enforces_qos = site.conf.has_accounting()
        && ["qos", "all"].iter().any(|flag| site.conf.lists("AccountingStorageEnforce", flag));
    if policy.classes.values().any(|class| class.qos.is_some()) && !enforces_qos {
        warn("QOS", "qos");
    }
}

pub fn process_tracking(site: &Site, found: &mut Findings) {
    if !site.conf.tracks_by_cgroup() {
        found.error(
            "a process can outlive its job and keep the job's data",
            "set ProctrackType=proctrack/cgroup in slurm.conf",
        );
    }
}

pub fn device_limits(site: &Site, found: &mut Findings) {
    let problem = "a job can use GPUs that it was not given, and those are not wiped";
    if !site.conf.lists("TaskPlugin", "cgroup") {
        found.error(problem, "add task/cgroup to TaskPlugin in slurm.conf");
    }
    if !site.conf.constrains_devices() {
        found.error(problem, "set ConstrainDevices=yes in cgroup.conf");
    }
}
