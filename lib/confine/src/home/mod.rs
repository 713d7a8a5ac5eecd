//! Gives a confined job its owner's lasting home, in place of the real home directory.
//!
//! overlayfs would show both at once, but cannot write to NFS, nor from several nodes. So the
//! lasting home is a plain directory, which [`mirror`] fills from the real one.

mod copies;
mod mirror;

use std::io;
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};

use rustix::fs::{Dir, Gid, Mode, OFlags, Uid, fchmod, fchown, fstat};
use sguard_state::home::Home;
use sguard_state::paths::{HOMES, REAL_HOME};
use sguard_sys::account::Account;
use sguard_sys::fs::{failed, if_present, open_below, open_or_make_dir};
use sguard_sys::mount::{NO_SETUID, READ_ONLY, Tree};

use self::mirror::Mirror;
pub use self::mirror::Occasion;

/// Brings in what has changed in the real home since the job's start. Call this in the job.
pub fn refresh(home: &Home, dir: &Path, occasion: Occasion) -> io::Result<()> {
    let mirror = Mirror::new(REAL_HOME.as_ref(), &home.mount_point, occasion)?;
    mirror.update(dir.strip_prefix(&home.mount_point).ok(), &[])
}

/// All its paths are those of the job's view, and all its functions have to run there.
pub struct LastingHome<'a> {
    pub uid: u32,
    pub gid: u32,
    /// The user's name, which has to be fit for a file's.
    pub user: &'a str,
    pub account: &'a Account,
    /// The real home directory, without symlinks.
    pub real: &'a Path,
}

impl LastingHome<'_> {
    /// Mounts the home that the user has in one of `stores`, or else a new one in the first that
    /// the user can enter.
    pub fn mount(&self, stores: &[&Path]) -> io::Result<Home> {
        let existing = stores.iter().find(|store| matches!(self.open(store), Ok(Some(_))));
        let enterable = || stores.iter().find(|store| self.open_store(store).is_ok());
        let store = existing.or_else(enterable).ok_or_else(|| {
            io::Error::other(
                "the job has no store that your user may enter and its class may write",
            )
        })?;
        let in_store = Home::dir_in(store, self.user);
        let own = self.open_or_make(store).map_err(failed("use", &in_store))?;
        let own = Tree::copy_opened(&own, NO_SETUID)?;
        Tree::copy(self.real, READ_ONLY | NO_SETUID)?.mount(REAL_HOME.as_ref())?;
        own.mount(self.real).map_err(failed("mount", self.real))?;
        Ok(Home { mount_point: self.real.into(), in_store })
    }

    /// Brings the mounted home up to date with the real one. The job will write in `work_dir` and
    /// to `outputs`.
    pub fn update(&self, work_dir: Option<&Path>, outputs: &[PathBuf]) -> io::Result<()> {
        let within = |path: &Path| Some(path.strip_prefix(self.real).ok()?.to_owned());
        let outputs = outputs.iter().map(|file| work_dir.unwrap_or(Path::new("")).join(file));
        let outputs = Vec::from_iter(outputs.filter_map(|file| within(&file)));
        self.account.act(|| {
            let mirror = Mirror::new(REAL_HOME.as_ref(), self.real, Occasion::JobStart)?;
            mirror.update(work_dir.and_then(within).as_deref(), &outputs)
        })
    }

    fn open_store(&self, store: &Path) -> io::Result<OwnedFd> {
        let flags = OFlags::PATH | OFlags::DIRECTORY | OFlags::CLOEXEC;
        self.account.act(|| Ok(rustix::fs::open(store.join("."), flags, Mode::empty())?))
    }

    /// `None` if the user has no home in the store.
    fn open(&self, store: &Path) -> io::Result<Option<OwnedFd>> {
        let (top, path) = (self.open_store(store)?, Home::dir_in(Path::new(""), self.user));
        let found = if_present(self.account.act(|| open_below(&top, &path, OFlags::DIRECTORY)))?;
        // Whoever may write the store could have put a directory of their own there.
        match found {
            Some(dir) if fstat(&dir)?.st_uid != self.uid => {
                Err(io::Error::other("it is not yours"))
            }
            found => Ok(found),
        }
    }

    fn open_or_make(&self, store: &Path) -> io::Result<OwnedFd> {
        if let Ok(Some(dir)) = self.open(store) {
            return Ok(dir);
        }
        let top = self.open_store(store)?;
        // The user may have no right to write at the store's top, and root may have none on NFS.
        self.make_as_root(&top).or_else(|_| self.account.act(|| self.make_as_user(&top)))?;
        self.open(store)?.ok_or(io::ErrorKind::NotFound.into())
    }

    fn make_as_root(&self, store: &OwnedFd) -> io::Result<()> {
        let own = open_or_make_dir(make_homes(store, 0o755)?, self.user.as_ref(), 0o700)?;
        if fstat(&own)?.st_uid == 0 && is_empty(&own)? {
            fchown(&own, Some(Uid::from_raw(self.uid)), Some(Gid::from_raw(self.gid)))?;
        }
        Ok(())
    }

    fn make_as_user(&self, store: &OwnedFd) -> io::Result<()> {
        open_or_make_dir(make_homes(store, 0o1777)?, self.user.as_ref(), 0o700).map(drop)
    }
}

/// Opens the directory of all homes. A new one gets `mode`, whatever the umask.
fn make_homes(store: &OwnedFd, mode: u32) -> io::Result<OwnedFd> {
    if let Some(homes) = if_present(open_below(store, HOMES.as_ref(), OFlags::DIRECTORY))? {
        return Ok(homes);
    }
    let homes = open_or_make_dir(store, HOMES.as_ref(), mode)?;
    // A user may have moved another directory there meanwhile.
    if is_empty(&homes)? {
        fchmod(&homes, Mode::from_raw_mode(mode))?;
    }
    Ok(homes)
}

fn is_empty(dir: &OwnedFd) -> io::Result<bool> {
    // `.` and `..` count as entries.
    Ok(Dir::read_from(dir)?.nth(2).is_none())
}
