//! The state of a store on this host.

use std::collections::HashSet;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::{fs, io};

use anyhow::Result;
use serde::{Deserialize, Serialize};
use sguard_confine::stores::{Finder, is_behind_root, is_filled, resolve};
use sguard_policy::Store;
use sguard_state::files::check_trusted;
use sguard_state::job_record;
use sguard_sys::fs::if_present;
use sguard_sys::mount_table::Mounts;
use sguard_sys::process::Process;

use super::{Action, Method};

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Survey {
    /// The store's `path` without symlinks, if it exists.
    pub path: Option<PathBuf>,
    pub is_filled: bool,
    /// Whether the data is a file system that is mounted at `path`.
    pub is_mount: bool,
    pub has_source: bool,
    /// Set if the file system that should hold the store is not mounted.
    pub mount_problem: Option<String>,
    /// The paths at which users reach the store outside jobs.
    pub exposures: Vec<PathBuf>,
    /// Those that keep their access when the store is renamed, or its parent is closed.
    pub processes: Vec<String>,
    /// Why a user could put a directory of their own in place of `path`, or of the source's parent.
    pub replaceable: Vec<String>,
}

impl Survey {
    /// It reads all of /proc only if `action` needs the processes.
    pub fn of(store: &Store, action: Action) -> Result<Self> {
        let finder = Finder::new([store])?;
        // Opening the parent makes NFS ask its server, so that a rename by another host shows.
        let _ = store.path.parent().map(fs::read_dir);
        let path = if_present(resolve(&store.path))?;
        let source =
            store.source.as_deref().map(|it| if_present(resolve(it))).transpose()?.flatten();
        let mounts = Mounts::read()?;
        let is_mount = |path: &Path| {
            let holds_the_data = |source: &Path| {
                (mounts.is_mounted(source) || is_filled(source)) && !is_same_dir(path, source)
            };
            // An empty file system at `path` may be a placeholder for a store that is closed.
            mounts.is_mounted(path)
                && (is_filled(path) || !source.as_deref().is_some_and(holds_the_data))
        };
        let dirs = [path.as_deref(), source.as_deref().and_then(Path::parent)];
        let replaceable = (dirs.into_iter().flatten().filter(|dir| !is_behind_root(dir)))
            .filter_map(|dir| Some(check_trusted(dir, None).err()?.to_string()));
        Ok(Self {
            replaceable: replaceable.collect(),
            is_filled: is_filled(&store.path),
            is_mount: path.as_deref().is_some_and(is_mount),
            has_source: source.is_some(),
            mount_problem: finder.check_mounted(store).err().map(|cause| cause.to_string()),
            exposures: finder.exposures(store)?,
            processes: match (action, &path, &source) {
                (Action::FindUsers, Some(path), _) => processes(|it, _| it.uses(path))?,
                (Action::Finish(_), _, Some(source)) => processes_with_access(source, &mounts)?,
                _ => Vec::new(),
            },
            path,
        })
    }

    pub fn method(&self) -> Method {
        if self.is_mount { Method::Remount } else { Method::Rename }
    }
}

pub fn is_same_dir(one: &Path, other: &Path) -> bool {
    let identity = |dir: &Path| dir.metadata().ok().map(|it| (it.dev(), it.ino()));
    identity(one).is_some() && identity(one) == identity(other)
}

/// Users' processes that use `dir`, or have it mounted as a container can. Of each mount namespace
/// only one process is named. The mounts of jobs that may use a sensitive store do not count.
fn processes_with_access(dir: &Path, own_mounts: &Mounts) -> io::Result<Vec<String>> {
    let jobs = job_record::list()?.into_iter().filter_map(|it| it.read().ok().flatten());
    let (entitled, others): (Vec<_>, Vec<_>) =
        jobs.partition(|job| job.view.is_some_and(|view| view.is_sealed));
    let has_only_ordinary_jobs =
        |uid| others.iter().any(|job| job.uid == uid) && entitled.iter().all(|job| job.uid != uid);
    let mut namespaces = HashSet::new();
    let mut has_mount = |process: &Process| {
        process.mounts().is_some_and(|namespace| namespaces.insert(namespace))
            && Mounts::of_process(process).is_ok_and(|its| own_mounts.is_bound_in(&its, dir))
    };
    processes(|process, uid| {
        let is_entitled = || process.job_cgroup().is_some() && !has_only_ordinary_jobs(uid);
        uid != 0 && (process.uses(dir) || (!is_entitled() && has_mount(process)))
    })
}

/// Names the processes that match. `is_match` gets each process and its owner's uid.
fn processes(mut is_match: impl FnMut(&Process, u32) -> bool) -> io::Result<Vec<String>> {
    let found = Process::all()?.filter_map(|process| {
        let (id, uid) = (process.id().as_raw_pid(), process.owner()?);
        is_match(&process, uid).then(|| format!("process {id} of uid {uid}"))
    });
    Ok(found.collect())
}
