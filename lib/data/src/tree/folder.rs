//! One open directory of a tree, and what can be done to the names in it.

use std::ffi::OsStr;
use std::fs::File;
use std::io;
use std::os::fd::{AsFd, OwnedFd};

use jiff::Timestamp;
use rustix::fs::{self, Access, AtFlags, FileType, Mode, OFlags, StatxFlags, StatxTimestamp};
use rustix::io::Errno;
use sguard_sys::account::{Account, act_as};
use sguard_sys::fs::if_present;

#[derive(Clone, Copy)]
pub struct Stat {
    pub kind: FileType,
    pub bytes: u64,
    pub device: u64,
    pub inode: u64,
    pub links: u32,
    pub mode: u32,
    pub uid: u32,
    pub gid: u32,
    pub modified: Timestamp,
    /// The ctime, which the file's owner cannot set.
    pub changed: Timestamp,
    pub born: Option<Timestamp>,
}

impl Stat {
    pub fn of(file: &impl AsFd) -> io::Result<Self> {
        Ok(Self::at(file, OsStr::new(""))?)
    }

    pub(super) fn at(dir: &impl AsFd, name: &OsStr) -> Result<Self, Errno> {
        let flags = AtFlags::EMPTY_PATH | AtFlags::SYMLINK_NOFOLLOW | AtFlags::NO_AUTOMOUNT;
        let it = fs::statx(dir, name, flags, StatxFlags::BASIC_STATS | StatxFlags::BTIME)?;
        let time = |it: StatxTimestamp| {
            Timestamp::new(it.tv_sec, it.tv_nsec as i32).unwrap_or(Timestamp::MAX)
        };
        Ok(Self {
            kind: FileType::from_raw_mode(it.stx_mode.into()),
            bytes: it.stx_size,
            device: fs::makedev(it.stx_dev_major, it.stx_dev_minor),
            inode: it.stx_ino,
            links: it.stx_nlink,
            mode: u32::from(it.stx_mode) & 0o7777,
            uid: it.stx_uid,
            gid: it.stx_gid,
            modified: time(it.stx_mtime),
            changed: time(it.stx_ctime),
            born: (it.stx_mask & StatxFlags::BTIME.bits() != 0).then(|| time(it.stx_btime)),
        })
    }
}

/// Each `name` that its methods take is a single component of a path.
pub struct Folder {
    pub(super) dir: OwnedFd,
    pub(super) account: Option<Account>,
    pub stat: Stat,
}

impl Folder {
    /// Acts as the folder's owner and group, so that new files belong to them.
    pub fn with_owners_rights(self) -> Self {
        Self { account: Some(Account::plain(self.stat.uid, self.stat.gid)), ..self }
    }

    fn act<T>(&self, work: impl FnOnce(&OwnedFd) -> Result<T, Errno>) -> io::Result<T> {
        act_as(self.account.as_ref(), || Ok(work(&self.dir)?))
    }

    pub fn stat_of(&self, name: &OsStr) -> io::Result<Stat> {
        self.act(|dir| Stat::at(dir, name))
    }

    pub fn check_writable(&self) -> io::Result<()> {
        self.act(|dir| fs::accessat(dir, ".", Access::WRITE_OK, AtFlags::EACCESS))
    }

    /// A new file, in place of whatever has that name.
    pub fn create(&self, name: &OsStr, mode: u32) -> io::Result<File> {
        let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
        let open = |dir: &OwnedFd| fs::openat(dir, name, flags, mode.into()).map(File::from);
        self.act(|dir| match open(dir) {
            Err(Errno::EXIST) => fs::unlinkat(dir, name, AtFlags::empty()).and_then(|()| open(dir)),
            opened => opened,
        })
    }

    /// Creates a subfolder, unless the name exists.
    pub fn make(&self, name: &OsStr, mode: u32) -> io::Result<()> {
        self.act(|dir| match fs::mkdirat(dir, name, Mode::from_raw_mode(mode)) {
            Err(Errno::EXIST) => Ok(()),
            made => made,
        })
    }

    pub fn remove(&self, name: &OsStr) -> io::Result<()> {
        if_present(self.act(|dir| fs::unlinkat(dir, name, AtFlags::empty()))).map(drop)
    }

    pub fn rename(&self, from: &OsStr, to: &OsStr) -> io::Result<()> {
        self.act(|dir| fs::renameat(dir, from, dir, to))
    }

    /// Unlike a rename, a link never replaces a file, even on NFS.
    pub fn link(&self, from: &OsStr, to: &OsStr) -> io::Result<()> {
        self.act(|dir| fs::linkat(dir, from, dir, to, AtFlags::empty()))
    }

    /// Syncs the whole file system that the folder is on.
    pub fn sync(&self) -> io::Result<()> {
        let flags = OFlags::DIRECTORY | OFlags::CLOEXEC;
        self.act(|dir| fs::syncfs(fs::openat(dir, ".", flags, Mode::empty())?))
    }
}
