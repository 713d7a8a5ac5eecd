//! The cgroup, of version 2, that holds all of a job's processes.
//!
//! Where Slurm uses cgroup v2, it is Slurm's own. Where Slurm uses v1, sguard keeps one for each
//! job in the v2 hierarchy that systemd mounts beside the others.

use std::path::{Path, PathBuf};
use std::{fs, io};

use rustix::fs::statfs;
use sguard_sys::fs::{ensure_dir, entries, failed};
use sguard_types::Run;

const ONLY_V2: &str = "/sys/fs/cgroup";
const BESIDE_V1: &str = "/sys/fs/cgroup/unified";
const OURS: &str = "sguard";
const REFUSED: &str = "refused";

pub fn root() -> io::Result<&'static Path> {
    let is_v2 = |dir: &&Path| statfs(*dir).is_ok_and(|it| it.f_type == libc::CGROUP2_SUPER_MAGIC);
    let remedy = "boot without systemd.legacy_systemd_cgroup_controller";
    let missing = format!("cgroup v2 is mounted at neither {ONLY_V2} nor {BESIDE_V1}; {remedy}");
    [ONLY_V2, BESIDE_V1].map(Path::new).into_iter().find(is_v2).ok_or(io::Error::other(missing))
}

fn current(root: &Path) -> io::Result<PathBuf> {
    let all = fs::read_to_string("/proc/self/cgroup")?;
    let own = all.lines().find_map(|line| line.strip_prefix("0::/"));
    own.map(|own| root.join(own)).ok_or_else(|| io::Error::other("it is in no cgroup of version 2"))
}

fn move_to(cgroup: PathBuf) -> io::Result<PathBuf> {
    ensure_dir(&cgroup, 0o755)?;
    fs::write(cgroup.join("cgroup.procs"), "0").map_err(failed("join", &cgroup))?;
    Ok(cgroup)
}

/// Makes sure that this process is in its job's cgroup, and gives that cgroup.
pub fn join(run: Run) -> io::Result<PathBuf> {
    let root = root()?;
    if root == Path::new(BESIDE_V1) {
        return move_to(root.join(OURS).join(run.to_string()));
    }
    let current = current(root)?;
    let is_step =
        |dir: &&Path| dir.file_name().is_some_and(|it| it.as_encoded_bytes().starts_with(b"step_"));
    let job = current.ancestors().filter(is_step).last().and_then(Path::parent);
    let remedy = "the node needs proctrack/cgroup, and no pam_systemd for sshd";
    let outside = || io::Error::other(format!("it is not in its job's cgroup; {remedy}"));
    job.map(PathBuf::from).ok_or_else(outside)
}

/// Call this after [`join`]. Gives a cgroup that this slurmstepd shares with no step whose output
/// is allowed.
pub fn isolate_step(run: Run) -> io::Result<PathBuf> {
    match root()? {
        root if root == Path::new(ONLY_V2) => current(root),
        root => move_to(root.join(OURS).join(run.to_string()).join(REFUSED)),
    }
}

/// Removes the cgroups that sguard made for jobs that have ended. One that still holds a process of
/// root's is removed after a later job.
pub fn remove_all_but(running: impl Fn(Run) -> bool) {
    for dir in entries(Path::new(BESIDE_V1).join(OURS)) {
        let run = dir.file_name().and_then(|name| Run::parse(name.to_str()?));
        if run.is_some_and(|run| !running(run)) {
            let _ = fs::remove_dir(dir.join(REFUSED));
            let _ = fs::remove_dir(dir);
        }
    }
}
