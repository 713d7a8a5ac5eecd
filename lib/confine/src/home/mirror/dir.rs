//! Brings the entries of one directory of a lasting home up to date.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io::{self, Read};
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::time::Instant;

use rustix::fs::{
    AtFlags, Dir, FileType, Mode, OFlags, Stat, Timespec, Timestamps, fchmod, readlinkat, renameat,
    statat, symlinkat, unlinkat, utimensat,
};
use sguard_state::home::OWN_DIR;
use sguard_sys::fs::{if_present, open_below};

use super::names::{is_program_state, is_rewritten, may_hold_secret};
use super::{AROUND_WORK_DIR, Budget};
use crate::home::copies::{Copies, Copy, Version};

pub type Listing = BTreeMap<OsString, FileType>;

/// At most `most` entries.
pub fn list(dir: &OwnedFd, most: usize) -> io::Result<Listing> {
    let mut listing = Listing::new();
    for entry in Dir::read_from(dir)? {
        let entry = entry?;
        let name = OsStr::from_bytes(entry.file_name().to_bytes());
        if listing.len() == most {
            break;
        } else if [".", "..", OWN_DIR].iter().any(|it| name == *it) {
            continue;
        }
        let kind = match entry.file_type() {
            FileType::Unknown => stat(dir, name)?.map(|it| FileType::from_raw_mode(it.st_mode)),
            known => Some(known),
        };
        listing.extend(kind.map(|kind| (name.to_owned(), kind)));
    }
    Ok(listing)
}

fn stat(dir: &OwnedFd, name: &OsStr) -> io::Result<Option<Stat>> {
    if_present(statat(dir, name, AtFlags::SYMLINK_NOFOLLOW).map_err(io::Error::from))
}

pub fn is_link_to(dir: &OwnedFd, name: &OsStr, target: &Path) -> bool {
    readlinkat(dir, name, Vec::new())
        .is_ok_and(|it| Path::new(OsStr::from_bytes(it.as_bytes())) == target)
}

pub fn draft_name() -> io::Result<String> {
    Ok(format!(".sguard.{:016x}", u64::from_ne_bytes(sguard_sys::random()?)))
}

pub struct DirUpdate<'a> {
    /// Relative to the home.
    pub dir: &'a Path,
    /// `None` if the real home no longer has the directory.
    pub real: Option<&'a OwnedFd>,
    pub real_path: PathBuf,
    pub own: &'a OwnedFd,
    pub copies: &'a mut Copies,
    pub(super) budget: &'a mut Budget,
    pub deadline: Instant,
    /// Whether a link becomes a copy once the budget allows.
    pub replaces_links: bool,
    /// Gets each file of a job's that hides a newer real one.
    pub conflicts: &'a mut Vec<PathBuf>,
}

impl DirUpdate<'_> {
    /// `real` lists the real directory. Gives the directories to update next, and the first error.
    pub fn run(mut self, real: &Listing) -> io::Result<(Vec<PathBuf>, Option<io::Error>)> {
        let (own, mut subdirs, mut error) = (list(self.own, usize::MAX)?, Vec::new(), None);
        let gone = own.keys().filter(|name| !real.contains_key(*name));
        for name in real.keys().chain(gone) {
            let (path, kinds) =
                (self.dir.join(name), (real.get(name).copied(), own.get(name).copied()));
            let was_dir =
                || kinds.1 == Some(FileType::Directory) && self.copies.dirs.contains(&path);
            if kinds.0 == Some(FileType::Directory) || was_dir() {
                subdirs.push(path);
            }
            if Instant::now() > self.deadline {
                return Ok((Vec::new(), Some(io::ErrorKind::TimedOut.into())));
            }
            let is_fault = |error: &io::Error| error.kind() != io::ErrorKind::AlreadyExists;
            error = error.or(self.update(name, kinds).err().filter(is_fault));
        }
        self.copies.prune(self.dir, |name| !real.contains_key(name) && !own.contains_key(name));
        Ok((subdirs, error))
    }

    fn update(
        &mut self,
        name: &OsStr,
        kinds: (Option<FileType>, Option<FileType>),
    ) -> io::Result<()> {
        let target = self.real_path.join(name);
        match kinds {
            (Some(_), None) => {
                let Some(real) = self.stat_real(name)? else { return Ok(()) };
                let is_deleted = self.copies.has_had(&self.dir.join(name), Version::of(&real));
                if is_deleted { Ok(()) } else { self.copy_or_link(name) }
            }
            (real, Some(FileType::Symlink)) if is_link_to(self.own, name, &target) => {
                let Some(real) = real.and(self.stat_real(name)?) else { return self.remove(name) };
                self.copies.note_link(self.dir.join(name), Version::of(&real));
                match self.replaces_links && self.fit_to_copy(name, &real) {
                    true => self.copy(name, &real),
                    false => Ok(()),
                }
            }
            (real, Some(FileType::RegularFile | FileType::Symlink))
                if self.is_outdated_copy(name, real.is_some())? =>
            {
                if real.is_some() {
                    self.copy_or_link(name)
                } else {
                    self.remove(name)
                }
            }
            _ => Ok(()),
        }
    }

    fn stat_real(&self, name: &OsStr) -> io::Result<Option<Stat>> {
        Ok(self.real.map(|real| stat(real, name)).transpose()?.flatten())
    }

    /// Whether the real file has changed or gone, and no job has changed the copy. Notes a conflict
    /// if a job has, and the real file has changed since.
    fn is_outdated_copy(&mut self, name: &OsStr, is_in_real_home: bool) -> io::Result<bool> {
        let path = self.dir.join(name);
        let known = self.copies.files.get(&path).copied();
        let real = if is_in_real_home { self.stat_real(name)? } else { None };
        if known.map_or(real.is_none(), |copy| real.is_some_and(|real| copy.is_of(&real))) {
            return Ok(false);
        }
        let Some(own) = stat(self.own, name)?.as_ref().map(Version::of) else { return Ok(false) };
        match real {
            _ if known.is_some_and(|copy| copy.own == own) => return Ok(true),
            // The list was lost, or an update ended before it could save the list.
            Some(real) if own.looks_copied_from(Version::of(&real)) && path.to_str().is_some() => {
                self.copies.files.insert(path, Copy::of(&real, own));
            }
            Some(real) if self.has_changed_after(&path, &real, own) && !is_program_state(&path) => {
                self.conflicts.push(path);
            }
            _ => {}
        }
        Ok(false)
    }

    /// `mv` and `rsync -a` bring new content with an old date, and only the ctime tells when.
    fn has_changed_after(&self, path: &Path, real: &Stat, own: Version) -> bool {
        Version::of(real).is_newer_than(own)
            || !self.copies.has_had(path, Version::of(real)) && own.is_older_than_ctime(real)
    }

    /// Fails if a running job has put a file of its own there since the directory was listed.
    fn check_replaceable(&self, name: &OsStr) -> io::Result<()> {
        let (path, own) = (self.dir.join(name), stat(self.own, name)?);
        let copy = self.copies.files.get(&path).map(|copy| copy.own);
        let is_ours = own.is_none_or(|own| Some(Version::of(&own)) == copy)
            || is_link_to(self.own, name, &self.real_path.join(name));
        if is_ours { Ok(()) } else { Err(io::ErrorKind::AlreadyExists.into()) }
    }

    fn fit_to_copy(&self, name: &OsStr, real: &Stat) -> bool {
        let path = self.dir.join(name);
        let largest = match FileType::from_raw_mode(real.st_mode) {
            _ if path.to_str().is_none() => return false,
            // Through a link to it, a relative one would lead into the read-only home.
            FileType::Symlink => return true,
            FileType::RegularFile if !may_hold_secret(&path) => {
                self.budget.largest_copy.min(self.budget.copied_bytes)
            }
            FileType::RegularFile if is_rewritten(&path) => AROUND_WORK_DIR.largest_copy,
            _ => return false,
        };
        real.st_size as u64 <= largest
    }

    fn copy_or_link(&mut self, name: &OsStr) -> io::Result<()> {
        let Some(real) = self.stat_real(name)? else { return Ok(()) };
        // A symlink will do for a file that cannot be copied, as when the user's quota is used up.
        if self.fit_to_copy(name, &real) && self.copy(name, &real).is_ok() {
            return Ok(());
        }
        if self.copies.files.contains_key(&self.dir.join(name)) {
            self.remove(name)?;
        }
        symlinkat(self.real_path.join(name), self.own, name)?;
        self.copies.note_link(self.dir.join(name), Version::of(&real));
        Ok(())
    }

    /// If the file has changed since `real` was taken, the next update copies it again.
    fn copy(&mut self, name: &OsStr, real: &Stat) -> io::Result<()> {
        let (dir, draft) = (self.real.ok_or(io::ErrorKind::NotFound)?, draft_name()?);
        let write = || {
            match FileType::from_raw_mode(real.st_mode) {
                FileType::Symlink => symlinkat(readlinkat(dir, name, [])?, self.own, &draft)?,
                _ => {
                    let from = File::from(open_below(dir, name.as_ref(), OFlags::RDONLY)?);
                    let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL;
                    let mut to = File::from(open_below(self.own, draft.as_ref(), flags)?);
                    let size = real.st_size as u64;
                    if io::copy(&mut from.take(size + 1), &mut to)? != size {
                        return Err(io::Error::other("a file has changed while it was copied"));
                    }
                    fchmod(&to, Mode::from_raw_mode(real.st_mode & 0o777))?;
                }
            }
            let time = Timespec { tv_sec: real.st_mtime as _, tv_nsec: real.st_mtime_nsec as _ };
            let times = Timestamps { last_access: time, last_modification: time };
            utimensat(self.own, &draft, &times, AtFlags::SYMLINK_NOFOLLOW)?;
            let own = Version::of(&statat(self.own, &draft, AtFlags::SYMLINK_NOFOLLOW)?);
            self.check_replaceable(name)?;
            Ok(renameat(self.own, &draft, self.own, name).map(|()| own)?)
        };
        let own = write().inspect_err(|_| _ = unlinkat(self.own, &draft, AtFlags::empty()))?;
        self.copies.files.insert(self.dir.join(name), Copy::of(real, own));
        self.budget.copied_bytes = self.budget.copied_bytes.saturating_sub(real.st_size as u64);
        Ok(())
    }

    fn remove(&mut self, name: &OsStr) -> io::Result<()> {
        self.check_replaceable(name)?;
        self.copies.files.remove(&self.dir.join(name));
        self.copies.links.remove(&self.dir.join(name));
        if_present(unlinkat(self.own, name, AtFlags::empty()).map_err(io::Error::from)).map(drop)
    }
}
