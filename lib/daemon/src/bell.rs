//! Lets a thread sleep until a file changes or another thread rings, so that an idle daemon costs nothing.
//!
//! All bells share one inotify instance, as the kernel allows each user only a few.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Condvar, LazyLock, Mutex, PoisonError};
use std::thread;
use std::time::Duration;

use nix::sys::inotify::{
    AddWatchFlags as Flags, InitFlags, Inotify, InotifyEvent, WatchDescriptor,
};
use sguard_sys::thread::locked;

/// The longest sleep while the kernel does not watch for us.
const UNWATCHED: Duration = Duration::from_millis(500);
const CHANGES: Flags =
    Flags::IN_CREATE.union(Flags::IN_DELETE).union(Flags::IN_MOVE).union(Flags::IN_MODIFY);

static WIRES: Mutex<Vec<Wire>> = Mutex::new(Vec::new());
static INOTIFY: LazyLock<Option<Arc<Inotify>>> = LazyLock::new(|| {
    let inotify = Arc::new(Inotify::init(InitFlags::IN_CLOEXEC).ok()?);
    let own = Arc::clone(&inotify);
    let pass_on = move || {
        loop {
            own.read_events().iter().flatten().for_each(dispatch);
        }
    };
    thread::Builder::new().name("bell".into()).spawn(pass_on).ok().map(|_| inotify)
});

struct Wire {
    dir: WatchDescriptor,
    /// `None` for any entry.
    name: Option<OsString>,
    bell: Bell,
}

fn dispatch(event: &InotifyEvent) {
    let is_gone = event.mask.contains(Flags::IN_IGNORED);
    locked(&WIRES).retain(|wire| {
        let is_own = wire.dir == event.wd;
        let is_meant = is_own && (is_gone || wire.name.is_none() || wire.name == event.name);
        if is_meant || event.mask.contains(Flags::IN_Q_OVERFLOW) {
            wire.bell.ring();
        }
        !(is_own && is_gone)
    });
}

/// One thread waits for it, and any may ring a clone.
#[derive(Clone, Default)]
pub struct Bell {
    is_rung: Arc<(Mutex<bool>, Condvar)>,
    paths: Vec<PathBuf>,
}

impl Bell {
    /// It also rings when this file, or an entry of this directory, changes. Neither need exist.
    /// A change that another host makes to a shared file system goes unnoticed.
    pub fn on(mut self, path: impl Into<PathBuf>) -> Self {
        self.paths.push(path.into());
        self
    }

    pub fn ring(&self) {
        *locked(&self.is_rung.0) = true;
        self.is_rung.1.notify_one();
    }

    /// Whether it has rung since the last call. It can ring for nothing.
    pub fn wait(&self, most: Duration) -> bool {
        let is_watched = self.paths.iter().all(|path| self.connect(path).is_some());
        let most = if is_watched { most } else { most.min(UNWATCHED) };
        let (flag, signal) = &*self.is_rung;
        let waited = signal.wait_timeout_while(locked(flag), most, |is_rung| !*is_rung);
        std::mem::take(&mut waited.unwrap_or_else(PoisonError::into_inner).0)
    }

    fn connect(&self, path: &Path) -> Option<()> {
        let (inotify, dir) = (INOTIFY.as_ref()?, path.ancestors().find(|dir| dir.is_dir())?);
        let name = path.strip_prefix(dir).ok()?.iter().next().map(OsString::from);
        let (dir, mut wires) = (inotify.add_watch(dir, CHANGES).ok()?, locked(&WIRES));
        let is_own = |wire: &&Wire| Arc::ptr_eq(&wire.bell.is_rung, &self.is_rung);
        if !wires.iter().filter(is_own).any(|wire| wire.dir == dir && wire.name == name) {
            wires.push(Wire { dir, name, bell: self.clone() });
            // It may have changed while nobody was watching.
            self.ring();
        }
        Some(())
    }
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    const LONG: Duration = Duration::from_secs(100);

    #[test]
    fn it_rings_for_a_directory_that_comes_later_and_not_for_a_neighbour() {
        let root = tempfile::tempdir().unwrap();
        let dir = root.path().join("a/b");
        let (bell, other) = (Bell::default().on(&dir), Bell::default().on(root.path().join("c")));
        assert!(bell.wait(LONG) && other.wait(LONG));
        fs::create_dir_all(&dir).unwrap();
        assert!(bell.wait(LONG));
        while bell.wait(Duration::from_millis(20)) {}
        fs::write(dir.join("file"), "").unwrap();
        assert!(bell.wait(LONG));
        assert!(!other.wait(Duration::ZERO));
    }
}
