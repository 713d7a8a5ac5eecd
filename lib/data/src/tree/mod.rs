//! A directory in which users can change anything at any time. No path leads out of it, and none
//! through a symlink.

mod folder;
mod walk;

use std::ffi::OsStr;
use std::fs::File;
use std::io;
use std::os::fd::OwnedFd;
use std::path::{Component, Path, PathBuf};

use rustix::fs::{CWD, Mode, OFlags, ResolveFlags, openat2};
use rustix::io::Errno;
use sguard_sys::account::{Account, act_as};

pub use self::folder::{Facts, Folder, Kind};
use crate::Name;

pub struct Tree {
    top: OwnedFd,
    /// Without symlinks.
    pub path: Name,
    /// Whose rights count; `None` for this process's.
    account: Option<Account>,
    resolve: ResolveFlags,
    /// Stores within it, which have rules of their own.
    left_out: Vec<PathBuf>,
}

/// A file or a folder that somebody named.
pub struct Spot {
    pub tree: Tree,
    pub within: Name,
    /// As they wrote it.
    pub typed: Name,
}

impl Spot {
    /// It follows symlinks to get there, as any program would for `account`.
    pub fn find(typed: &Path, account: Option<&Account>) -> io::Result<Self> {
        let typed = Name::of(typed);
        let look = || typed.canonicalize().map(|real| (real.is_dir(), Name(real)));
        let (is_folder, real) = act_as(account, look).map_err(typed.failed("find"))?;
        let (top, within) = match real.split() {
            _ if is_folder => (real.clone(), Name::default()),
            (folder, name) => (folder, Name::of(name)),
        };
        Ok(Self { tree: Tree::open(&top, account)?, within, typed })
    }

    pub fn real(&self) -> Name {
        self.tree.path.join(&*self.within)
    }

    /// Where `path`, which a walk has found, lies below what was named.
    pub fn below<'p>(&self, path: &'p Name) -> &'p Path {
        path.strip_prefix(&*self.within).unwrap_or(path)
    }

    /// Everything in it. An error says why a path could not be looked at.
    pub fn walk(&self) -> impl Iterator<Item = (Name, io::Result<Facts>)> {
        self.tree.walk(&self.within)
    }

    pub fn bytes(&self) -> u64 {
        let files =
            self.walk().filter_map(|(_, facts)| facts.ok().filter(|it| it.kind == Kind::File));
        files.fold(0, |sum, facts| facts.bytes.saturating_add(sum))
    }
}

impl Tree {
    pub fn open(real: &Path, account: Option<&Account>) -> io::Result<Self> {
        let (path, flags) = (Name::of(real), OFlags::PATH | OFlags::DIRECTORY | OFlags::CLOEXEC);
        let open = || {
            openat2(CWD, real, flags, Mode::empty(), ResolveFlags::NO_SYMLINKS).map_err(explained)
        };
        let top = act_as(account, open).map_err(path.failed("open"))?;
        let resolve = ResolveFlags::BENEATH | ResolveFlags::NO_SYMLINKS;
        Ok(Self { top, path, account: account.cloned(), resolve, left_out: Vec::new() })
    }

    /// The same directory with a user's rights, even if the user has no way to it.
    pub fn used_by(&self, account: Account) -> io::Result<Self> {
        let (top, path, left_out) =
            (self.top.try_clone()?, self.path.clone(), self.left_out.clone());
        Ok(Self { top, path, account: Some(account), resolve: self.resolve, left_out })
    }

    pub fn stay_on_one_mount(&mut self) {
        self.resolve |= ResolveFlags::NO_XDEV;
    }

    /// `stores` are full paths without symlinks. Those that lie elsewhere make no difference.
    pub fn leave_out<'s>(&mut self, stores: impl IntoIterator<Item = &'s Path>) {
        let inner = stores.into_iter().filter_map(|store| store.strip_prefix(&*self.path).ok());
        self.left_out.extend(inner.filter(|it| !it.as_os_str().is_empty()).map(Path::to_owned));
    }

    /// `CrossesDevices` stands for all that lies beyond the tree's bounds.
    pub fn check(&self, path: &Name) -> io::Result<()> {
        if !path.components().all(|part| matches!(part, Component::Normal(_))) {
            return Err(io::Error::other("it is no plain path within the store"));
        }
        match self.left_out.iter().any(|store| path.starts_with(store)) {
            true => Err(io::Error::new(io::ErrorKind::CrossesDevices, "it is another store's")),
            false => Ok(()),
        }
    }

    fn at(&self, path: &Name, flags: OFlags) -> io::Result<OwnedFd> {
        self.check(path)?;
        let (path, flags) = (Path::new(".").join(&**path), flags | OFlags::CLOEXEC);
        let open =
            || openat2(&self.top, &path, flags, Mode::empty(), self.resolve).map_err(explained);
        act_as(self.account.as_ref(), open)
    }

    /// Only a regular file, for reading.
    pub fn file(&self, path: &Name) -> io::Result<(File, Facts)> {
        let file = File::from(self.at(path, OFlags::NONBLOCK | OFlags::NOCTTY)?);
        match Facts::of(&file)? {
            facts if facts.kind == Kind::File => Ok((file, facts)),
            _ => Err(io::Error::other("it is no regular file")),
        }
    }

    pub fn folder(&self, path: &Name) -> io::Result<Folder> {
        Folder::new(self.at(path, OFlags::PATH | OFlags::DIRECTORY)?, self.account.clone())
    }

    /// `make` is given each missing folder's parent and name.
    pub fn folder_or_new(
        &self,
        path: &Name,
        make: &impl Fn(Folder, &OsStr) -> io::Result<()>,
    ) -> io::Result<Folder> {
        match (self.folder(path), path.split()) {
            (Err(error), (parent, name))
                if error.kind() == io::ErrorKind::NotFound && !name.is_empty() =>
            {
                make(self.folder_or_new(&parent, make)?, name).and_then(|()| self.folder(path))
            }
            (found, _) => found,
        }
    }

    /// Of a symlink itself, if it is one.
    pub fn facts(&self, path: &Name) -> io::Result<Facts> {
        Facts::of(&self.at(path, OFlags::PATH | OFlags::NOFOLLOW)?)
    }
}

fn explained(error: Errno) -> io::Error {
    match error {
        Errno::LOOP => io::Error::other("it is a symlink, or lies behind one"),
        Errno::XDEV => io::Error::new(io::ErrorKind::CrossesDevices, "it is another mount"),
        other => other.into(),
    }
}
