//! Makes the files of the real home appear in the lasting one, and keeps them up to date.
//!
//! Each entry is a symlink to the real one, and so read-only. Where a job is likely to write, a
//! directory is a real one instead, and a small file is a copy. What a job has written or changed
//! stays. What it has deleted stays away until the real entry changes.
//!
//! At a job's start it runs in a program of root's with the user's rights, so it follows no
//! symlink.

mod dir;
mod names;

use std::collections::{BTreeSet, HashSet, VecDeque};
use std::ffi::OsStr;
use std::fs::File;
use std::io;
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use rustix::fs::{AtFlags, OFlags, fstat, renameat, statat, symlinkat, unlinkat};
use rustix::io::Errno;
use sguard_sys::fs::{open_below, open_or_make_dir};
use sguard_types::text::listed;

use self::dir::{DirUpdate, Listing, list};
use self::names::is_setting;
use super::copies::{Copies, LockedList, Version};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Occasion {
    JobStart,
    /// A user has typed a command in a session.
    Command,
    /// sbatch is about to read a script. Only the script's directory is updated.
    Submission,
}

impl Occasion {
    /// Somebody waits for the update. What it leaves undone is left to a later one.
    fn most_time(self) -> Duration {
        Duration::from_secs(if self == Self::Command { 2 } else { 60 })
    }
}

/// A directory with one of these names stays a symlink.
const LEFT_ALONE: [&str; 5] = [".git", ".gnupg", ".ssh", "node_modules", "site-packages"];
/// So does one with such an entry: a Python or conda environment, or a cache of conda's packages.
const MARKS_INSTALLATION: [&str; 3] = ["pyvenv.cfg", "conda-meta", "urls.txt"];

/// How much one part of the home may grow by. A home can hold millions of files.
#[derive(Clone, Copy)]
struct Budget {
    /// A new directory may take half of what is left, so that large ones leave room for small ones.
    entries: usize,
    /// A directory with more entries stays a symlink.
    entries_per_dir: usize,
    largest_copy: u64,
    copied_bytes: u64,
}

/// What it costs to find that a directory is too large. A data set can have thousands of those.
const ENTRIES_PER_LOOK: usize = 50;

const AROUND_WORK_DIR: Budget = Budget {
    entries: 5000,
    entries_per_dir: 2000,
    largest_copy: 16 << 20,
    copied_bytes: 256 << 20,
};
const ELSEWHERE: Budget =
    Budget { entries: 1000, entries_per_dir: 500, largest_copy: 256 << 10, copied_bytes: 16 << 20 };

pub struct Mirror {
    /// Where the symlinks lead.
    real_path: PathBuf,
    real: OwnedFd,
    own: OwnedFd,
    copies: Copies,
    seen: HashSet<PathBuf>,
    /// Directories that the real home no longer has, each before those in it.
    gone: Vec<PathBuf>,
    occasion: Occasion,
    deadline: Instant,
    /// What jobs have written in place of newer real entries.
    conflicts: Vec<PathBuf>,
    /// The first one. The update goes on after an error, such as one file that cannot be written.
    error: Option<io::Error>,
}

impl Mirror {
    pub fn new(real: &Path, own: &Path, occasion: Occasion) -> io::Result<Self> {
        Ok(Self {
            real_path: real.into(),
            real: File::open(real)?.into(),
            own: File::open(own)?.into(),
            copies: Copies::default(),
            seen: HashSet::new(),
            gone: Vec::new(),
            occasion,
            deadline: Instant::now() + occasion.most_time(),
            conflicts: Vec::new(),
            error: None,
        })
    }

    /// All paths are relative to the home.
    pub fn update(mut self, work_dir: Option<&Path>, outputs: &[PathBuf]) -> io::Result<()> {
        let list;
        (list, self.copies) = LockedList::open(&self.own, self.occasion.most_time())?;
        let needed = work_dir.into_iter().chain(outputs.iter().filter_map(|file| file.parent()));
        // Sorted, each directory comes before those in it.
        let needed = needed.flat_map(Path::ancestors).chain([Path::new("")]);
        let mut at_top = Vec::new();
        let needed = BTreeSet::from_iter(needed);
        // If a job has deleted one of them, it comes back whole.
        for dir in &needed {
            if open_dir(&self.own, dir).is_ok_and(|own| own.is_none()) {
                self.copies.links.remove(*dir);
                self.copies.prune(dir, |_| true);
            }
        }
        for dir in needed {
            let subdirs = self.update_dir(dir, true, &mut { ELSEWHERE });
            if dir == Path::new("") {
                at_top = subdirs;
            }
        }
        if self.occasion != Occasion::Submission {
            let (settings, others): (Vec<_>, _) = at_top.into_iter().partition(|it| is_setting(it));
            self.update_trees(work_dir.map(PathBuf::from), AROUND_WORK_DIR);
            self.update_trees(others, ELSEWHERE);
            self.update_trees(settings, ELSEWHERE);
        }
        for file in outputs {
            let error = self.unlink_output(file).err();
            self.error = self.error.take().or(error);
        }
        while let Some(dir) = self.gone.pop() {
            let error = self.remove_dir(&dir).err();
            self.error = self.error.take().or(error);
        }
        self.error = list.save(&self.copies).err().or(self.error.take());
        let problems = self.describe_conflicts(work_dir).into_iter();
        let problems = Vec::from_iter(problems.chain(self.error.map(|it| it.to_string())));
        if problems.is_empty() { Ok(()) } else { Err(io::Error::other(problems.join("; also: "))) }
    }

    /// The list is cut short, so those in `work_dir` come first.
    fn describe_conflicts(&self, work_dir: Option<&Path>) -> Option<String> {
        let is_elsewhere = |path: &Path| !work_dir.is_some_and(|dir| path.starts_with(dir));
        let paths = BTreeSet::from_iter(self.conflicts.iter().map(|it| (is_elsewhere(it), it)));
        let names = listed(paths.iter().map(|(_, path)| format!("~/{}", path.display())));
        let remedy = "to use those, delete or rename these in `sguard shell`";
        (!paths.is_empty()).then(|| {
            format!(
                "files that a job has written hide newer ones in your real home: {names}; {remedy}"
            )
        })
    }

    /// Slurm could not write the job's output through a link to a real file.
    fn unlink_output(&self, file: &Path) -> io::Result<()> {
        let (Some(above), Some(name)) = (file.parent(), file.file_name()) else { return Ok(()) };
        let is_linked = |dir: &OwnedFd| dir::is_link_to(dir, name, &self.real_path.join(file));
        let dir = open_dir(&self.own, above)?.filter(is_linked);
        Ok(dir.map_or(Ok(()), |dir| unlinkat(dir, name, AtFlags::empty()))?)
    }

    /// The upper directories come first, as they are the likeliest to be written in.
    fn update_trees(&mut self, tops: impl IntoIterator<Item = PathBuf>, mut budget: Budget) {
        let mut waiting = VecDeque::from_iter(tops);
        while let Some(dir) = waiting.pop_front() {
            if self.seen.insert(dir.clone()) {
                let subdirs = self.update_dir(&dir, false, &mut budget).into_iter();
                // The hidden directories at the top have a budget of their own.
                waiting.extend(subdirs.filter(|it| dir != Path::new("") || !is_setting(it)));
            }
        }
    }

    /// Gives the directories in `dir` that may need an update too.
    fn update_dir(&mut self, dir: &Path, is_needed: bool, budget: &mut Budget) -> Vec<PathBuf> {
        let updated = match Instant::now() < self.deadline {
            true => self.try_update_dir(dir, is_needed, budget),
            false => Err(io::ErrorKind::TimedOut.into()),
        };
        updated.unwrap_or_else(|error| {
            self.error.get_or_insert(error);
            Vec::new()
        })
    }

    fn try_update_dir(
        &mut self,
        dir: &Path,
        is_needed: bool,
        budget: &mut Budget,
    ) -> io::Result<Vec<PathBuf>> {
        let own = open_dir(&self.own, dir)?;
        let may_grow = is_needed || own.is_some();
        if !may_grow && (budget.entries == 0 || LEFT_ALONE.iter().any(|it| dir.ends_with(it))) {
            return Ok(Vec::new());
        }
        let real = match open_dir(&self.real, dir) {
            Err(error) if error.kind() == io::ErrorKind::PermissionDenied => return Ok(Vec::new()),
            real => real?,
        };
        let room = budget.entries_per_dir.min(budget.entries / 2);
        let most = if may_grow { usize::MAX } else { room + 1 };
        let listing = real.as_ref().map_or(Ok(Listing::new()), |real| list(real, most))?;
        let is_installation =
            MARKS_INSTALLATION.iter().any(|it| listing.contains_key(OsStr::new(it)));
        if !may_grow && (listing.len() == most || is_installation) {
            budget.entries = budget.entries.saturating_sub(listing.len().min(ENTRIES_PER_LOOK));
            return Ok(Vec::new());
        }
        budget.entries = budget.entries.saturating_sub(listing.len());

        let place = match (own, &real) {
            (Some(own), _) => Place::Made(own),
            (None, Some(_)) => match self.begin_dir(dir)? {
                Some(place) => place,
                None => return Ok(Vec::new()),
            },
            (None, None) => return Ok(Vec::new()),
        };
        let (Place::Made(own) | Place::Draft { own, .. }) = &place;
        let (real_path, copies) = (self.real_path.join(dir), &mut self.copies);
        let update = DirUpdate {
            dir,
            real: real.as_ref(),
            real_path,
            own,
            copies,
            budget,
            deadline: self.deadline,
            // Otherwise each command would wait for another budget's worth of copies.
            replaces_links: self.occasion == Occasion::JobStart,
            conflicts: &mut self.conflicts,
        };
        let (subdirs, error) = update.run(&listing)?;
        self.error = self.error.take().or(error);
        if let Some(real) = &real {
            self.copies.note_link(dir.into(), Version::of(&fstat(real)?));
        }
        self.finish_dir(dir, place, real.is_some()).map(|()| subdirs)
    }

    /// `None` unless the entry is still the symlink to the real directory.
    fn begin_dir(&self, dir: &Path) -> io::Result<Option<Place>> {
        let (Some(above), Some(name)) = (dir.parent(), dir.file_name()) else { return Ok(None) };
        let Some(parent) = open_dir(&self.own, above)? else { return Ok(None) };
        if !dir::is_link_to(&parent, name, &self.real_path.join(dir)) {
            return Ok(None);
        }
        let draft = dir::draft_name()?;
        let own = open_or_make_dir(&parent, draft.as_ref(), 0o700)?;
        Ok(Some(Place::Draft { own, parent, draft }))
    }

    fn finish_dir(&mut self, dir: &Path, place: Place, is_in_real_home: bool) -> io::Result<()> {
        let Some(name) = dir.file_name() else { return Ok(()) };
        if let Place::Draft { parent, draft, .. } = place {
            unlinkat(&parent, name, AtFlags::empty())
                .and_then(|()| renameat(&parent, draft, &parent, name))
                .inspect_err(|_| self.copies.prune(dir, |_| true))?;
        }
        if is_in_real_home {
            self.copies.dirs.extend(dir.to_str().map(PathBuf::from));
        } else if self.copies.dirs.contains(dir) {
            self.gone.push(dir.into());
        }
        Ok(())
    }

    /// The directory stays if a job has files in it. The real home may have a file or a symlink there.
    fn remove_dir(&mut self, dir: &Path) -> io::Result<()> {
        let (Some(above), Some(name)) = (dir.parent(), dir.file_name()) else { return Ok(()) };
        let Some(parent) = open_dir(&self.own, above)? else { return Ok(()) };
        let is_replaced = open_dir(&self.real, above)?
            .is_some_and(|real| statat(real, name, AtFlags::SYMLINK_NOFOLLOW).is_ok());
        match unlinkat(&parent, name, AtFlags::REMOVEDIR) {
            Ok(()) => self.copies.dirs.remove(dir),
            Err(error) => {
                self.conflicts
                    .extend((error == Errno::NOTEMPTY && is_replaced).then(|| dir.into()));
                return Ok(());
            }
        };
        if is_replaced {
            symlinkat(self.real_path.join(dir), parent, name)?;
        }
        Ok(())
    }
}

enum Place {
    Made(OwnedFd),
    /// A running job may be reading through the symlink, so the directory replaces it only once full.
    Draft {
        own: OwnedFd,
        parent: OwnedFd,
        draft: String,
    },
}

/// `None` if there is nothing at the path, or something else than a directory.
fn open_dir(top: &OwnedFd, path: &Path) -> io::Result<Option<OwnedFd>> {
    let is_other = |error: &io::Error| {
        matches!(
            Errno::from_io_error(error),
            Some(Errno::NOENT | Errno::NOTDIR | Errno::LOOP | Errno::XDEV)
        )
    };
    match open_below(top, path, OFlags::DIRECTORY) {
        Err(error) if is_other(&error) => Ok(None),
        opened => opened.map(Some),
    }
}
