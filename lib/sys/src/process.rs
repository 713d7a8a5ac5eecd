//! This host's processes, as `/proc` shows them.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::{fs, io};

use rustix::process::Pid;

use crate::fs::{entries, failed};

/// The name of the job's cgroup that a process is in: `job_ID` or, from 26.05 on, the run's SLUID.
fn job_cgroup(cgroups: &str) -> Option<&str> {
    // Below systemd's `user@UID.service`, a user can make cgroups of any name.
    let above_steps = cgroups.lines().filter_map(|path| Some(path.split_once("/step_")?.0));
    above_steps.filter(|path| !path.contains("/user@")).find_map(|path| path.rsplit('/').next())
}

/// A process, with the `/proc` directory of a live thread, as its main thread may have exited.
pub struct Process(Pid, PathBuf);

impl Process {
    pub fn all() -> io::Result<impl Iterator<Item = Self>> {
        let proc = Path::new("/proc");
        let listed = fs::read_dir(proc).map_err(failed("list", proc))?.flatten();
        Ok(listed.filter_map(|entry| {
            let pid = Pid::from_raw(entry.file_name().to_str()?.parse().ok()?)?;
            let is_live = |dir: &PathBuf| dir.join("ns/mnt").exists();
            if is_live(&entry.path()) {
                return Some(Self(pid, entry.path()));
            }
            let tasks = entries(entry.path().join("task"));
            let mut threads = tasks.filter_map(|task| Some(proc.join(task.file_name()?)));
            Some(Self(pid, threads.find(is_live)?))
        }))
    }

    pub fn id(&self) -> Pid {
        self.0
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.1.join(name)
    }

    fn text(&self, name: &str) -> String {
        String::from_utf8_lossy(&fs::read(self.path(name)).unwrap_or_default()).into_owned()
    }

    /// The name of its job's cgroup, if it is in a job.
    pub fn job_cgroup(&self) -> Option<String> {
        job_cgroup(&self.text("cgroup")).map(String::from)
    }

    /// The real user id, which a setuid program does not change.
    pub fn owner(&self) -> Option<u32> {
        let status = self.text("status");
        let ids = status.lines().find_map(|line| line.strip_prefix("Uid:"))?;
        ids.split_whitespace().next()?.parse().ok()
    }

    /// The inode of its mount namespace. `None` once the process has exited.
    pub fn mounts(&self) -> Option<u64> {
        fs::metadata(self.path("ns/mnt")).ok().map(|namespace| namespace.ino())
    }

    /// Whether it has anything open in `dir`. Only links are read, as a stat on a network file
    /// system could hang.
    pub fn uses(&self, dir: &Path) -> bool {
        let open = ["fd", "map_files"].into_iter().flat_map(|list| entries(self.path(list)));
        let mut links = ["cwd", "root"].map(|link| self.path(link)).into_iter().chain(open);
        links.any(|link| link.read_link().is_ok_and(|target| target.starts_with(dir)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_slurms_own_cgroups_name_a_job() {
        for (cgroups, name) in [
            ("9:pids:/\n4:freezer:/slurm/uid_1000/job_7/step_0\n", Some("job_7")),
            ("0::/system.slice/slurmstepd.scope/job_7/step_0/user/job_8/step_0\n", Some("job_7")),
            ("0::/system.slice/slurmstepd.scope/s8FZ0K3B7JQW00/step_0\n", Some("s8FZ0K3B7JQW00")),
            ("0::/user.slice/user-1000.slice/user@1000.service/job_8/step_0\n", None),
        ] {
            assert_eq!(job_cgroup(cgroups), name, "{cgroups}");
        }
    }
}
