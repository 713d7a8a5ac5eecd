//! Checks directories whose file system may hang. Each file system gets a thread, which is left
//! behind if it does not answer in time.

use std::collections::{BTreeMap, VecDeque};
use std::ffi::OsString;
use std::fs::File;
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, mpsc};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use rustix::fs::{OFlags, StatVfsMountFlags, statvfs};

use crate::mount_table::Mounts;
use crate::thread::locked;

/// For each directory.
pub const TIMEOUT: Duration = Duration::from_secs(10);
/// While a thread hangs, no other is sent after it, for this long. A repair can leave it hanging.
const RETRY_AFTER: Duration = Duration::from_secs(600);

pub type Check = fn(&Path) -> io::Result<()>;
pub type Failures = BTreeMap<PathBuf, io::Error>;

static HUNG: Mutex<Vec<Hung>> = Mutex::new(Vec::new());

struct Hung {
    device: OsString,
    /// `None` if the whole file system counts as hung.
    dir: Option<PathBuf>,
    since: Instant,
    thread: JoinHandle<()>,
}

/// Runs `check` on each directory. One that does not answer in time fails with `TimedOut`.
pub fn failures(mut dirs: Vec<PathBuf>, mounts: &Mounts, check: Check) -> io::Result<Failures> {
    let mut failures = Failures::new();
    while !dirs.is_empty() {
        let mut by_device = BTreeMap::<_, VecDeque<_>>::new();
        for dir in dirs.drain(..) {
            let device = mounts.holding(&dir).map(|it| it.1.device.clone()).unwrap_or_default();
            match is_hung(&device, &dir) {
                true => drop(failures.insert(dir, no_answer())),
                false => by_device.entry(device).or_default().push_back(dir),
            }
        }
        let start = |(device, dirs)| Worker::start(device, dirs, check);
        for worker in by_device.into_iter().map(start).collect::<io::Result<Vec<_>>>()? {
            dirs.extend(worker.finish(mounts, &mut failures));
        }
    }
    Ok(failures)
}

fn is_hung(device: &OsString, dir: &Path) -> bool {
    let mut hung = locked(&HUNG);
    hung.retain(|it| !it.thread.is_finished() && it.since.elapsed() < RETRY_AFTER);
    hung.iter().any(|it| it.device == *device && it.dir.as_ref().is_none_or(|own| own == dir))
}

fn no_answer() -> io::Error {
    io::Error::new(ErrorKind::TimedOut, format!("no answer within {} s", TIMEOUT.as_secs()))
}

struct Worker {
    device: OsString,
    dirs: VecDeque<PathBuf>,
    answers: mpsc::Receiver<(io::Result<()>, Instant)>,
    answered_at: Instant,
    thread: JoinHandle<()>,
}

impl Worker {
    fn start(device: OsString, dirs: VecDeque<PathBuf>, check: Check) -> io::Result<Self> {
        let ((tell, answers), own) = (mpsc::channel(), dirs.clone());
        let work =
            move || drop(own.iter().try_for_each(|it| tell.send((check(it), Instant::now()))));
        let thread = thread::Builder::new().spawn(work)?;
        Ok(Self { device, dirs, answers, answered_at: Instant::now(), thread })
    }

    /// Gives the directories that were still to come when one hung.
    fn finish(mut self, mounts: &Mounts, failures: &mut Failures) -> VecDeque<PathBuf> {
        while let Some(dir) = self.dirs.pop_front() {
            let time_left = TIMEOUT.saturating_sub(self.answered_at.elapsed());
            let Ok((result, at)) = self.answers.recv_timeout(time_left) else {
                // A local directory hangs only by a symlink, and each automount has its own server.
                let is_alone = !mounts.is_remote(&dir) || mounts.awaits_automount(&dir);
                let Self { device, thread, .. } = self;
                let (since, only) = (Instant::now(), is_alone.then(|| dir.clone()));
                locked(&HUNG).push(Hung { device, dir: only, since, thread });
                failures.insert(dir, no_answer());
                break;
            };
            self.answered_at = at;
            failures.extend(result.err().map(|error| (dir, error)));
        }
        self.dirs
    }
}

/// Fails if the file system of `dir` is broken. It triggers an automount. A directory that is
/// missing, or that the file server closes to root, is an answer too.
pub fn answers(dir: &Path) -> io::Result<()> {
    use ErrorKind::{NotADirectory, NotFound, PermissionDenied};
    match dir.join(".").metadata() {
        Err(error) if ![NotFound, NotADirectory, PermissionDenied].contains(&error.kind()) => {
            Err(error)
        }
        _ => Ok(()),
    }
}

/// Writes one byte to an unnamed file in `dir`, or in the nearest directory above it that exists.
/// It does not sync, which would wait for jobs' writes too.
pub fn takes_writes(dir: &Path) -> io::Result<()> {
    let dir = nearest_existing(dir);
    if statvfs(dir)?.f_flag.contains(StatVfsMountFlags::RDONLY) {
        return Err(rustix::io::Errno::ROFS.into());
    }
    let unnamed = OFlags::TMPFILE.bits().cast_signed();
    let file = File::options().write(true).mode(0o600).custom_flags(unnamed).open(dir);
    match file.and_then(|mut file| file.write_all(b"\n")) {
        Err(error) if error.kind() != ErrorKind::Unsupported => Err(error),
        _ => Ok(()),
    }
}

pub fn nearest_existing(dir: &Path) -> &Path {
    dir.ancestors().find(|dir| std::fs::exists(dir).unwrap_or(true)).unwrap_or(dir)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_directory_that_hangs_keeps_no_other_from_its_answer_and_is_not_asked_twice() {
        fn check(dir: &Path) -> io::Result<()> {
            while dir.ends_with("hung") {
                thread::park();
            }
            if dir.ends_with("broken") { Err(ErrorKind::NotConnected.into()) } else { Ok(()) }
        }
        for _ in 0..2 {
            let dirs = ["/good", "/hung", "/broken", "/last"].map(PathBuf::from).into();
            let found = failures(dirs, &Mounts::default(), check).unwrap();
            let kinds = Vec::from_iter(found.iter().map(|(dir, it)| (dir.to_str(), it.kind())));
            let expected =
                [(Some("/broken"), ErrorKind::NotConnected), (Some("/hung"), ErrorKind::TimedOut)];
            assert_eq!((kinds, locked(&HUNG).len()), (expected.into(), 1));
        }
    }
}
