//! Checks of slurm.conf, the files beside it, and the plugins and scripts that they name.

use std::path::Path;

use anyhow::Context;
use rustix::fs::{Access, access};
use sguard_setup::plugin_version::mismatch;
use sguard_setup::privacy::Leak;
use sguard_setup::slurm_files::{prolog_flag_faults, scripts};
use sguard_slurm::release;
use sguard_slurm_config::{SlurmConf, required_spank_plugin};
use sguard_state::files::check_trusted;

use crate::{Findings, Site};

pub fn job_submit_plugin(site: &Site, found: &mut Findings) {
    if !site.conf.lists("JobSubmitPlugins", "sguard") {
        let remedy = "run `sguard enable`, or add sguard at the end of that list in slurm.conf";
        return found.error("JobSubmitPlugins lacks sguard, so no job is checked", remedy);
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
    let remedy = "install the plugin so that only root can change it";
    found.require(check_trusted(&file, site.slurm_uid), remedy);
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

/// The setting may be a pattern that also matches the site's own scripts.
pub fn script(site: &Site, found: &mut Findings, key: &str, program: &str) {
    let runs_here = if key == "PrologSlurmctld" { site.is_controller } else { site.node.is_some() };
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
    let check = |file: &Path| {
        access(file, Access::EXEC_OK).context(format!("{} cannot be run", file.display()))?;
        anyhow::Ok(check_trusted(file, site.slurm_uid)?)
    };
    let checked = check(file).and_then(|()| if runs_here { check(&program_file) } else { Ok(()) });
    found.require(checked, "install it with mode 755, so that only root can change it");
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
        let remedy = "set ProctrackType=proctrack/cgroup in slurm.conf";
        found.error("a process can outlive its job and keep the job's data", remedy);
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

/// The flags of `AccountingStoreFlags` that put a job's text into slurmdbd's database.
const STORE_FLAGS: [(&str, &str); 4] = [
    ("job_script", "scripts"),
    ("job_env", "environments"),
    ("job_comment", "comments"),
    ("job_extra", "extra fields"),
];

/// A job's name or command line can hold sensitive data.
/// `PrivateData` has to be right both in the files and in the running daemons.
pub fn job_privacy(Site { conf, policy, .. }: &Site, found: &mut Findings) {
    if policy.as_ref().is_ok_and(|policy| !policy.classes.values().any(|it| it.sensitive)) {
        return;
    }
    let mut report = |leak: Leak| found.error(leak, leak.remedy());
    if !conf.hides_jobs() || sguard_slurm::running_config().is_ok_and(|it| !it.hides_jobs()) {
        report(Leak::Queue);
    }
    Leak::left_to_the_site(conf).for_each(&mut report);
    if !conf.has_accounting() {
        return;
    }
    let running = sguard_slurm::slurmdbd_hides_jobs();
    if matches!(running, Ok(false))
        || SlurmConf::read(&conf.beside("slurmdbd.conf")).is_ok_and(|it| !it.hides_jobs())
    {
        report(Leak::Accounting);
    } else if let Err(cause) = running {
        let remedy = "start slurmdbd, and run `sguard doctor` as root";
        found.warning(format!("slurmdbd is not checked: {cause}"), remedy);
    }
    for (flag, what) in STORE_FLAGS.iter().filter(|it| conf.lists("AccountingStoreFlags", it.0)) {
        let remedy = format!("take {flag} out of AccountingStoreFlags");
        found.warning(format!("slurmdbd stores jobs' {what}"), remedy);
    }
    found.warning(
        "slurmdbd stores each job's name and submit line, and Slurm cannot turn that off",
        "protect its database as you do the data, and tell users to keep identifiers out of job names and arguments",
    );
}
