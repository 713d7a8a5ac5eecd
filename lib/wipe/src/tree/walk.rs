//! Walks, as root, through a tree that a user made.
//!
//! The walk follows no symlink and enters no mount. It takes each directory from its owner before
//! reading it, so that the owner's processes cannot move anything into, out of or within it. It
//! holds one directory open at a time, so a deep tree exhausts neither descriptors nor the stack.

use std::ffi::{CStr, CString};
use std::fs::File;
use std::io;
use std::os::fd::OwnedFd;
use std::path::Path;

use rustix::fs::{
    AtFlags, Dir, FileType, IFlags, Mode, OFlags, ResolveFlags, Stat, fchmod, fchown, fstat,
    ioctl_getflags, ioctl_setflags, openat2, statat,
};
use rustix::io::Errno;
use rustix::process::geteuid;

/// Something in the tree. A directory is visited after everything in it.
#[derive(Clone, Copy)]
pub struct Entry<'a> {
    pub parent: &'a OwnedFd,
    pub name: &'a CStr,
    pub is_dir: bool,
}

impl Entry<'_> {
    /// `None` unless it is a regular file.
    pub fn regular_file(self) -> io::Result<Option<Stat>> {
        if self.is_dir {
            return Ok(None);
        }
        let found = statat(self.parent, self.name, AtFlags::SYMLINK_NOFOLLOW)?;
        Ok(FileType::from_raw_mode(found.st_mode).is_file().then_some(found))
    }

    /// Runs `act` even if the file is immutable. It stays immutable under its other hard links.
    pub fn ignoring_immutable<T>(self, act: impl Fn() -> io::Result<T>) -> io::Result<T> {
        let done = act();
        let is_denied = done.as_ref().err().and_then(Errno::from_io_error) == Some(Errno::PERM);
        if !is_denied || !matches!(self.regular_file(), Ok(Some(_))) {
            return done;
        }
        let file = open(self.parent, self.name, OFlags::empty())?;
        let (before, done) = (clear_immutable(&file)?, act());
        if let Some(flags) = before.filter(|_| fstat(&file).is_ok_and(|it| it.st_nlink > 0)) {
            ioctl_setflags(&file, flags)?;
        }
        done
    }
}

/// A directory on the way down, and the subdirectories in it that are still to come.
struct Level {
    inode: u64,
    subdirs: Vec<CString>,
}

/// Only root may be able to change the directory above `top`. The walk goes on after an entry that
/// fails, and gives the first error.
pub fn walk(
    top: &Path,
    is_done: impl Fn() -> bool,
    mut visit: impl FnMut(Entry) -> io::Result<()>,
) -> io::Result<()> {
    let (Some(parent), Some(name)) = (top.parent(), top.file_name()) else {
        return Err(io::ErrorKind::InvalidInput.into());
    };
    let (mut current, name) = (File::open(parent)?.into(), CString::new(name.as_encoded_bytes())?);
    if !is_dir(&current, &name)? {
        return visit(Entry { parent: &current, name: &name, is_dir: false });
    }
    let mut first_error = None;
    let mut note = |result: io::Result<()>| first_error = first_error.take().or(result.err());
    let mut levels = vec![Level { inode: fstat(&current)?.st_ino, subdirs: vec![name] }];
    while let Some(level) = levels.last_mut().filter(|_| !is_done()) {
        if let Some(subdir) = level.subdirs.last() {
            match take_ownership(&current, subdir) {
                Ok((inode, dir)) => {
                    let subdirs = visit_files(&dir, &is_done, |file| note(visit(file)))?;
                    levels.push(Level { inode, subdirs });
                    current = dir;
                }
                Err(error) => {
                    note(Err(error));
                    level.subdirs.pop();
                }
            }
            continue;
        }
        levels.pop();
        let Some(above) = levels.last_mut() else { break };
        current = open(&current, c"..", OFlags::DIRECTORY)?;
        if fstat(&current)?.st_ino != above.inode {
            return Err(io::Error::other("a directory in it was moved meanwhile"));
        }
        if let Some(name) = above.subdirs.pop() {
            note(visit(Entry { parent: &current, name: &name, is_dir: true }));
        }
    }
    first_error.map_or(Ok(()), Err)
}

/// For reading, unless `flags` says otherwise.
pub fn open(dir: &OwnedFd, name: &CStr, flags: OFlags) -> io::Result<OwnedFd> {
    let flags = flags | OFlags::CLOEXEC | OFlags::NONBLOCK | OFlags::NOCTTY;
    let resolve = ResolveFlags::NO_SYMLINKS | ResolveFlags::NO_XDEV;
    openat2(dir, name, flags, Mode::empty(), resolve).map_err(|error| match error {
        Errno::XDEV => io::Error::new(io::ErrorKind::CrossesDevices, "something is mounted in it"),
        other => other.into(),
    })
}

fn is_dir(dir: &OwnedFd, name: &CStr) -> io::Result<bool> {
    Ok(FileType::from_raw_mode(statat(dir, name, AtFlags::SYMLINK_NOFOLLOW)?.st_mode).is_dir())
}

/// Opens a directory and makes it root's alone. Also gives its inode.
fn take_ownership(parent: &OwnedFd, name: &CStr) -> io::Result<(u64, OwnedFd)> {
    let dir = open(parent, name, OFlags::DIRECTORY)?;
    let _ = clear_immutable(&dir);
    fchown(&dir, Some(geteuid()), None)?;
    fchmod(&dir, Mode::RWXU)?;
    Ok((fstat(&dir)?.st_ino, dir))
}

/// Clears the immutable and append-only flags, which stop even root. Gives the old flags if it did.
fn clear_immutable(file: &OwnedFd) -> io::Result<Option<IFlags>> {
    let (flags, blocking) = (ioctl_getflags(file)?, IFlags::IMMUTABLE | IFlags::APPEND);
    let before = flags.intersects(blocking).then_some(flags);
    before.map_or(Ok(()), |flags| ioctl_setflags(file, flags - blocking))?;
    Ok(before)
}

/// Visits all entries but the directories, whose names it gives.
fn visit_files(
    parent: &OwnedFd,
    is_done: impl Fn() -> bool,
    mut visit: impl FnMut(Entry),
) -> io::Result<Vec<CString>> {
    let mut subdirs = Vec::new();
    for entry in Dir::read_from(parent)?.take_while(|_| !is_done()) {
        let entry = entry?;
        let (name, kind) = (entry.file_name(), entry.file_type());
        if name == c"." || name == c".." {
            continue;
        }
        match kind.is_dir() || (kind == FileType::Unknown && is_dir(parent, name)?) {
            true => subdirs.push(name.to_owned()),
            false => visit(Entry { parent, name, is_dir: false }),
        }
    }
    Ok(subdirs)
}
