//! What `sguard store close` does on one host. Each action is safe to repeat.

mod fstab;
mod survey;

use std::ffi::OsStr;
use std::fs::{DirBuilder, File, Permissions};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, PermissionsExt, fchown};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use rustix::fs::{CWD, Mode, OFlags, ResolveFlags, mkdirat, openat2, renameat};
use rustix::io::Errno;
use rustix::mount::{UnmountFlags, mount_bind, unmount};
use serde::{Deserialize, Serialize};
use sguard_confine::stores::{is_behind_root, is_filled, leave_notice, resolve};
use sguard_policy::{Policy, PolicyText, Store};
use sguard_sys::fs::ensure_dir;
use sguard_sys::mount_table::Mounts;

use self::Action::{Finish, Move};
use self::Method::{Remount, Rename};
pub use self::survey::Survey;
use self::survey::is_same_dir;

const BOTH_FILLED: &str = "both its `path` and its `source` hold files; move those at `path` into the source, or delete them";

/// How a store gets to its source. No data is copied either way.
#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Method {
    Rename,
    Remount,
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Action {
    None,
    /// Only looks for the processes whose working directory or open file is in `path`.
    FindUsers,
    /// Moves the store from `path` to `source`, even if it is empty. Only one host does this.
    Move(Method),
    /// For all hosts after that: moves what this host does not share with the first, and closes
    /// the directory above `source`. It has no method if the data was at its source already.
    /// The survey after it looks for users' processes that have kept access to the source.
    Finish(Option<Method>),
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Task {
    pub policy: PolicyText,
    pub store: String,
    pub action: Action,
}

impl Task {
    /// Returns the [`Survey`] after the action, as JSON.
    pub fn run(&self) -> Result<String> {
        let policy = self.policy.parse()?;
        let (_, store) = sguard_data::store::named(&policy, &self.store)?;
        if let (Move(_) | Finish(_), Some(source)) = (self.action, &store.source) {
            act(self.action, &policy, store, source)?;
        }
        Ok(serde_json::to_string(&Survey::of(store, self.action)?)?)
    }
}

fn act(action: Action, policy: &Policy, store: &Store, source: &Path) -> Result<()> {
    let found = Survey::of(store, Action::None)?;
    match (action, &found.path) {
        (Move(Remount) | Finish(Some(Remount)), Some(path)) if found.is_mount => {
            remount(policy, path, source)?
        }
        (Move(Rename), Some(path)) => match found.mount_problem {
            Some(problem) => bail!(problem),
            None => rename(policy, path, source)?,
        },
        (Finish(Some(Rename)), Some(path)) if found.is_filled && !found.has_source => {
            rename(policy, path, source)?
        }
        _ if found.has_source => drop(close_parent(policy, &resolve(source)?)?),
        // The store is not mounted here now. The next boot would create the parent, open to all.
        _ if fstab::mounts_within(&[&store.path, source])? => drop(close_parent(policy, source)?),
        _ => {}
    }
    if action != Finish(None) {
        fstab::move_points(&store.path, source)?;
    }
    if source.exists() && store.path.exists() && !is_filled(&store.path) {
        keep_empty(&resolve(&store.path)?)?;
        // The store is closed with or without it.
        let _ = leave_notice(store);
    }
    Ok(())
}

/// Follows no symlink: a user may own a directory on the way, and can put one there at any time.
fn open_dir(resolved: &Path) -> Result<File> {
    let flags = OFlags::DIRECTORY | OFlags::CLOEXEC;
    let opened = openat2(CWD, resolved, flags, Mode::empty(), ResolveFlags::NO_SYMLINKS);
    opened.map(File::from).with_context(|| format!("cannot open {}", resolved.display()))
}

fn split(path: &Path) -> Result<(&Path, &OsStr)> {
    path.parent().zip(path.file_name()).context("a store cannot be the root directory")
}

/// Makes sure that only root can enter the parent of `source`. Returns that directory's resolved
/// path, and the directory itself.
fn close_parent(policy: &Policy, source: &Path) -> Result<(PathBuf, File)> {
    let (parent, name) = split(source)?;
    if !parent.exists() {
        let (above, last) = split(parent)?;
        let made = DirBuilder::new().mode(0o700).create(resolve(above)?.join(last));
        made.with_context(|| format!("cannot make {}", parent.display()))?;
    }
    let parent = resolve(parent)?;
    let dir = open_dir(&parent)?;
    if !is_behind_root(&parent.join(name)) {
        let sources = policy.stores.values().filter_map(|it| it.source.as_ref());
        let sources = Vec::from_iter(sources.flat_map(|it| it.canonicalize()));
        let mut entries = parent.read_dir()?;
        let has_others = entries.any(|it| !it.is_ok_and(|it| sources.contains(&it.path())));
        ensure!(
            dir.metadata()?.uid() == 0 && !has_others,
            "{} is not owned by root, or holds more than stores, so sguard does not change its mode; \
             let only root enter it, or name another `source`",
            parent.display()
        );
        dir.set_permissions(Permissions::from_mode(0o700))?;
    }
    Ok((parent, dir))
}

fn rename(policy: &Policy, path: &Path, source: &Path) -> Result<()> {
    let ((above, old), (_, new)) = (split(path)?, split(source)?);
    let nfs_remedy =
        "on NFS with root_squash, mount the store by itself at its `path`, and run this again";
    let (from, (_, to)) = (open_dir(above)?, close_parent(policy, source).context(nfs_remedy)?);
    match renameat(&from, old, &to, new) {
        Err(Errno::NOTEMPTY | Errno::EXIST) => bail!(BOTH_FILLED),
        Err(Errno::XDEV) if is_filled(source) => bail!(BOTH_FILLED),
        Err(Errno::XDEV) => bail!(
            "{} is on another file system than {}; take `source` out of the policy, and sguard will choose one",
            source.display(),
            path.display()
        ),
        Err(error @ (Errno::ACCESS | Errno::PERM)) => {
            bail!("cannot rename the store: {error}; {nfs_remedy}")
        }
        renamed => renamed.with_context(|| format!("cannot rename {}", path.display()))?,
    }
    // Users `cd` to `path` before they submit a job. If this fails, the next prolog creates it.
    let _ = mkdirat(&from, old, Mode::from_raw_mode(0o755));
    Ok(())
}

/// Binds and then unmounts, because the kernel cannot move a mount whose parent is shared.
fn remount(policy: &Policy, path: &Path, source: &Path) -> Result<()> {
    let mounts = Mounts::read()?;
    if let Some((inner, _)) = mounts.under(path).nth(1) {
        let inner = inner.display();
        bail!("{inner} is mounted inside the store; unmount it, and mount it in the source later");
    }
    let source = close_parent(policy, source)?.0.join(split(source)?.1);
    let is_new = !is_same_dir(path, &source);
    if is_new {
        ensure!(!is_filled(&source) && !mounts.is_mounted(&source), BOTH_FILLED);
        ensure_dir(&source, 0o755)?;
        mount_bind(path, &source).with_context(|| format!("cannot mount {}", source.display()))?;
    }
    let unmounted = unmount(path, UnmountFlags::empty());
    if unmounted.is_err() && is_new {
        unmount(&source, UnmountFlags::empty())?;
    }
    unmounted.with_context(|| format!("cannot unmount {}", path.display()))
}

/// Lets only root write to a closed store's `path`. A file there would be open to other users,
/// and would keep the store's jobs from starting.
fn keep_empty(path: &Path) -> Result<()> {
    // A mount there may be the store itself, if that is still empty.
    if Mounts::read()?.is_mounted(path) {
        return Ok(());
    }
    let dir = open_dir(path)?;
    if dir.metadata().is_ok_and(|it| it.uid() != 0 || it.mode() & 0o777 != 0o755) {
        fchown(&dir, Some(0), Some(0))
            .and_then(|()| dir.set_permissions(Permissions::from_mode(0o755)))
            .with_context(|| format!("cannot give {} to root", path.display()))?;
    }
    Ok(())
}
