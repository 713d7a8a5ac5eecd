//! Lets out exactly the listed bytes. A first reading checks each file and notes its checksum at
//! every piece. In the second, a piece leaves only once it has matched.

use std::io::{self, Read, Write};

use indicatif::ProgressBar;
use sguard_policy::Policy;
use sguard_sys::account::Account;
use sguard_sys::fs::if_present;

use super::{Export, Request};
use crate::checksum::{PIECE, Sum, Summing};
use crate::scan::{Scanned, Scanner};
use crate::{Entry, Name, Place, Sha256, Tree};

/// A file that has been found to be as listed.
pub struct Examined<'e> {
    pub entry: &'e Entry,
    pub scanned: Scanned,
    marks: Vec<Sha256>,
}

fn changed() -> io::Error {
    io::Error::other("it has changed since it was asked for")
}

impl<'e> Examined<'e> {
    fn of(
        tree: &Tree,
        entry: &'e Entry,
        scanner: Option<&mut Scanner>,
        progress: &ProgressBar,
    ) -> io::Result<Self> {
        let (file, facts) = tree.file(&entry.path)?;
        if facts.bytes != entry.bytes {
            return Err(changed());
        }
        let mut reader = Summing::with_marks(progress.wrap_read(file.take(entry.bytes)));
        let scanned = scanner.map_or_else(Scanned::default, |scanner| {
            let mut scanned = scanner.content(&mut reader);
            scanner.name(entry.path.bytes(), &mut scanned);
            scanned
        });
        let (found, marks) = reader.finish(&entry.path)?;
        (found == *entry).then_some(Self { entry, scanned, marks }).ok_or_else(changed)
    }

    fn pour(&self, store: &Tree, to: &mut impl Write, progress: &ProgressBar) -> io::Result<()> {
        let mut from = progress.wrap_read(store.file(&self.entry.path)?.0.take(self.entry.bytes));
        let (mut sum, mut piece) = (Sum::default(), Vec::new());
        for mark in &self.marks {
            piece.clear();
            from.by_ref().take(PIECE).read_to_end(&mut piece)?;
            sum.add(&piece);
            if sum.so_far() != *mark {
                return Err(changed());
            }
            to.write_all(&piece)?;
        }
        Ok(())
    }
}

impl Export {
    /// Fails unless every file is as it was asked for.
    pub fn examine(
        &self,
        place: &Place,
        mut scanner: Option<&mut Scanner>,
        progress: &ProgressBar,
    ) -> io::Result<Vec<Examined<'_>>> {
        let store = self.store_for_researcher(place)?;
        let examine = |entry| {
            Examined::of(&store, entry, scanner.as_deref_mut(), progress)
                .map_err(entry.path.failed("export"))
        };
        self.request.files.iter().map(examine).collect()
    }

    /// One file's content, for a steward to look at.
    pub fn view(&self, place: &Place, entry: &Entry, to: &mut impl Write) -> io::Result<()> {
        let (store, unseen) = (self.store_for_researcher(place)?, ProgressBar::hidden());
        let examined =
            Examined::of(&store, entry, None, &unseen).map_err(entry.path.failed("show"))?;
        examined.pour(&store, to, &unseen)
    }

    fn folder_name(&self) -> Name {
        Name::of(format!("sguard-export-{}", self.id))
    }

    pub fn destination(&self) -> Name {
        self.request.to.join(&*self.folder_name())
    }

    fn open_destination(&self) -> io::Result<Tree> {
        Tree::open(&self.request.to, Some(&Account::of(self.asked_by.uid)?))
    }

    fn draft_name(&self) -> Name {
        Name(self.folder_name().with_extension("partial"))
    }

    pub fn check_destination(&self, policy: &Policy) -> io::Result<()> {
        Request::check_destination(policy, &self.request.to)?;
        let folder = self.open_destination()?.folder(&Name::default());
        folder.and_then(|it| it.check_writable()).map_err(self.request.to.failed("write to"))
    }

    /// Whether a release has left something at the destination.
    pub fn has_traces(&self) -> bool {
        let has = |to: Tree| {
            [self.draft_name(), self.folder_name()].iter().any(|it| to.facts(it).is_ok())
        };
        self.open_destination().is_ok_and(has)
    }

    /// Whether an earlier run has got as far as giving the folder its name.
    pub fn has_arrived(&self, progress: &ProgressBar) -> io::Result<bool> {
        let (to, name) = (self.open_destination()?, self.folder_name());
        if if_present(to.facts(&name))?.is_none() {
            return Ok(false);
        }
        let is_there = |entry: &Entry| {
            let entry = Entry { path: name.join(&*entry.path), ..entry.clone() };
            Examined::of(&to, &entry, None, progress).is_ok()
        };
        match self.request.files.iter().all(is_there) {
            true => Ok(true),
            false => {
                Err(io::Error::other(format!("{} is in the way; move it", self.destination())))
            }
        }
    }

    /// The folder gets its name once all is in it. Until then it can be run again.
    pub fn release(
        &self,
        place: &Place,
        files: &[Examined],
        progress: &ProgressBar,
    ) -> io::Result<()> {
        let (store, to) = (self.store_for_researcher(place)?, self.open_destination()?);
        let (name, draft, destination) =
            (self.folder_name(), self.draft_name(), self.destination());
        for file in files {
            let (path, target) = (&file.entry.path, draft.join(&*file.entry.path));
            let (folder, leaf) = target.split();
            let created = to
                .folder_or_new(&folder, &|parent, name| parent.make(name, 0o700))
                .and_then(|folder| folder.create(leaf, 0o600));
            let mut out = created.map_err(self.request.to.join(&*target).failed("write"))?;
            file.pour(&store, &mut out, progress).map_err(path.failed("export"))?;
        }
        let finish = || {
            let (top, written) = (to.folder(&Name::default())?, to.folder(&draft)?);
            written.sync()?;
            top.rename(draft.as_os_str(), name.as_os_str())?;
            written.sync()
        };
        finish().map_err(destination.failed("write"))
    }
}
