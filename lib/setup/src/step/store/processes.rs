//! Finds the processes that are inside a store. They keep their access when the store is renamed,
//! or its parent directory is closed.

use std::collections::HashSet;
use std::path::Path;
use std::{fmt, io};

use serde::{Deserialize, Serialize};
use sguard_state::job_record;
use sguard_sys::mount_table::Mounts;
use sguard_sys::process::Process;

#[derive(Serialize, Deserialize)]
pub struct Found {
    id: i32,
    uid: u32,
}

impl fmt::Display for Found {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "process {} of uid {}", self.id, self.uid)
    }
}

/// The processes whose working directory or open file is in `dir`.
pub fn using(dir: &Path) -> io::Result<Vec<Found>> {
    find(|process, _| process.uses(dir))
}

/// Users' processes that use `dir`, or have it mounted as a container can. Of each mount namespace
/// only one process is named. The mounts of jobs that may use a sensitive store do not count.
pub fn with_access_to(dir: &Path, own_mounts: &Mounts) -> io::Result<Vec<Found>> {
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
    find(|process, uid| {
        let is_entitled = || process.job_cgroup().is_some() && !has_only_ordinary_jobs(uid);
        uid != 0 && (process.uses(dir) || (!is_entitled() && has_mount(process)))
    })
}

/// `is_match` gets each process and its owner's uid.
fn find(mut is_match: impl FnMut(&Process, u32) -> bool) -> io::Result<Vec<Found>> {
    let found = Process::all()?.filter_map(|process| {
        let uid = process.owner()?;
        is_match(&process, uid).then(|| Found { id: process.id().as_raw_pid(), uid })
    });
    Ok(found.collect())
}
