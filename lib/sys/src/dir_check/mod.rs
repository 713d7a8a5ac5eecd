//! Checks directories whose file system may hang, with a time limit.
//!
//! Each file system gets a child process. A thread will not do: some of the kernel's waits for a
//! file system ignore every signal, and a process cannot exit while one of its threads waits.

#[allow(unsafe_code)]
mod child;

use std::collections::{BTreeMap, VecDeque};
use std::ffi::OsString;
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::sync::Mutex;
use std::time::{Duration, Instant};

use rustix::fs::{CWD, Mode, OFlags, ResolveFlags, openat2};
use rustix::io::Errno;

pub use self::child::Check;
use self::child::Child;
use crate::mount_table::Mounts;
use crate::thread::locked;

/// For each directory.
const TIMEOUT: Duration = Duration::from_secs(10);
/// How long a hang is remembered, so that one command waits for it only once.
const REMEMBERED: Duration = Duration::from_secs(5);
/// While a child cannot be killed, no other is sent after it for this long.
const REMEMBERED_IF_STUCK: Duration = Duration::from_secs(600);

pub type Failures = BTreeMap<PathBuf, io::Error>;

static HANGS: Mutex<Vec<Hang>> = Mutex::new(Vec::new());

struct Hang {
    device: OsString,
    /// `None` if the whole file system counts as hung.
    dir: Option<PathBuf>,
    since: Instant,
    child: Child,
}

/// Runs `check` on each directory. One that does not answer in time fails with `TimedOut`.
pub fn failures(mut dirs: Vec<PathBuf>, mounts: &Mounts, check: Check) -> io::Result<Failures> {
    dirs.retain(|dir| check != Check::Answers || !is_plainly_local(dir, mounts));
    let mut failures = Failures::new();
    while !dirs.is_empty() {
        let mut by_device = BTreeMap::<_, VecDeque<_>>::new();
        for dir in dirs.drain(..) {
            let device = mounts.holding(&dir).map(|it| it.1.device.clone()).unwrap_or_default();
            match is_known_to_hang(&device, &dir) {
                true => drop(failures.insert(dir, no_answer())),
                false => by_device.entry(device).or_default().push_back(dir),
            }
        }
        let start = |(device, dirs)| Ok((device, Child::start(&dirs, check)?, dirs));
        for (device, child, left) in
            by_device.into_iter().map(start).collect::<io::Result<Vec<_>>>()?
        {
            dirs.extend(collect(device, child, left, mounts, &mut failures)?);
        }
    }
    Ok(failures)
}

/// Whether the way to `dir` has no file server and no symlink, so that nothing can hang.
pub fn is_plainly_local(dir: &Path, mounts: &Mounts) -> bool {
    let flags = OFlags::PATH | OFlags::CLOEXEC;
    let open = || openat2(CWD, dir, flags, Mode::empty(), ResolveFlags::NO_SYMLINKS);
    !mounts.is_remote(dir) && matches!(open(), Ok(_) | Err(Errno::NOENT))
}

fn is_known_to_hang(device: &OsString, dir: &Path) -> bool {
    let mut hangs = locked(&HANGS);
    hangs.retain_mut(|hang| !hang.child.has_ended() || hang.since.elapsed() < REMEMBERED);
    hangs.iter().any(|hang| {
        hang.device == *device
            && hang.dir.as_ref().is_none_or(|own| own == dir)
            && hang.since.elapsed() < REMEMBERED_IF_STUCK
    })
}

/// Takes the child's answers. Gives the directories that were still to come when one hung.
fn collect(
    device: OsString,
    mut child: Child,
    mut dirs: VecDeque<PathBuf>,
    mounts: &Mounts,
    failures: &mut Failures,
) -> io::Result<VecDeque<PathBuf>> {
    while let Some(dir) = dirs.pop_front() {
        let Some(answer) = child.next_answer(TIMEOUT)? else {
            child.kill();
            // A local directory hangs only by a symlink, and each automount has its own server.
            let is_alone = !mounts.is_remote(&dir) || mounts.awaits_automount(&dir);
            let only = is_alone.then(|| dir.clone());
            locked(&HANGS).push(Hang { device, dir: only, since: Instant::now(), child });
            failures.insert(dir, no_answer());
            return Ok(dirs);
        };
        failures.extend(answer.err().map(|errno| (dir, errno.into())));
    }
    child.wait();
    Ok(dirs)
}

fn no_answer() -> io::Error {
    io::Error::new(ErrorKind::TimedOut, format!("no answer within {} s", TIMEOUT.as_secs()))
}

/// `dir`, or the nearest directory above it that exists.
pub fn nearest_existing(dir: &Path) -> &Path {
    dir.ancestors().find(|dir| std::fs::exists(dir).unwrap_or(true)).unwrap_or(dir)
}

/// [`Check::TakesWrites`] on the calling thread, without a time limit.
pub fn takes_writes(dir: &Path) -> io::Result<()> {
    Ok(child::takes_writes(&child::upwards(dir)?)?)
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::symlink;

    use super::*;

    #[test]
    fn only_the_directories_that_fail_are_named_with_their_errors() {
        let top = tempfile::tempdir().unwrap();
        let [good, missing, looped] =
            ["good", "missing/too", "looped"].map(|it| top.path().join(it));
        symlink(top.path(), &good).and_then(|()| symlink(&looped, &looped)).unwrap();
        for check in [Check::Answers, Check::TakesWrites] {
            let dirs = vec![good.clone(), looped.clone(), missing.clone()];
            let found = failures(dirs, &Mounts::default(), check).unwrap();
            let found =
                Vec::from_iter(found.iter().map(|(dir, it)| (dir, Errno::from_io_error(it))));
            assert_eq!(found, [(&looped, Some(Errno::LOOP))]);
        }
    }
}
