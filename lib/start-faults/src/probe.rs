//! Looks for start faults without a job. It changes nothing, and no file system can hang it.

use std::collections::{BTreeMap, BTreeSet};
use std::io::ErrorKind::{QuotaExceeded, StorageFull};
use std::path::Path;

use anyhow::Result;
use sguard_confine::stores::{Finder, KnownStores};
use sguard_policy::{Class, NodeFault, Policy, Store};
use sguard_state::job_record;
use sguard_state::paths::{JOB_RECORDS, SPOOL_DIR};
use sguard_sys::dir_check::{self, Check};
use sguard_sys::disks;
use sguard_sys::mount_table::Mounts;
use sguard_types::{ClassName, Isolation, Layout, Mode, Scope, Scratch, Size};
use sguard_wipe::deletion;
use sguard_wipe::scratch::ScratchRequest;

use crate::StartFault;

pub const NO_POLICY: &str = "no policy";
pub const NO_JOB_RECORD: &str = "no job record";
const SCRATCH: &str = "scratch";

type Named<'p> = (&'p ClassName, &'p Class);

pub struct Probed {
    pub faults: Vec<StartFault>,
    /// The daemon stores this for the prolog.
    pub stores: KnownStores,
}

/// `partitions` are the node's. `known` is the result of the last probe.
pub fn run(
    policy: Option<&Policy>,
    node: &str,
    partitions: &BTreeSet<String>,
    known: &KnownStores,
) -> Result<Probed> {
    let mounts = Mounts::read()?;
    let mut faults = disks(policy, node, partitions, &mounts)?;
    let Some(policy) = policy else {
        let cause = "the node has no valid policy; see `sguard policy check`";
        faults.push(StartFault::new(NO_POLICY, cause, [Scope::All]));
        return Ok(Probed { faults, stores: known.clone() });
    };
    let classes = enforced_on(policy, node, partitions);
    let is_confined = |class: &Class| class.protections.confine && !policy.confine.allow_swap;
    faults.extend(of_classes("swap", &classes, is_confined, || {
        disks::check_swap().err().map(|it| it.to_string())
    }));
    if !faults.iter().any(|it| it.name == SCRATCH) {
        faults.extend(scratch_methods(policy, &classes));
    }

    // An automount stays unmounted until a job needs it.
    let is_due =
        |store: &Store| policy.enforces_any() && !mounts.awaits_automount(store.location());
    let finder = Finder::new(policy.stores.values().filter(|store| is_due(store)))?;
    let stores = known.renewed(policy, is_due, &finder);
    let users = StoreUsers::new(policy, &classes, partitions);
    for named in policy.stores.iter().filter(|(_, store)| is_due(store)) {
        faults.extend(store_fault(policy, named, &users, &finder, &stores));
    }
    Ok(Probed { faults, stores })
}

/// The faults of the disks that hold job records, the audit log and scratch.
pub(crate) fn disks(
    policy: Option<&Policy>,
    node: &str,
    partitions: &BTreeSet<String>,
    mounts: &Mounts,
) -> Result<Vec<StartFault>> {
    let classes = policy.map_or(Vec::new(), |policy| enforced_on(policy, node, partitions));
    let has_scratch = |class: &Class| class.protections.scratch != Scratch::None;
    let scratch =
        policy.filter(|_| classes.iter().any(|it| has_scratch(it.1))).map(|it| &it.scratch.path);
    let dirs = [JOB_RECORDS.into(), SPOOL_DIR.into()].into_iter().chain(scratch.cloned());
    let failures = dir_check::failures(dirs.collect(), mounts, Check::TakesWrites)?;
    let unwritable = |dir: &Path| {
        failures.get(dir).map(|error| format!("{} cannot be written: {error}", dir.display()))
    };

    let records =
        unwritable(JOB_RECORDS.as_ref()).map(|it| StartFault::new(NO_JOB_RECORD, it, [Scope::All]));
    let needs_log = |class: &Class| {
        policy.is_some_and(|it| it.audit.when_full.refuses(Some(class), class.mode))
    };
    let full = || sguard_audit::full_dir(false).map(|dir| format!("the disk of {dir} is full"));
    // It is shown even if it stops no job, as the records of the others are at risk.
    let log = unwritable(SPOOL_DIR.as_ref()).or_else(full).map(|cause| {
        StartFault::new("audit log", cause, classes.iter().filter(|it| needs_log(it.1)).map(scope))
    });
    let scratch = of_classes(SCRATCH, &classes, has_scratch, || {
        let (dir, is_full) =
            (scratch?, |dir| sguard_audit::is_disk_full(dir, |_| Size::LEAST.bytes()));
        let full = || {
            is_full(dir_check::nearest_existing(dir)).then(|| format!("{} is full", dir.display()))
        };
        let lacks_only_space =
            failures.get(dir).is_none_or(|it| matches!(it.kind(), StorageFull | QuotaExceeded));
        unwritable(dir).or_else(full).filter(|_| !(lacks_only_space && will_scratch_be_freed()))
    });
    Ok([records, log, scratch].into_iter().flatten().collect())
}

/// Looks for the `cause` only if one of the classes `needs` what it would break.
fn of_classes(
    name: &str,
    classes: &[Named],
    needs: impl Fn(&Class) -> bool,
    cause: impl FnOnce() -> Option<String>,
) -> Option<StartFault> {
    let scopes = Vec::from_iter(classes.iter().filter(|(_, class)| needs(class)).map(scope));
    (!scopes.is_empty()).then(cause).flatten().map(|cause| StartFault::new(name, cause, scopes))
}

fn enforced_on<'p>(
    policy: &'p Policy,
    node: &str,
    partitions: &BTreeSet<String>,
) -> Vec<Named<'p>> {
    let classes = classes_on(policy, node, partitions).into_iter();
    classes.filter(|(_, class)| class.mode == Mode::Enforce).collect()
}

/// The classes whose jobs Slurm may send to the node.
pub(crate) fn classes_on<'p>(
    policy: &'p Policy,
    node: &str,
    partitions: &BTreeSet<String>,
) -> Vec<Named<'p>> {
    let mut layout = Layout::default();
    partitions.iter().for_each(|partition| _ = layout.add(node, partition));
    let may_come = |class| {
        matches!(policy.node_fault(class, &layout, node), None | Some(NodeFault::LacksFeature(_)))
    };
    policy.classes.iter().filter(|(_, class)| !partitions.is_empty() && may_come(class)).collect()
}

fn scope((name, _): &Named) -> Scope {
    Scope::Class((*name).clone())
}

/// A job may fill its own scratch. If it has the node to itself, that is gone before the next job.
fn will_scratch_be_freed() -> bool {
    let running = job_record::list().into_iter().flatten().filter_map(|it| it.read().ok()?);
    let mut with_scratch = running.filter(|record| record.scratch.is_some());
    with_scratch.any(|record| record.isolation == Isolation::Node) || deletion::are_waiting()
}

/// A fault for each kind and size of scratch that no method can give.
fn scratch_methods(policy: &Policy, classes: &[Named]) -> Vec<StartFault> {
    let mut asked = BTreeMap::<_, Vec<_>>::new();
    for class in classes.iter().filter(|(_, class)| class.protections.scratch != Scratch::None) {
        let wanted = (class.1.protections.scratch, policy.scratch_limit(Some(class.0)));
        asked.entry(wanted).or_default().push(class);
    }
    let fault = |((kind, limit), classes): (_, Vec<&Named>)| {
        let request = ScratchRequest { settings: &policy.scratch, kind, limit };
        let methods = request.usable_methods().unwrap_or_else(|cause| vec![Err(cause)]);
        let failures: Option<Vec<_>> =
            methods.iter().map(|it| Some(it.as_ref().err()?.to_string())).collect();
        let name = format!("scratch for {}", classes.first()?.0);
        Some(StartFault::new(&name, request.unmet(&failures?), classes.into_iter().map(scope)))
    };
    asked.into_iter().filter_map(fault).collect()
}

/// Which of the node's classes use the stores of each class.
struct StoreUsers<'p> {
    readers: BTreeMap<&'p ClassName, Vec<Named<'p>>>,
    regions: Vec<Option<&'p str>>,
}

impl<'p> StoreUsers<'p> {
    fn new(policy: &'p Policy, classes: &[Named<'p>], partitions: &BTreeSet<String>) -> Self {
        let mut readers = BTreeMap::<_, Vec<_>>::new();
        for &(name, class) in classes {
            for owner in class.reads.iter().chain([name]) {
                readers.entry(owner).or_default().push((name, class));
            }
        }
        Self { readers, regions: partitions.iter().map(|name| policy.region_of(name)).collect() }
    }

    fn of(&self, policy: &Policy, (name, store): (&String, &Store)) -> BTreeSet<Scope> {
        let is_in_region = self.regions.iter().any(|&region| !store.is_outside(region));
        let may_use = |(own, class): &&Named| {
            **own == store.class || class.protections.confine || !policy.is_secret(store)
        };
        let readers = self.readers.get(&store.class).filter(|_| is_in_region);
        let study = || store.members.is_limited().then(|| Scope::Study(name.clone()));
        readers
            .into_iter()
            .flatten()
            .filter(may_use)
            .map(|it| study().unwrap_or(scope(it)))
            .collect()
    }
}

fn store_fault(
    policy: &Policy,
    named @ (name, store): (&String, &Store),
    users: &StoreUsers,
    finder: &Finder,
    known: &KnownStores,
) -> Option<StartFault> {
    let scopes = users.of(policy, named);
    if let Err(broken) = finder.check_answers(store) {
        let is_hidden =
            policy.is_secret(store) && policy.classes[&store.class].mode == Mode::Enforce;
        return Some(match is_hidden.then(|| known.check_hidden(store, finder)) {
            Some(Err(why)) => StartFault::of_store(
                name,
                format!("{broken}, and cannot be hidden: {why}"),
                [Scope::All],
            ),
            _ => StartFault::of_store(name, broken, scopes),
        });
    }
    if scopes.is_empty() {
        return None;
    }
    // Without a `source`, the controller already refuses the store's jobs.
    let must_be_closed = store.source.is_some()
        && policy.is_secret(store)
        && policy.classes[&store.class].mode == Mode::Enforce;
    let closed = || if must_be_closed { finder.check_closed(name, store) } else { Ok(()) };
    let cause = finder.find(name, store).and_then(|_| closed()).err()?;
    Some(StartFault::of_store(name, cause, scopes))
}
