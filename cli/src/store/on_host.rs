//! What `sguard store close` does on one host. Each action is safe to take again.

use std::ffi::OsStr;
use std::fs::{DirBuilder, File, Permissions};
use std::io;
use std::os::unix::fs::{DirBuilderExt, MetadataExt, PermissionsExt, fchown};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use nix::errno::Errno;
use nix::fcntl::{AT_FDCWD, OFlag, OpenHow, ResolveFlag, openat2, renameat};
use nix::mount::{MsFlags, mount, umount};
use nix::sys::stat::{Mode, mkdirat};
use serde::{Deserialize, Serialize};
use sguard_confine::stores::{is_behind_root, is_filled, resolve};
use sguard_data::Place;
use sguard_policy::{Policy, PolicyText};
use sguard_sys::fs::ensure_dir;
use sguard_sys::mount_table::Mounts;

use super::fstab;
use super::survey::{Survey, is_same};

const BOTH_FILLED: &str = "both its `path` and its `source` hold files; move those at `path` into the source, or delete them";

#[derive(Clone, Copy, Serialize, Deserialize)]
pub enum Action {
    Look,
    /// On the one host that renames the directory even if it is empty.
    RenameFirst,
    Rename,
    Remount,
    /// The data lies at its source, which has only to be closed.
    Lock,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Task {
    pub policy: PolicyText,
    pub store: String,
    pub action: Action,
}

impl Task {
    /// Gives the [`Survey`] after it, as JSON.
    pub fn take(&self) -> Result<String> {
        let policy = self.policy.parse()?;
        let (_, store) = Place::named(&policy, &self.store)?;
        let found = Survey::of(store)?;
        let source = match (self.action, &store.source) {
            (Action::Look, _) | (_, None) => return Ok(serde_json::to_string(&found)?),
            (_, Some(source)) => source,
        };
        match (self.action, &found.path) {
            (Action::Remount, Some(path)) if found.is_mount => remount(&policy, path, source)?,
            (Action::RenameFirst, Some(path)) => {
                found.unmounted.map_or(Ok(()), |cause| Err(io::Error::other(cause)))?;
                rename(&policy, path, source)?;
            }
            // This host has a store of its own there.
            (Action::Rename, Some(path)) if found.is_filled && !found.has_source => {
                rename(&policy, path, source)?
            }
            _ if found.has_source => drop(close_parent(&policy, &resolve(source)?)?),
            // Not mounted here now. The next boot would make the parent, and leave it open.
            _ if fstab::mounts_within(&[&store.path, source])? => {
                drop(close_parent(&policy, source)?)
            }
            _ => {}
        }
        if !matches!(self.action, Action::Lock) {
            fstab::move_points(&store.path, source)?;
        }
        if source.exists() && store.path.exists() && !is_filled(&store.path) {
            keep_empty(&resolve(&store.path)?)?;
        }
        Ok(serde_json::to_string(&Survey::of(store)?)?)
    }
}

/// A user may own a directory on the way, and put a symlink in it at any time.
fn open_dir(real: &Path) -> Result<File> {
    let how = OpenHow::new()
        .flags(OFlag::O_DIRECTORY | OFlag::O_CLOEXEC)
        .resolve(ResolveFlag::RESOLVE_NO_SYMLINKS);
    let opened = openat2(AT_FDCWD, real, how);
    opened.map(File::from).with_context(|| format!("cannot open {}", real.display()))
}

fn split(path: &Path) -> Result<(&Path, &OsStr)> {
    path.parent().zip(path.file_name()).context("a store cannot be the root directory")
}

/// Leaves `source` in a directory that only root can enter. Gives that, with its path.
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
        let sources =
            policy.stores.values().filter_map(|it| it.source.as_ref()?.canonicalize().ok());
        let sources = Vec::from_iter(sources);
        let mut entries = parent.read_dir()?;
        let has_others = entries.any(|it| !it.is_ok_and(|it| sources.contains(&it.path())));
        ensure!(
            dir.metadata()?.uid() == 0 && !has_others,
            "{} is not root's, or holds more than stores, so sguard leaves its mode; \
             let only root enter it, or name another `source`",
            parent.display()
        );
        dir.set_permissions(Permissions::from_mode(0o700))?;
    }
    Ok((parent, dir))
}

fn rename(policy: &Policy, path: &Path, source: &Path) -> Result<()> {
    let ((above, old), (_, new)) = (split(path)?, split(source)?);
    let squashed =
        "on NFS with root_squash, mount the store by itself at its `path`, and run this again";
    let (from, (_, to)) = (open_dir(above)?, close_parent(policy, source).context(squashed)?);
    match renameat(&from, old, &to, new) {
        Err(Errno::ENOTEMPTY | Errno::EEXIST) => bail!(BOTH_FILLED),
        Err(Errno::EXDEV) if is_filled(source) => bail!(BOTH_FILLED),
        Err(Errno::EXDEV) => bail!(
            "{} is on another file system than {}; take `source` out of the policy, and this chooses one",
            source.display(),
            path.display()
        ),
        Err(error @ (Errno::EACCES | Errno::EPERM)) => {
            bail!("cannot rename it: {error}; {squashed}")
        }
        renamed => renamed.with_context(|| format!("cannot rename {}", path.display()))?,
    }
    // Users change to it before they submit a job. Should this fail, the next prolog makes it.
    let _ = mkdirat(&from, old, Mode::from_bits_truncate(0o755));
    Ok(())
}

/// A bind and an unmount, as the kernel moves no mount out of a shared one.
fn remount(policy: &Policy, path: &Path, source: &Path) -> Result<()> {
    let mounts = Mounts::read()?;
    if let Some((inner, _)) = mounts.under(path).nth(1) {
        bail!(
            "{} is mounted within it; unmount that, and mount it in the source later",
            inner.display()
        );
    }
    let source = close_parent(policy, source)?.0.join(split(source)?.1);
    let is_new = !is_same(path, &source);
    if is_new {
        ensure!(!is_filled(&source) && !mounts.is_mounted(&source), BOTH_FILLED);
        ensure_dir(&source, 0o755)?;
        mount(Some(path), &source, None::<&str>, MsFlags::MS_BIND, None::<&str>)
            .with_context(|| format!("cannot mount {}", source.display()))?;
    }
    let unmounted = umount(path).with_context(|| format!("cannot unmount {}", path.display()));
    if unmounted.is_err() && is_new {
        umount(&source)?;
    }
    unmounted
}

/// What a user put at a closed store's `path` would lie open, and hold up its jobs.
fn keep_empty(path: &Path) -> Result<()> {
    // It may be the store itself, which is still empty.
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
