//! Opens files that nobody but root and a few named users could have written or swapped.
//!
//! A path is walked one component at a time, and each component is checked through its open
//! descriptor. So a rename during the walk cannot swap what was checked for something else.

use std::ffi::{OsStr, OsString};
use std::fs::{File, Metadata, Permissions};
use std::io::{self, Write};
use std::os::fd::AsFd;
use std::os::unix::ffi::OsStringExt;
use std::os::unix::fs::{MetadataExt, PermissionsExt, fchown};
use std::path::{Component, Path, PathBuf};

use rustix::fs::{
    AtFlags, CWD, Mode, OFlags, RawDir, mkdirat, openat, readlinkat, renameat, unlinkat,
};
use rustix::io::Errno;
use rustix::process::geteuid;

/// As in the kernel.
const MOST_SYMLINKS: usize = 40;
/// A file that is replaced between two reads of a directory can be missing from both. So the buffer
/// is large enough for one read to take over a thousand short names.
const LISTING_BYTES: usize = 64 << 10;
const OTHERS_WRITE: u32 = 0o022;
const STICKY: u32 = 0o1000;

/// Tells whether a user other than root is trusted to own a file, or a directory above it.
#[derive(Clone, Copy)]
pub struct Owners<'a>(pub &'a dyn Fn(u32) -> io::Result<bool>);

/// One part of a path, which may be a symlink.
struct Part {
    held: File,
    path: PathBuf,
    metadata: Metadata,
}

impl Part {
    fn open(above: Option<&Self>, name: &OsStr) -> io::Result<Self> {
        let dir = above.map_or(CWD, |above| above.held.as_fd());
        let flags = OFlags::PATH | OFlags::NOFOLLOW | OFlags::CLOEXEC;
        let open = |more| openat(dir, name, flags | more, Mode::empty());
        // Only an open with `O_DIRECTORY` triggers an automount.
        let held = File::from(match open(OFlags::DIRECTORY) {
            Err(Errno::NOTDIR | Errno::LOOP) => open(OFlags::empty()),
            opened => opened,
        }?);
        let path = above.map_or(name.into(), |above| above.path.join(name));
        Ok(Self { metadata: held.metadata()?, held, path })
    }
}

impl<'a> Owners<'a> {
    /// Root, and the user that this process runs as.
    pub const US: Self = Self(&|uid| Ok(uid == geteuid().as_raw()));

    /// Fails if anybody else could change or swap what is at `path`, which may be of any type.
    pub fn check(self, path: &Path) -> io::Result<()> {
        self.walk(path, self).map(drop).or_else(|cause| {
            // If the file itself belongs to somebody else, that is the more useful error.
            let own = path.symlink_metadata().ok().filter(|it| !it.is_symlink());
            own.map_or(Ok(()), |own| self.judge(path, &own, true)).and(Err(cause))
        })
    }

    /// Like [`Self::check`], but ignores the directories above `path`, which need not exist.
    pub fn check_itself(self, path: &Path) -> io::Result<()> {
        for found in [path.symlink_metadata(), path.metadata()] {
            if let Some(found) = crate::fs::if_present(found)? {
                self.judge(path, &found, found.is_symlink())?;
            }
        }
        Ok(())
    }

    /// A regular file, for reading.
    pub fn open(self, file: &Path) -> io::Result<File> {
        let (dir, name) = split(file)?;
        self.dir(dir)?.open(name)
    }

    /// A directory to read from.
    pub fn dir(self, path: &Path) -> io::Result<Dir<'a>> {
        Ok(Dir { part: self.walk(path, self)?, owners: self })
    }

    /// The directory in which `file` is to be made, changed or removed, and its name there. It
    /// follows only symlinks of [`Self::US`], so that no other owner can redirect root's write.
    pub fn place_of<'f>(self, file: &'f Path) -> io::Result<(Dir<'a>, &'f OsStr)> {
        let (dir, name) = split(file)?;
        Ok((Dir { part: self.walk(dir, Owners::US)?, owners: self }, name))
    }

    /// Follows only symlinks of root and of `link_owners`.
    fn walk(self, path: &Path, link_owners: Owners) -> io::Result<Part> {
        let (mut way, mut rest, mut symlinks) = (Vec::new(), std::path::absolute(path)?, 0);
        loop {
            let mut parts = rest.components();
            let Some(next) = parts.next() else { break };
            let mut after = parts.as_path().to_owned();
            match next {
                Component::ParentDir if way.len() > 1 => drop(way.pop()),
                Component::RootDir | Component::Normal(_) => {
                    if next == Component::RootDir {
                        way.clear();
                    }
                    let part = Part::open(way.last(), next.as_os_str())?;
                    // In a sticky directory such as /tmp, others cannot replace an entry.
                    let is_sticky = part.metadata.is_dir() && part.metadata.mode() & STICKY != 0;
                    if !part.metadata.is_symlink() {
                        self.judge(&part.path, &part.metadata, is_sticky)?;
                        way.push(part);
                    } else if symlinks < MOST_SYMLINKS {
                        symlinks += 1;
                        after = link_owners.target_of(&part)?.join(after);
                    } else {
                        return Err(Errno::LOOP.into());
                    }
                }
                _ => {}
            }
            rest = after;
        }
        let last: Part = way.pop().ok_or(io::ErrorKind::InvalidInput)?;
        self.judge(&last.path, &last.metadata, false).map(|()| last)
    }

    fn target_of(self, link: &Part) -> io::Result<PathBuf> {
        let owner = link.metadata.uid();
        if owner != 0 && !self.0(owner)? {
            let problem =
                format!("is a symlink that belongs to user {owner}; remove it, or give it to root");
            return Err(untrusted(&link.path, &problem));
        }
        Ok(OsString::from_vec(readlinkat(&link.held, "", Vec::new())?.into_bytes()).into())
    }

    /// The group's permission bits also reflect any ACL that lets somebody write.
    fn judge(self, path: &Path, metadata: &Metadata, may_be_open: bool) -> io::Result<()> {
        let owner = metadata.uid();
        if owner != 0 && !self.0(owner)? {
            return Err(untrusted(path, &format!("belongs to user {owner}; give it to root")));
        }
        match metadata.mode() & OTHERS_WRITE == 0 || may_be_open {
            true => Ok(()),
            false => Err(untrusted(path, "can be written by others; run chmod go-w on it")),
        }
    }
}

pub struct Dir<'a> {
    part: Part,
    owners: Owners<'a>,
}

impl Dir<'_> {
    pub fn metadata(&self) -> &Metadata {
        &self.part.metadata
    }

    /// The names of its entries, in no order.
    pub fn names(&self) -> io::Result<Vec<OsString>> {
        let mut buffer = Vec::with_capacity(LISTING_BYTES);
        let mut entries = RawDir::new(self.reopen()?, buffer.spare_capacity_mut());
        let mut names = Vec::new();
        while let Some(entry) = entries.next() {
            names.push(OsString::from_vec(entry?.file_name().to_bytes().into()));
        }
        names.retain(|name| name != "." && name != "..");
        Ok(names)
    }

    /// A regular file, for reading. It may be behind a symlink of a trusted owner's.
    pub fn open(&self, name: &OsStr) -> io::Result<File> {
        match self.open_here(name, OFlags::RDONLY) {
            Err(error) if Errno::from_io_error(&error) == Some(Errno::LOOP) => {
                let real = self.owners.walk(&self.part.path.join(name), self.owners)?.path;
                let (dir, name) = split(&real)?;
                self.owners.dir(dir)?.open_here(name, OFlags::RDONLY)
            }
            opened => opened,
        }
    }

    /// For reading and appending, or to lock. A new one is only its owner's.
    pub fn open_or_create(&self, name: &OsStr) -> io::Result<File> {
        self.open_unfollowed(name, OFlags::RDWR | OFlags::APPEND | OFlags::CREATE)
    }

    /// Opens a regular file for reading, and refuses a symlink.
    pub fn open_itself(&self, name: &OsStr) -> io::Result<File> {
        self.open_unfollowed(name, OFlags::RDONLY)
    }

    fn open_unfollowed(&self, name: &OsStr, flags: OFlags) -> io::Result<File> {
        self.open_here(name, flags).map_err(|error| match Errno::from_io_error(&error) {
            Some(Errno::LOOP) => untrusted(&self.part.path.join(name), "is a symlink; remove it"),
            _ => error,
        })
    }

    fn open_here(&self, name: &OsStr, flags: OFlags) -> io::Result<File> {
        // A named pipe would keep the open waiting.
        let flags = flags | OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::NOCTTY | OFlags::CLOEXEC;
        let file = File::from(openat(&self.part.held, name, flags, Mode::RUSR | Mode::WUSR)?);
        let (path, metadata) = (self.part.path.join(name), file.metadata()?);
        if !metadata.is_file() {
            return Err(untrusted(&path, crate::fs::NOT_REGULAR));
        }
        self.owners.judge(&path, &metadata, false).map(|()| file)
    }

    /// A reader sees the old content or the new, never a part. It replaces a symlink, too.
    pub fn replace(&self, name: &OsStr, content: &[u8], how: &NewFile) -> io::Result<()> {
        let draft = Path::new(name).with_extension(format!("draft-{}", std::process::id()));
        let write = || {
            let _ = self.remove(draft.as_os_str());
            let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
            let mut out = File::from(openat(&self.part.held, &draft, flags, Mode::WUSR)?);
            fchown(&out, how.owner, None)?;
            out.set_permissions(how.mode.clone())?;
            out.write_all(content)?;
            if how.is_durable {
                out.sync_all()?;
            }
            renameat(&self.part.held, &draft, &self.part.held, name)?;
            if how.is_durable { self.reopen()?.sync_all() } else { Ok(()) }
        };
        write().inspect_err(|_| drop(self.remove(draft.as_os_str())))
    }

    pub fn remove(&self, name: &OsStr) -> io::Result<()> {
        Ok(unlinkat(&self.part.held, name, AtFlags::empty())?)
    }

    /// Makes a directory that only `owner` can enter, or gives them the one that is there.
    pub fn give_dir(&self, name: &OsStr, owner: u32) -> io::Result<()> {
        let is_new = match mkdirat(&self.part.held, name, Mode::RWXU) {
            Err(Errno::EXIST) => false,
            made => made.map(|()| true)?,
        };
        let real = self.owners.walk(&self.part.path.join(name), Owners::US)?;
        let dir = Dir { part: real, owners: self.owners }.reopen()?;
        if is_new {
            dir.set_permissions(Permissions::from_mode(0o700))?;
        }
        if dir.metadata()?.uid() == owner { Ok(()) } else { fchown(&dir, Some(owner), None) }
    }

    fn reopen(&self) -> io::Result<File> {
        let flags = OFlags::RDONLY | OFlags::DIRECTORY | OFlags::CLOEXEC;
        Ok(openat(&self.part.held, ".", flags, Mode::empty())?.into())
    }
}

pub struct NewFile {
    pub mode: Permissions,
    pub owner: Option<u32>,
    /// Return only once it would survive a power cut.
    pub is_durable: bool,
}

/// Somebody else could have written a file. The message says how to fix that.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Untrusted(String);

impl Untrusted {
    pub fn is_cause_of(error: &io::Error) -> bool {
        error.get_ref().is_some_and(|cause| cause.is::<Self>())
    }
}

fn untrusted(path: &Path, problem: &str) -> io::Error {
    io::Error::other(Untrusted(format!("{} {problem}", path.display())))
}

fn split(file: &Path) -> io::Result<(&Path, &OsStr)> {
    let dir = file.parent().filter(|dir| !dir.as_os_str().is_empty()).unwrap_or(Path::new("."));
    Ok((dir, file.file_name().ok_or(io::ErrorKind::InvalidInput)?))
}

#[cfg(test)]
mod tests {
    use std::fs;
    use std::os::unix::fs::{lchown, symlink};

    use super::*;

    const SLURM: u32 = 64030;
    const OWNERS: Owners = Owners(&|uid| Ok(uid == SLURM));

    fn chmod(path: &Path, mode: u32) {
        fs::set_permissions(path, Permissions::from_mode(mode)).unwrap();
    }

    #[test]
    fn each_part_of_the_way_counts_also_in_the_middle_of_a_chain_of_links() {
        let top = tempfile::tempdir().unwrap();
        let path = |name: &str| top.path().join(name);
        ["a", "a/b", "between"].iter().for_each(|dir| fs::create_dir(path(dir)).unwrap());
        fs::write(path("a/b/file"), "").unwrap();
        symlink("../a/b/file", path("between/second")).unwrap();
        symlink(path("between/second"), path("first")).unwrap();
        let error = || OWNERS.open(&path("first")).unwrap_err().to_string();
        for part in ["a", "a/b", "a/b/file", "between", "between/second", "first"] {
            lchown(path(part), Some(1000), None).unwrap();
            assert!(error().contains("belongs to user 1000") && error().contains(part), "{part}");
            lchown(path(part), Some(SLURM), None).unwrap();
            OWNERS.open(&path("first")).unwrap();
        }
        for (part, mode) in [("a", 0o775), ("a/b", 0o1777), ("a/b/file", 0o646), ("between", 0o757)]
        {
            chmod(&path(part), mode);
            assert!(error().contains(&format!("{part} can be written by others")), "{part}");
            chmod(&path(part), 0o755);
        }
    }

    #[test]
    fn a_directory_lists_all_its_names_each_time() {
        let top = tempfile::tempdir().unwrap();
        // More than one read of the directory gives.
        let made = Vec::from_iter((0..400).map(|it| OsString::from(format!("{it:0200}"))));
        made.iter().for_each(|name| fs::write(top.path().join(name), "").unwrap());
        let dir = OWNERS.dir(top.path()).unwrap();
        for _ in 0..2 {
            let mut names = dir.names().unwrap();
            names.sort();
            assert_eq!(names, made);
        }
    }

    #[test]
    fn no_symlink_of_another_owners_aims_a_write() {
        let top = tempfile::tempdir().unwrap();
        let path = |name| top.path().join(name);
        fs::write(path("victim"), "kept").unwrap();
        for (link, target) in [("lock", "victim"), ("state", "victim"), ("dir", ".")] {
            symlink(target, path(link)).unwrap();
            lchown(path(link), Some(SLURM), None).unwrap();
        }
        assert!(OWNERS.place_of(&path("dir/victim")).is_err_and(|it| Untrusted::is_cause_of(&it)));
        let (dir, _) = OWNERS.place_of(&path("lock")).unwrap();
        assert!(dir.open_or_create("lock".as_ref()).is_err());
        assert!(dir.give_dir("dir".as_ref(), SLURM).is_err());
        let how = NewFile { mode: Permissions::from_mode(0o600), owner: None, is_durable: true };
        dir.replace("state".as_ref(), b"new", &how).unwrap();
        let read = |name| fs::read_to_string(path(name)).unwrap();
        assert_eq!([read("victim"), read("state")], ["kept", "new"]);
    }

    #[test]
    fn no_pipe_holds_up_a_read() {
        let top = tempfile::tempdir().unwrap();
        let path = |name| top.path().join(name);
        rustix::fs::mkfifoat(CWD, path("pipe"), Mode::RWXU).unwrap();
        assert!(OWNERS.open(&path("pipe")).unwrap_err().to_string().contains("not a regular file"));
    }
}
