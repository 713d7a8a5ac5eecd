//! Ends the processes that outlast their job and could still read its data.
//!
//! Only processes of the job's owner are ever killed, never those of another job, and none of root's.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};
use std::{fs, io, thread};

use rustix::process::{Pid, PidfdFlags, Signal, pidfd_open, pidfd_send_signal};

use crate::files::failed;
use crate::job_record::{self, JobRecord};
use crate::view;

const EXIT_TIMEOUT: Duration = Duration::from_secs(5);

/// Gives how many there were. It fails if one does not end, as when it is stuck in the kernel.
pub fn end(record: &JobRecord) -> io::Result<usize> {
    if record.uid == 0 {
        return Ok(0);
    }
    // The cgroup of a job that has been requeued has the same name as before.
    let has_later_run = || {
        let is_later = |run: sguard_slurm::Run| run.job == record.run.job && run > record.run;
        job_record::list().map_or(true, |all| all.iter().any(|stored| is_later(stored.run)))
    };
    let view = view::identity(record.run);
    let scratch = record.scratch.as_ref().and_then(|scratch| scratch.path.canonicalize().ok());
    let is_stray = |process: &Process| {
        process.owner() == Some(record.uid)
            && process.mounts().is_some_and(|mounts| match job_cgroup(&process.text("cgroup")) {
                _ if Some(mounts) == view => true,
                Some(name) if record.sluid.as_deref() == Some(name) => true,
                Some(name) => name == format!("job_{}", record.run.job) && !has_later_run(),
                None => scratch.as_ref().is_some_and(|dir| process.uses(dir)),
            })
    };
    let (started, mut killed) = (Instant::now(), Vec::new());
    loop {
        let found = Vec::from_iter(Process::all()?.filter(is_stray));
        let Some(Process(first, _)) = found.first() else { return Ok(killed.len()) };
        if started.elapsed() >= EXIT_TIMEOUT {
            return Err(io::Error::other(format!("process {} does not end", first.as_raw_pid())));
        }
        for process in &found {
            // Looked at again once the descriptor keeps its number from being taken for another's.
            let held =
                pidfd_open(process.0, PidfdFlags::empty()).ok().filter(|_| is_stray(process));
            let is_hit = held.is_some_and(|held| pidfd_send_signal(held, Signal::KILL).is_ok());
            if is_hit && !killed.contains(&process.0) {
                killed.push(process.0);
            }
        }
        thread::sleep(Duration::from_millis(10));
    }
}

/// The ids of the processes that use `dir` by that path.
pub(crate) fn users_of(dir: &Path) -> Vec<i32> {
    let dir = dir.canonicalize().unwrap_or(dir.into());
    let users = Process::all().into_iter().flatten().filter(|process| process.uses(&dir));
    users.map(|process| process.0.as_raw_pid()).collect()
}

/// The name of the job's cgroup that a process is in: `job_ID` or, from 26.05 on, the run's SLUID.
fn job_cgroup(cgroups: &str) -> Option<&str> {
    // Below systemd's `user@UID.service`, a user can make cgroups of any name.
    let above_steps = cgroups.lines().filter_map(|path| Some(path.split_once("/step_")?.0));
    above_steps.filter(|path| !path.contains("/user@")).find_map(|path| path.rsplit('/').next())
}

/// With the directory in `/proc` of a thread that is alive. The first need not be.
struct Process(Pid, PathBuf);

impl Process {
    fn all() -> io::Result<impl Iterator<Item = Self>> {
        let entries = fs::read_dir("/proc").map_err(failed("list", Path::new("/proc")))?.flatten();
        Ok(entries.filter_map(|entry| {
            let pid = Pid::from_raw(entry.file_name().to_str()?.parse().ok()?)?;
            let others = std::iter::once_with(|| fs::read_dir(entry.path().join("task")));
            let others = others
                .flatten()
                .flatten()
                .flatten()
                .map(|it| Path::new("/proc").join(it.file_name()));
            let mut threads = [entry.path()].into_iter().chain(others);
            threads.find(|dir| dir.join("ns/mnt").exists()).map(|dir| Self(pid, dir))
        }))
    }

    fn path(&self, name: &str) -> PathBuf {
        self.1.join(name)
    }

    fn text(&self, name: &str) -> String {
        String::from_utf8_lossy(&fs::read(self.path(name)).unwrap_or_default()).into_owned()
    }

    /// Who started it, also if it runs a setuid program.
    fn owner(&self) -> Option<u32> {
        let status = self.text("status");
        status
            .lines()
            .find_map(|it| it.strip_prefix("Uid:"))?
            .split_whitespace()
            .next()?
            .parse()
            .ok()
    }

    /// `None` once it has let go of everything.
    fn mounts(&self) -> Option<u64> {
        fs::metadata(self.path("ns/mnt")).ok().map(|namespace| namespace.ino())
    }

    /// It reads only links, which cannot hang as a look at a network file system can.
    fn uses(&self, dir: &Path) -> bool {
        let lists = ["fd", "map_files"].map(|list| fs::read_dir(self.path(list)));
        let open = lists.into_iter().flatten().flatten().flatten().map(|entry| entry.path());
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
