//! Finds a process that is inside a store. Neither a rename nor a closed parent takes that away.

use std::collections::HashSet;
use std::path::Path;
use std::{fs, io};

use sguard_host::mounts::Mounts;

/// One whose working directory or open file lies in `dir`.
pub fn working_in(dir: &Path) -> io::Result<Option<u32>> {
    find(|process| works_in(process, dir))
}

/// One of a user's, outside jobs, that works in `dir` or has it mounted, as a container can.
pub fn with_access_to(dir: &Path, own_mounts: &Mounts) -> io::Result<Option<u32>> {
    let mut namespaces = HashSet::new();
    let mut has_mount = |process: &Path| {
        process.join("ns/mnt").read_link().is_ok_and(|namespace| namespaces.insert(namespace))
            && Mounts::of_process(process).is_ok_and(|its| own_mounts.is_bound_in(&its, dir))
    };
    find(|process| {
        let has_line = |file, is_it: fn(&str) -> bool| {
            let text = fs::read(process.join(file)).unwrap_or_default();
            String::from_utf8_lossy(&text).lines().any(is_it)
        };
        !has_line("status", |line| line.starts_with("Uid:\t0\t"))
            && !has_line("cgroup", |line| line.contains("/step_"))
            && (works_in(process, dir) || has_mount(process))
    })
}

fn works_in(process: &Path, dir: &Path) -> bool {
    let files = fs::read_dir(process.join("fd")).into_iter().flatten().flatten();
    let mut links = files.map(|file| file.path()).chain([process.join("cwd")]);
    links.any(|link| link.read_link().is_ok_and(|target| target.starts_with(dir)))
}

fn find(mut is_it: impl FnMut(&Path) -> bool) -> io::Result<Option<u32>> {
    let mut all = fs::read_dir("/proc")?.flatten();
    Ok(all.find_map(|it| it.file_name().to_str()?.parse().ok().filter(|_| is_it(&it.path()))))
}
