//! Safe access to a directory in which users can change anything at any time. No path can lead out
//! of the directory, or through a symlink. For another store or another mount, the error's kind is
//! `CrossesDevices`.

mod folder;

use std::ffi::OsStr;
use std::fs::File;
use std::io::{self, ErrorKind};
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::path::{Component, Path, PathBuf};

use rustix::fs::{CWD, Dir, Mode, OFlags, ResolveFlags, openat2};
use rustix::io::Errno;
use sguard_sys::account::{Account, act_as};

pub use self::folder::{Folder, Stat};
use crate::FilePath;

pub const NOT_REGULAR: &str = "it is not a regular file";
pub const SYMLINK: &str = "it is a symlink, or lies behind one";

/// A path that a walk has found. An error says why the path could not be examined.
type Found = (FilePath, io::Result<Stat>);

pub struct Tree {
    top: OwnedFd,
    /// The directory's full path, without symlinks.
    pub path: FilePath,
    /// Whose rights count; `None` for this process's.
    account: Option<Account>,
    resolve: ResolveFlags,
    /// The stores within the tree, which have rules of their own.
    excluded: Vec<PathBuf>,
}

/// A file or a folder that the user named on the command line.
pub struct Input {
    pub tree: Tree,
    /// The path within `tree`. It is empty for a folder that is the top of the tree.
    pub within: FilePath,
    /// The path as the user wrote it.
    pub typed: FilePath,
}

impl Input {
    /// Follows symlinks in `typed`, as any program that `account` runs would.
    pub fn find(typed: &Path, account: Option<&Account>) -> io::Result<Self> {
        let typed = FilePath::of(typed);
        let look = || typed.canonicalize().map(|real| (real.is_dir(), FilePath(real)));
        let (is_folder, real) = act_as(account, look).map_err(typed.failed("find"))?;
        let (top, within) = match real.split() {
            _ if is_folder => (real.clone(), FilePath::default()),
            (folder, name) => (folder, FilePath::of(name)),
        };
        Ok(Self { tree: Tree::open(&top, account)?, within, typed })
    }

    pub fn real(&self) -> FilePath {
        self.tree.path.join(&*self.within)
    }

    /// `path`, which a walk has found, relative to this input.
    pub fn below<'p>(&self, path: &'p FilePath) -> &'p Path {
        path.strip_prefix(&*self.within).unwrap_or(path)
    }

    pub fn walk(&self) -> impl Iterator<Item = Found> {
        self.tree.walk(&self.within)
    }

    pub fn total_bytes(inputs: &[Self]) -> u64 {
        let found = inputs.iter().flat_map(Self::walk).filter_map(|(_, stat)| stat.ok());
        found.filter(|it| it.kind.is_file()).fold(0, |sum, it| it.bytes.saturating_add(sum))
    }
}

impl Tree {
    pub fn open(real: &Path, account: Option<&Account>) -> io::Result<Self> {
        let path = FilePath::of(real);
        let flags = OFlags::PATH | OFlags::DIRECTORY | OFlags::CLOEXEC;
        let open = || openat2(CWD, real, flags, Mode::empty(), ResolveFlags::NO_SYMLINKS);
        let top = act_as(account, || open().map_err(explained)).map_err(path.failed("open"))?;
        let resolve = ResolveFlags::BENEATH | ResolveFlags::NO_SYMLINKS;
        Ok(Self { top, path, account: account.cloned(), resolve, excluded: Vec::new() })
    }

    /// The same directory with a user's rights, even if the user could not reach its path.
    pub fn as_user(&self, account: Account) -> io::Result<Self> {
        let (top, path, excluded) =
            (self.top.try_clone()?, self.path.clone(), self.excluded.clone());
        Ok(Self { top, path, account: Some(account), resolve: self.resolve, excluded })
    }

    pub fn stay_on_one_mount(&mut self) {
        self.resolve |= ResolveFlags::NO_XDEV;
    }

    /// `stores` are full paths without symlinks. Those outside the tree are ignored.
    pub fn exclude<'s>(&mut self, stores: impl IntoIterator<Item = &'s PathBuf>) {
        let inner = stores.into_iter().filter_map(|store| store.strip_prefix(&*self.path).ok());
        self.excluded.extend(inner.filter(|it| !it.as_os_str().is_empty()).map(Path::to_owned));
    }

    /// Fails for a path with `..` or a leading slash, and for a path in an excluded store.
    pub fn check(&self, path: &FilePath) -> io::Result<()> {
        if !path.components().all(|part| matches!(part, Component::Normal(_))) {
            Err(io::Error::new(ErrorKind::InvalidInput, "it is not a plain path within the store"))
        } else if self.excluded.iter().any(|store| path.starts_with(store)) {
            Err(io::Error::new(ErrorKind::CrossesDevices, "it belongs to another store"))
        } else {
            Ok(())
        }
    }

    fn at(&self, path: &FilePath, flags: OFlags) -> io::Result<OwnedFd> {
        self.check(path)?;
        let (path, flags) = (Path::new(".").join(&**path), flags | OFlags::CLOEXEC);
        let open = || openat2(&self.top, &path, flags, Mode::empty(), self.resolve);
        act_as(self.account.as_ref(), || open().map_err(explained))
    }

    pub fn file(&self, path: &FilePath) -> io::Result<(File, Stat)> {
        let file = File::from(self.at(path, OFlags::NONBLOCK | OFlags::NOCTTY)?);
        match Stat::of(&file)? {
            stat if stat.kind.is_file() => Ok((file, stat)),
            _ => Err(io::Error::new(ErrorKind::InvalidInput, NOT_REGULAR)),
        }
    }

    pub fn folder(&self, path: &FilePath) -> io::Result<Folder> {
        let dir = self.at(path, OFlags::PATH | OFlags::DIRECTORY)?;
        Ok(Folder { stat: Stat::of(&dir)?, dir, account: self.account.clone() })
    }

    /// `make` is given each missing folder's parent and name.
    pub fn folder_or_new(
        &self,
        path: &FilePath,
        make: &impl Fn(Folder, &OsStr) -> io::Result<()>,
    ) -> io::Result<Folder> {
        let (parent, name) = path.split();
        match self.folder(path) {
            Err(error) if error.kind() == ErrorKind::NotFound && !name.is_empty() => {
                make(self.folder_or_new(&parent, make)?, name).and_then(|()| self.folder(path))
            }
            found => found,
        }
    }

    /// Like `lstat`, this does not follow a symlink.
    pub fn stat(&self, path: &FilePath) -> io::Result<Stat> {
        Stat::of(&self.at(path, OFlags::PATH | OFlags::NOFOLLOW)?)
    }

    /// `top` and all below it, in the order of the names. A folder that cannot be listed comes as an
    /// error. The walk keeps one listing for each level in memory, and no open descriptor.
    pub fn walk(&self, top: &FilePath) -> impl Iterator<Item = Found> + use<'_> {
        let mut waiting = vec![(top.clone(), self.stat(top))];
        std::iter::from_fn(move || {
            let (path, stat) = waiting.pop()?;
            let stat = stat.and_then(|stat| {
                if stat.kind.is_dir() {
                    waiting.extend(self.list(&path)?.into_iter().rev());
                }
                Ok(stat)
            });
            Some((path, stat))
        })
    }

    pub fn list(&self, folder: &FilePath) -> io::Result<Vec<Found>> {
        let (dir, mut found) = (self.at(folder, OFlags::DIRECTORY)?, Vec::new());
        act_as(self.account.as_ref(), || {
            for entry in Dir::read_from(&dir)? {
                let entry = entry?;
                let name = OsStr::from_bytes(entry.file_name().to_bytes());
                match (name != "." && name != "..").then(|| Stat::at(&dir, name)) {
                    None | Some(Err(Errno::NOENT)) => {}
                    Some(stat) => found.push((folder.join(name), stat.map_err(Into::into))),
                }
            }
            Ok(())
        })?;
        found.sort_unstable_by(|one, other| one.0.bytes().cmp(other.0.bytes()));
        Ok(found)
    }
}

fn explained(error: Errno) -> io::Error {
    match error {
        Errno::LOOP => io::Error::new(ErrorKind::InvalidInput, SYMLINK),
        Errno::XDEV => io::Error::new(ErrorKind::CrossesDevices, "it is another mount"),
        other => other.into(),
    }
}
