//! Resolves the symlinks in the stores' paths. A file system that hangs must not stop a command
//! that works on another store.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::sync::Mutex;
use std::sync::mpsc::{Receiver, channel};
use std::time::Duration;

use sguard_sys::mount_table::Mounts;
use sguard_sys::thread::{locked, spawn};

const TIMEOUT: Duration = Duration::from_secs(5);

/// The mounts that have not answered, so that a command waits for each only once.
static HUNG: Mutex<BTreeSet<PathBuf>> = Mutex::new(BTreeSet::new());

/// For each of `dirs`, its path without symlinks, or `None` if it cannot be found. A directory on
/// a file system that does not answer keeps the path that it has.
pub fn real_paths(dirs: &[&Path]) -> Vec<Option<PathBuf>> {
    let mut found = Vec::new();
    while found.len() < dirs.len() {
        let rest = &dirs[found.len()..];
        let answers = resolve_in_background(rest.iter().map(|it| it.to_path_buf()).collect());
        for &dir in rest {
            let Ok(real) = answers.recv_timeout(TIMEOUT) else {
                locked(&HUNG).insert(mount_of(dir));
                found.push(Some(dir.to_owned()));
                break;
            };
            found.push(real);
        }
    }
    found
}

fn resolve_in_background(dirs: Vec<PathBuf>) -> Receiver<Option<PathBuf>> {
    let ((sender, answers), hung) = (channel(), locked(&HUNG).clone());
    let resolve_all = move || {
        let is_hung = |dir: &Path| dir.ancestors().any(|above| hung.contains(above));
        let resolve = |dir: &PathBuf| match is_hung(dir) {
            true => Some(dir.clone()),
            false => dir.canonicalize().ok(),
        };
        let _ = dirs.iter().map(resolve).try_for_each(|real| sender.send(real));
    };
    // Without a thread the paths are still needed, even if that can hang.
    if spawn("stores", resolve_all.clone()).is_err() {
        resolve_all();
    }
    answers
}

/// Gives `dir` itself for the root mount, as a symlink must then have led to the one that hangs.
fn mount_of(dir: &Path) -> PathBuf {
    let mounts = Mounts::read().unwrap_or_default();
    let point = mounts.holding(dir).map(|(point, _)| point).filter(|it| it.parent().is_some());
    point.map_or(dir, PathBuf::as_path).to_owned()
}
