//! Ends the processes that outlast their job and could still read its data.
//!
//! Only processes of the job's owner are ever killed, never those of another job, and none of root's.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};
use std::{fs, io, thread};

use rustix::process::{Pid, PidfdFlags, Signal, pidfd_open, pidfd_send_signal};
use sguard_slurm::JobId;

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
            && process.mounts().is_some_and(|mounts| match process.job() {
                _ if Some(mounts) == view => true,
                Some(job) => job == Some(record.run.job) && !has_later_run(),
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

    /// `None` outside Slurm's jobs, and `Some(None)` in one that cannot be told.
    fn job(&self) -> Option<Option<JobId>> {
        let cgroups = self.text("cgroup");
        let step = cgroups.lines().find(|path| path.contains("/step_"))?;
        let named = step.split('/').find_map(|part| part.strip_prefix("job_")?.parse().ok());
        // From 26.05 on, a job's cgroup is not named by its id.
        Some(named.or_else(|| {
            let environment = self.text("environ");
            environment.split('\0').find_map(|it| it.strip_prefix("SLURM_JOB_ID=")?.parse().ok())
        }))
    }

    /// It reads only links, which cannot hang as a look at a network file system can.
    fn uses(&self, dir: &Path) -> bool {
        let lists = ["fd", "map_files"].map(|list| fs::read_dir(self.path(list)));
        let open = lists.into_iter().flatten().flatten().flatten().map(|entry| entry.path());
        let mut links = ["cwd", "root"].map(|link| self.path(link)).into_iter().chain(open);
        links.any(|link| link.read_link().is_ok_and(|target| target.starts_with(dir)))
    }
}
