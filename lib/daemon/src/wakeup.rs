//! Lets a task sleep until a file changes or another task wakes it, so that an idle daemon need not
//! poll. All tasks share one inotify instance, because the kernel allows each user only a few.

use std::ffi::OsString;
use std::mem::MaybeUninit;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::pin::pin;
use std::sync::{Arc, LazyLock, Mutex};
use std::thread;
use std::time::Duration;

use rustix::fs::inotify::{self, CreateFlags, Event, ReadFlags, WatchFlags};
use sguard_sys::thread::locked;
use tokio::net::unix::pipe;
use tokio::runtime::Handle;
use tokio::sync::Notify;
use tokio::time::timeout;

/// The longest sleep while inotify cannot watch a path.
const UNWATCHED: Duration = Duration::from_millis(500);
/// Changes come in bursts, and the program that makes them should get to finish first.
const DEFAULT_DELAY: Duration = Duration::from_millis(200);

static WATCHES: Mutex<Vec<Watch>> = Mutex::new(Vec::new());
static INOTIFY: LazyLock<Option<Arc<pipe::Receiver>>> = LazyLock::new(|| {
    let inotify = inotify::init(CreateFlags::CLOEXEC | CreateFlags::NONBLOCK).ok()?;
    // This type can wait for any descriptor to become readable, and needs no `unsafe`.
    let inotify = Arc::new(pipe::Receiver::from_owned_fd_unchecked(inotify).ok()?);
    tokio::spawn(read_events(Arc::clone(&inotify)));
    Some(inotify)
});

/// Wakes one task. A wake-up that comes while the task is busy ends its next wait.
#[derive(Clone)]
pub struct Wakeup {
    signal: Arc<Notify>,
    paths: Vec<PathBuf>,
    changes: WatchFlags,
    delay: Duration,
}

impl Default for Wakeup {
    fn default() -> Self {
        let changes =
            WatchFlags::CREATE | WatchFlags::DELETE | WatchFlags::MOVE | WatchFlags::MODIFY;
        Self { signal: Arc::default(), paths: Vec::new(), changes, delay: DEFAULT_DELAY }
    }
}

impl Wakeup {
    /// Also wakes the task when this file, or an entry of this directory, changes. The path need
    /// not exist yet. inotify misses what another host changes on a shared file system.
    pub fn on(mut self, path: impl Into<PathBuf>) -> Self {
        self.paths.push(path.into());
        self
    }

    /// Only a file that comes or goes wakes the task. A writer then does not pay for a wake-up.
    pub fn ignoring_writes(self) -> Self {
        Self { changes: self.changes - WatchFlags::MODIFY, ..self }
    }

    /// Sets how long [`Self::wait`] collects further wake-ups after the first.
    pub fn with_delay(self, delay: Duration) -> Self {
        Self { delay, ..self }
    }

    pub fn wake(&self) {
        self.signal.notify_one();
    }

    /// Blocks for `most` at the longest, and returns whether the task was woken, perhaps spuriously.
    pub fn wait(&self, most: Duration) -> bool {
        let is_watched = self.paths.iter().all(|path| self.watch(path).is_some());
        let most = if is_watched { most } else { most.min(UNWATCHED) };
        let sleep = || Handle::current().block_on(timeout(most, self.signal.notified())).is_ok();
        let is_woken = self.take() || (!most.is_zero() && sleep());
        if is_woken && !self.delay.is_zero() {
            thread::sleep(self.delay);
            self.take();
        }
        is_woken
    }

    /// Uses up a pending wake-up, if there is one.
    fn take(&self) -> bool {
        pin!(self.signal.notified()).enable()
    }

    /// Watches `path` if it is a directory, and otherwise its nearest ancestor that exists.
    fn watch(&self, path: &Path) -> Option<()> {
        let (inotify, dir) = (INOTIFY.as_ref()?, path.ancestors().find(|dir| dir.is_dir())?);
        let name = path.strip_prefix(dir).ok()?.iter().next().map(OsString::from);
        // Another task may watch the same directory for more kinds of change.
        let dir = inotify::add_watch(inotify, dir, self.changes | WatchFlags::MASK_ADD).ok()?;
        let mut watches = locked(&WATCHES);
        let mut own = watches.iter().filter(|it| Arc::ptr_eq(&it.signal, &self.signal));
        if !own.any(|it| it.dir == dir && it.name == name) {
            watches.push(Watch { dir, name, signal: Arc::clone(&self.signal) });
            // The path may have changed before the watch began.
            self.wake();
        }
        Some(())
    }
}

struct Watch {
    /// inotify's watch descriptor.
    dir: i32,
    /// `None` for every entry of the directory.
    name: Option<OsString>,
    signal: Arc<Notify>,
}

async fn read_events(inotify: Arc<pipe::Receiver>) {
    let mut buffer = [MaybeUninit::uninit(); 4096];
    let mut events = inotify::Reader::new(&inotify, &mut buffer);
    while inotify.readable().await.is_ok() {
        while inotify.try_io(|| Ok(events.next().map(|event| dispatch(&event))?)).is_ok() {
            // A flood of events must not hold up the other tasks.
            tokio::task::consume_budget().await;
        }
    }
}

fn dispatch(event: &Event) {
    let is_dir_gone = event.events().contains(ReadFlags::IGNORED);
    let are_events_lost = event.events().contains(ReadFlags::QUEUE_OVERFLOW);
    let is_named =
        |name: &OsString| event.file_name().is_some_and(|it| it.to_bytes() == name.as_bytes());
    locked(&WATCHES).retain(|watch| {
        let is_its_dir = watch.dir == event.wd();
        let is_meant = is_dir_gone || watch.name.as_ref().is_none_or(is_named);
        if are_events_lost || is_its_dir && is_meant {
            watch.signal.notify_one();
        }
        !(is_its_dir && is_dir_gone)
    });
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;
    use crate::task::enter_test_runtime;

    const LONG: Duration = Duration::from_secs(100);

    /// With the first wake-up, which each new watch gives, used up.
    fn watching(path: PathBuf) -> Wakeup {
        let wakeup = Wakeup::default().with_delay(Duration::ZERO).on(path);
        assert!(wakeup.wait(LONG));
        wakeup
    }

    #[test]
    fn a_directory_is_watched_once_it_exists() {
        let (_runtime, root) = (enter_test_runtime(), tempfile::tempdir().unwrap());
        let dir = root.path().join("a/b");
        let wakeup = watching(dir.clone());
        fs::create_dir_all(&dir).unwrap();
        assert!(wakeup.wait(LONG));
        while wakeup.wait(Duration::from_millis(20)) {}
        fs::write(dir.join("file"), "").unwrap();
        assert!(wakeup.wait(LONG));
    }

    #[test]
    fn a_change_to_another_file_wakes_nobody() {
        let (_runtime, root) = (enter_test_runtime(), tempfile::tempdir().unwrap());
        let [other, changed] = ["a", "b"].map(|name| watching(root.path().join(name)));
        fs::write(root.path().join("b"), "").unwrap();
        assert!(changed.wait(LONG));
        assert!(!other.wait(Duration::ZERO));
    }

    #[test]
    fn a_task_that_ignores_writes_hides_none_from_another() {
        let (_runtime, root) = (enter_test_runtime(), tempfile::tempdir().unwrap());
        let file = root.path().join("file");
        fs::write(&file, "").unwrap();
        let reader = watching(file.clone());
        let other = Wakeup::default().ignoring_writes().on(root.path());
        assert!(other.wait(LONG));
        fs::write(&file, "more").unwrap();
        assert!(Handle::current().block_on(timeout(LONG, reader.signal.notified())).is_ok());
    }

    #[test]
    fn wake_ups_during_a_round_end_only_the_next_wait() {
        let (_runtime, wakeup) =
            (enter_test_runtime(), Wakeup::default().with_delay(Duration::ZERO));
        wakeup.wake();
        wakeup.clone().wake();
        assert!(wakeup.wait(LONG));
        assert!(!wakeup.wait(Duration::from_millis(1)));
    }
}
