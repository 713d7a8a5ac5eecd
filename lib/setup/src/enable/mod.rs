//! `sguard enable`, which runs on the controller for the whole cluster. It is safe to run again.

mod backup;
mod keys;
mod services;
mod slurmdbd;

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use serde::Serialize;
use sguard_policy::Store;
use sguard_policy_file::Loaded;
use sguard_slurm::QueueEntry;
use sguard_slurm_config::SlurmConf;
use sguard_state::paths;
use sguard_sys::fs::{failed, open_regular};
use sguard_types::text::{counted, listed, quoted};
use sguard_types::{ClassName, Mode};

use self::slurmdbd::Slurmdbd;
use crate::close::close_and_record;
use crate::hosts::{HostOptions, Hosts};
use crate::local::wait_until;
use crate::privacy::Leak;
use crate::slurm_files::{Plan, scripts};
use crate::step::{NewFile, Restart, Step};
use crate::{Say, fit};

#[derive(Serialize)]
pub struct Enabled {
    /// The classes in enforce mode.
    pub enforced: Vec<ClassName>,
    pub hosts: BTreeSet<String>,
    pub restarted: bool,
}

pub fn enable(options: HostOptions, say: Say) -> Result<Enabled> {
    let conf = SlurmConf::here()?;
    let hosts = Hosts::find(&conf, options, true)?;
    ensure!(paths::policy().exists(), "there is no policy; run `sguard init` first");
    let loaded = Loaded::file(None)?;
    let (policy, mut warnings) = (&loaded.policy, Vec::new());

    // 1. All checks come before the first change.
    if let Some(it) = fit::on_cluster(policy, &mut warnings).first() {
        bail!("{}; {}. `sguard policy check` lists all problems", it.problem, it.remedy);
    }
    let must_hide_jobs = policy.classes.values().any(|class| class.sensitive);
    let slurmdbd = check_cluster(&hosts, &conf, must_hide_jobs)
        .and_then(|()| Slurmdbd::check(&conf, &hosts, must_hide_jobs, &mut warnings))
        .context("nothing was changed")?;
    warnings.into_iter().try_for_each(|text| say(format!("warning: {text}")))?;

    // 2. The policy, the daemons and the audit log, which the plugins need from their first job.
    services::make_certificates(&hosts)?;
    let printed = services::start(&hosts, &conf, &loaded).context("Slurm was not changed")?;
    let senders = keys::enroll(&hosts, &printed).context("Slurm was not changed")?;
    wait_until(
        || senders.iter().all(|host| Path::new(paths::CENTRAL_DIR).join(host).exists()),
        "some hosts' audit records do not reach the controller; see rsyslog's log, and open TCP port 20514",
    )?;
    let names = BTreeSet::from_iter(hosts.all.iter().map(|host| host.name.clone()));
    let (ready, sending) = (counted(names.len(), "host"), counted(senders.len(), "host"));
    say(format!("the policy is on {ready}; signed audit records arrive from {sending}"))?;

    // 3. Sensitive jobs are refused while sacct shows their names, or while their store is open.
    slurmdbd.hide_jobs(&conf, &hosts)?;
    close_enforced_stores(&hosts, &loaded, say)?;
    let is_closed = |(_, store): &(_, &Store)| store.source.as_ref().is_some_and(|it| it.exists());
    let closed =
        Vec::from_iter(policy.stores.iter().filter(is_closed).map(|(name, _)| name.clone()));
    if !closed.is_empty() {
        hosts.run_each(&hosts.all, |_| Ok(vec![Step::LeaveNotices(closed.clone())]))?;
    }

    // 4. Slurm loads sguard last, so that a failure above leaves jobs running as before.
    let restarted = configure_slurm(&hosts, &conf)?;

    let enforced = policy.classes.iter().filter(|(_, class)| class.mode == Mode::Enforce);
    let enforced = enforced.map(|(name, _)| name.clone()).collect();
    Ok(Enabled { enforced, hosts: names, restarted })
}

fn check_cluster(hosts: &Hosts, conf: &SlurmConf, must_hide_jobs: bool) -> Result<()> {
    ensure!(
        conf.tracks_by_cgroup() || QueueEntry::placed()?.is_empty(),
        "ProctrackType has to change, and Slurm would lose track of running jobs; wait until none is running"
    );
    hosts.run_each(&hosts.all, |host| Ok(vec![Step::CheckInstalled(host.role)]))?;
    if must_hide_jobs && let Some(leak) = Leak::left_to_the_site(conf).next() {
        bail!("{leak}; {}", leak.remedy());
    }
    Ok(())
}

/// Closes each sensitive store of an enforced class whose `source` is named but does not exist
/// yet. A store that stays open is only a warning, as no job starts on it.
fn close_enforced_stores(hosts: &Hosts, loaded: &Loaded, say: Say) -> Result<()> {
    let policy = &loaded.policy;
    policy.open_store_warnings().try_for_each(|text| say(format!("warning: {text}")))?;
    let mut stores = Vec::from_iter(policy.stores.iter().filter(|(_, store)| {
        policy.is_secret(store)
            && policy.classes[&store.class].mode == Mode::Enforce
            && store.source.as_ref().is_some_and(|it| !it.exists())
    }));
    // Outer stores first, as the stores inside them move along.
    stores.sort_by_key(|(_, store)| &store.path);
    let mut absent = Vec::new();
    for (name, store) in stores {
        match store.path.is_dir().then(|| close_and_record(hosts, loaded, name)) {
            None => absent.push(quoted(name)),
            Some(Ok(closed)) => closed.lines().into_iter().try_for_each(&mut *say)?,
            Some(Err(cause)) => {
                say(format!("warning: {cause:#}; then run {}", Store::close_command(name)))?
            }
        }
    }
    if !absent.is_empty() {
        say(format!(
            "warning: this host does not have store {}; create the `path` of a new store, and run `sguard store close` for each store that is not at its `source` yet",
            listed(absent)
        ))?;
    }
    Ok(())
}

/// Returns whether slurmctld had to be restarted.
fn configure_slurm(hosts: &Hosts, conf: &SlurmConf) -> Result<bool> {
    let is_enabled = Plan::of(conf)?.is_empty() && {
        let running = sguard_slurm::running_config()?;
        running.lists("JobSubmitPlugins", "sguard") && running.hides_jobs()
    };
    Restart { enables: true, restarts_all: !is_enabled }.around(hosts, conf, || {
        Step::ConfigureSlurm.run()?;
        // The other hosts get the controller's wrapper scripts, which the site may have edited.
        let copy = |file: PathBuf| copy_of(&file, &file, 0o755).map(Step::Write);
        let conf = SlurmConf::read(&conf.file)?;
        scripts::wrappers_in_use(&conf).map(copy).chain([Ok(Step::ConfigureSlurm)]).collect()
    })?;
    Ok(!is_enabled)
}

/// The controller's file `from`, to be written to `to` on another host.
fn copy_of(from: &Path, to: &Path, mode: u32) -> Result<NewFile> {
    let text =
        open_regular(from).and_then(std::io::read_to_string).map_err(failed("read", from))?;
    Ok(NewFile { path: to.into(), text, mode })
}
