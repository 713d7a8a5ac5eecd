//! Finds the processes that are inside a store. Neither a rename nor a closed parent takes that away.

use std::collections::HashSet;
use std::path::Path;
use std::{fmt, fs, io};

use serde::{Deserialize, Serialize};
use sguard_host::job_record;
use sguard_host::mounts::Mounts;

#[derive(Serialize, Deserialize)]
pub struct Process {
    id: u32,
    uid: u32,
}

impl fmt::Display for Process {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "process {} of uid {}", self.id, self.uid)
    }
}

/// Those whose working directory or open file lies in `dir`.
pub fn working_in(dir: &Path) -> io::Result<Vec<Process>> {
    find(|process, _| works_in(process, dir))
}

/// Those of users that work in `dir` or have it mounted, as a container can. It is enough to name
/// one of each container. Jobs that may use a sensitive store are left out.
pub fn with_access_to(dir: &Path, own_mounts: &Mounts) -> io::Result<Vec<Process>> {
    let jobs = job_record::list()?.into_iter().filter_map(|it| it.read().ok().flatten());
    let (entitled, others): (Vec<_>, Vec<_>) =
        jobs.partition(|job| job.view.is_some_and(|view| view.is_sealed));
    let has_only_ordinary_jobs =
        |uid| others.iter().any(|job| job.uid == uid) && entitled.iter().all(|job| job.uid != uid);
    let mut namespaces = HashSet::new();
    let mut has_mount = |process: &Path| {
        process.join("ns/mnt").read_link().is_ok_and(|namespace| namespaces.insert(namespace))
            && Mounts::of_process(process).is_ok_and(|its| own_mounts.is_bound_in(&its, dir))
    };
    find(|process, uid| {
        let is_entitled =
            || text_of(process, "cgroup").contains("/step_") && !has_only_ordinary_jobs(uid);
        uid != 0 && (works_in(process, dir) || (!is_entitled() && has_mount(process)))
    })
}

fn works_in(process: &Path, dir: &Path) -> bool {
    let files = fs::read_dir(process.join("fd")).into_iter().flatten().flatten();
    let mut links = files.map(|file| file.path()).chain([process.join("cwd")]);
    links.any(|link| link.read_link().is_ok_and(|target| target.starts_with(dir)))
}

/// Empty for a process that has ended.
fn text_of(process: &Path, file: &str) -> String {
    String::from_utf8_lossy(&fs::read(process.join(file)).unwrap_or_default()).into_owned()
}

/// `is_it` gets each process's directory in /proc, and its real user.
fn find(mut is_it: impl FnMut(&Path, u32) -> bool) -> io::Result<Vec<Process>> {
    let found = fs::read_dir("/proc")?.flatten().filter_map(|entry| {
        let id = entry.file_name().to_str()?.parse().ok()?;
        let status = text_of(&entry.path(), "status");
        let uids = status.lines().find_map(|line| line.strip_prefix("Uid:"))?;
        let uid = uids.split_whitespace().next()?.parse().ok()?;
        is_it(&entry.path(), uid).then_some(Process { id, uid })
    });
    Ok(found.collect())
}
