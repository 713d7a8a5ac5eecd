//! Kills the processes that outlive their job and could still read its data.
//!
//! Only processes of the job's owner are killed, never those of another job, and never root's.

use std::collections::HashSet;
use std::time::{Duration, Instant};
use std::{io, thread};

use rustix::process::{PidfdFlags, Signal, pidfd_open, pidfd_send_signal};
use sguard_state::job_record::{self, JobRecord, RecordFile};
use sguard_sys::process::Process;

const EXIT_TIMEOUT: Duration = Duration::from_secs(5);

/// Gives how many were killed. Fails if one does not end, as when it is stuck in the kernel.
pub fn kill(record: &JobRecord) -> io::Result<usize> {
    if record.uid == 0 {
        return Ok(0);
    }
    // The cgroup of a job that has been requeued has the same name as before.
    let is_later = |file: &RecordFile| file.run.job == record.run.job && file.run > record.run;
    let has_later_run = || job_record::list().map_or(true, |all| all.iter().any(is_later));
    let view = sguard_view::identity(record.run);
    let scratch = record.scratch.as_ref().and_then(|scratch| scratch.path.canonicalize().ok());
    let is_stray = |process: &Process| {
        process.owner() == Some(record.uid)
            && process.mounts().is_some_and(|mounts| match process.job_cgroup().as_deref() {
                _ if Some(mounts) == view => true,
                Some(name) if record.sluid.as_deref() == Some(name) => true,
                Some(name) => name == format!("job_{}", record.run.job) && !has_later_run(),
                None => scratch.as_ref().is_some_and(|dir| process.uses(dir)),
            })
    };
    let (started, mut killed) = (Instant::now(), HashSet::new());
    loop {
        let found = Vec::from_iter(Process::all()?.filter(is_stray));
        let Some(first) = found.first() else { return Ok(killed.len()) };
        if started.elapsed() >= EXIT_TIMEOUT {
            let message = format!("process {} does not end", first.id().as_raw_pid());
            return Err(io::Error::new(io::ErrorKind::TimedOut, message));
        }
        for process in &found {
            // Checked again once the pidfd keeps the pid from being reused.
            if let Ok(held) = pidfd_open(process.id(), PidfdFlags::empty())
                && is_stray(process)
                && pidfd_send_signal(held, Signal::KILL).is_ok()
            {
                killed.insert(process.id());
            }
        }
        thread::sleep(Duration::from_millis(10));
    }
}
