//! Gives the job its view of the node's files, and the status file that describes it.

use std::collections::BTreeSet;
use std::mem::take;
use std::path::PathBuf;

use anyhow::{Result, bail, ensure};
use sguard_access::groups;
use sguard_confine::layers::{ConfinedJob, trigger_automounts};
use sguard_confine::stores::{self, Arrangement, UnusableStore};
use sguard_policy::StoreUser;
use sguard_start_faults::StartFault;
use sguard_state::format;
use sguard_state::job_record::View;
use sguard_state::status::Status;
use sguard_sys::mount_table::Mounts;
use sguard_sys::{disks, users};
use sguard_types::{Access, Egress, Mode, Scope};
use sguard_view::{Layer, ScratchMounts};

use super::Setup;
use super::firewall::{has_peers, web_proxies};
use crate::Start;
use crate::decision::stamp_of;
use crate::not_started::NotStarted;

/// Notes the job's studies, which decide with whom it may share the node.
pub fn find_studies(setup: &mut Setup) -> Result<()> {
    let Start { job, policy, .. } = setup.start;
    let Some(class) = setup.record.class.as_ref().filter(|_| setup.protections.confine) else {
        return Ok(());
    };
    setup.groups = groups_among(job.uid, policy.store_groups(class))?;
    setup.record.studies = policy.studies_of(&store_user(setup));
    Ok(())
}

pub fn store_user<'s>(setup: &'s Setup) -> StoreUser<'s> {
    StoreUser {
        class: setup.record.class.as_ref(),
        mode: setup.record.mode,
        is_confined: setup.protections.confine,
        account: setup.start.job.account.as_deref(),
        groups: &setup.groups,
        study: stamp_of(setup.start.job).and_then(|stamp| stamp.study.as_deref()),
    }
}

pub fn plan(setup: &mut Setup) -> Result<()> {
    let planned = arrange_stores(setup).and_then(|mut stores| {
        stores.layers.append(&mut setup.firewall_layers);
        Ok((kind_of_view(setup, &stores)?, stores))
    });
    (setup.record.view, setup.stores) = match planned {
        Err(_) if is_optional(setup) => Default::default(),
        planned => planned?,
    };
    setup.record.has_firewall = setup.firewall_rules.is_some();
    setup.record.watched = take(&mut setup.stores.watched);
    Ok(())
}

pub fn write_status(setup: &mut Setup) -> Result<()> {
    match status(setup).save(setup.record.run, setup.record.uid) {
        // Only a confined job has the file mounted, and cannot do without it.
        Err(error) if setup.record.is_confined() => fail(setup, error.into()),
        _ => Ok(()),
    }
}

pub fn status(Setup { start, record, protections, stores, .. }: &Setup) -> Status {
    let class = record.class.as_ref().and_then(|name| start.policy.classes.get(name));
    let with = |wanted| {
        let stores = stores.open.iter().filter(|&(_, &access)| access == wanted);
        stores.map(|(path, _)| path.clone()).collect()
    };
    let scratch = record.scratch.as_ref();
    Status {
        version: format::JOB_STATUS.newest,
        job: record.run.job.get(),
        class: record.class.clone(),
        mode: record.mode,
        isolation: record.isolation,
        confined: record.is_confined(),
        writable: with(Access::Write),
        read_only: with(Access::Read),
        scratch: scratch.map(|scratch| scratch.for_job().into()),
        scratch_encrypted: scratch.is_some_and(|scratch| scratch.encrypted),
        scratch_method: scratch.and_then(|scratch| scratch.method()),
        scratch_max_bytes: scratch.and_then(|scratch| scratch.limit()),
        egress: protections.egress.clone(),
        ingress: protections.ingress.clone(),
        console: protections.console,
        web_proxies: web_proxies(class, protections),
        has_peers: has_peers(protections),
        is_session: record.is_session,
        home: record.home.clone(),
        home_problem: None,
    }
}

pub fn create(setup: &mut Setup) -> Result<()> {
    build(setup).or_else(|error| fail(setup, error))
}

/// Refuses the job, unless it can run without a view.
fn fail(setup: &mut Setup, error: anyhow::Error) -> Result<()> {
    if !is_optional(setup) {
        return Err(error);
    }
    // The record goes on naming a view that could not be removed.
    if sguard_view::destroy(setup.record.run).is_ok() {
        setup.record.view = None;
    }
    Ok(())
}

/// While nothing is enforced, a view only offers stores, and the job can run without it.
fn is_optional(setup: &Setup) -> bool {
    setup.record.mode == Mode::Observe && !setup.start.policy.enforces_any()
}

fn arrange_stores(setup: &Setup) -> Result<Arrangement> {
    let (Start { job, policy, .. }, is_confined) = (setup.start, setup.protections.confine);
    if is_confined && !policy.confine.allow_swap {
        disks::check_swap()?;
    }
    let class = setup.record.class.as_ref();
    let region = job.partition.as_deref().and_then(|name| policy.region_of(name));
    stores::arrange(policy, &store_user(setup), region, job.uid == 0).map_err(|error| {
        let Some((UnusableStore { name, .. }, class)) = error.downcast_ref().zip(class) else {
            return error;
        };
        // The rest of the class can do without a study.
        let is_study = policy.stores[name].members.is_limited();
        let scope = if is_study { Scope::Study(name.clone()) } else { Scope::Class(class.clone()) };
        NotStarted::Node(StartFault::of_store(name, &error, [scope])).into()
    })
}

pub fn groups_among(uid: u32, wanted: BTreeSet<&str>) -> Result<BTreeSet<String>> {
    if wanted.is_empty() {
        return Ok(BTreeSet::new());
    }
    let facts = groups::facts(uid, &groups::resolve(wanted)?)?;
    let unknown = "a store depends on groups, and this node cannot look up the job's owner";
    ensure!(facts.name.is_some(), NotStarted::NotHere(unknown.into()));
    Ok(facts.groups)
}

/// `None` for a job that can see the node as it is.
fn kind_of_view(setup: &Setup, stores: &Arrangement) -> Result<Option<View>> {
    let (Start { conf, node, .. }, is_confined) = (setup.start, setup.protections.confine);
    // Setuid programs do not work in a user namespace, so only a job that needs one gets it.
    let is_sealed = is_confined || stores.sees_hidden_stores;
    if !is_sealed && stores.layers.is_empty() {
        return Ok(None);
    }
    let cause = "sbcast could write outside it, as slurm.conf's JobContainerType lacks sguard";
    ensure!(!is_confined || conf.has_own_namespace_plugin(), "{cause}; run `sguard enable`");
    if let Some(plugin) = conf.namespace_plugin(node.name()) {
        bail!("{plugin} would move it to another namespace");
    }
    Ok(Some(View { is_confined, is_sealed, is_session: setup.record.is_session }))
}

fn build(Setup { start, protections, record, stores, .. }: &mut Setup) -> Result<()> {
    let (Start { job, node, conf, policy }, mut layers) = (*start, take(&mut stores.layers));
    let Some(view) = record.view else { return Ok(()) };
    if view.is_confined {
        let (keep, has_any_egress) = (&policy.confine.keep, protections.egress == Egress::Any);
        let mounts = Mounts::read()?;
        trigger_automounts(keep.clone(), &mounts)?;
        // A home directory can have a file server of its own, and its name is not for other users.
        let unreached = trigger_automounts(Vec::from_iter(users::home(job.uid)), &mounts);
        unreached.map_err(|error| NotStarted::NotHere(error.to_string()))?;
        let job =
            ConfinedJob { record, gid: job.gid, node: node.name(), conf, keep, has_any_egress };
        for (point, layer) in job.layers()? {
            // What is hidden from the job stays hidden.
            if layers.get(&point) != Some(&Layer::Cover) {
                layers.insert(point, layer);
            }
        }
    }
    let real = |dir: &PathBuf| dir.canonicalize().unwrap_or_else(|_| dir.clone());
    let own = record.scratch.as_ref().map(|scratch| real(&scratch.path));
    let scratch = ScratchMounts { root: &real(&policy.scratch.path), own: own.as_deref() };
    Ok(sguard_view::create(view, record.run, &layers, scratch)?)
}
