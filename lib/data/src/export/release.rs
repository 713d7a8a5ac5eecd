//! Copies out exactly the listed bytes. A first pass checks each file, and notes the checksum after
//! each chunk. The second pass writes a chunk only once the chunk has matched that checksum.

use std::io::{self, Read, Write};

use indicatif::ProgressBar;
use sguard_policy::Policy;
use sguard_sys::account::Account;
use sguard_sys::fs::if_present;

use super::{Export, Request};
use crate::checksum::{CHUNK, Hasher, HashingReader};
use crate::error::{FileError, ensure};
use crate::scan::{Scanned, Scanner};
use crate::{Entry, Error, FilePath, OpenStore, Result, Sha256, Tree};

/// A file that matches its entry in the request.
pub struct Examined<'e> {
    pub entry: &'e Entry,
    pub scanned: Scanned,
    checkpoints: Vec<Sha256>,
}

impl<'e> Examined<'e> {
    fn of(
        tree: &Tree,
        entry: &'e Entry,
        scanner: Option<&mut Scanner>,
        progress: &ProgressBar,
    ) -> io::Result<Self> {
        let (file, stat) = tree.file(&entry.path)?;
        ensure(stat.bytes == entry.bytes, FileError::ChangedSinceRequest)?;
        let mut reader =
            HashingReader::with_checkpoints(progress.wrap_read(file.take(entry.bytes)));
        let scanned = scanner.map_or_else(Scanned::default, |scanner| {
            let mut scanned = scanner.content(&mut reader);
            scanner.name(entry.path.bytes(), &mut scanned);
            scanned
        });
        let (found, checkpoints) = reader.finish(&entry.path)?;
        ensure(found == *entry, FileError::ChangedSinceRequest)?;
        Ok(Self { entry, scanned, checkpoints })
    }

    fn copy_to(&self, tree: &Tree, to: &mut impl Write, progress: &ProgressBar) -> io::Result<()> {
        let mut from = progress.wrap_read(tree.file(&self.entry.path)?.0.take(self.entry.bytes));
        let (mut hasher, mut chunk) = (Hasher::default(), Vec::new());
        for checkpoint in &self.checkpoints {
            chunk.clear();
            from.by_ref().take(CHUNK).read_to_end(&mut chunk)?;
            hasher.add(&chunk);
            ensure(hasher.checksum() == *checkpoint, FileError::ChangedSinceRequest)?;
            to.write_all(&chunk)?;
        }
        Ok(())
    }
}

impl Export {
    /// Fails unless every file matches the request.
    pub fn examine(
        &self,
        store: &OpenStore,
        mut scanner: Option<&mut Scanner>,
        progress: &ProgressBar,
    ) -> io::Result<Vec<Examined<'_>>> {
        let tree = self.as_researcher(store)?;
        let examine = |entry| {
            Examined::of(&tree, entry, scanner.as_deref_mut(), progress)
                .map_err(entry.path.failed("export"))
        };
        self.request.files.iter().map(examine).collect()
    }

    /// Writes one file's content, for a steward to look at.
    pub(super) fn view(
        &self,
        store: &OpenStore,
        entry: &Entry,
        to: &mut impl Write,
    ) -> io::Result<()> {
        let (tree, hidden) = (self.as_researcher(store)?, ProgressBar::hidden());
        let examined =
            Examined::of(&tree, entry, None, &hidden).map_err(entry.path.failed("show"))?;
        examined.copy_to(&tree, to, &hidden)
    }

    fn folder_name(&self) -> FilePath {
        FilePath::of(format!("sguard-export-{}", self.id))
    }

    pub fn destination(&self) -> FilePath {
        self.request.to.join(&*self.folder_name())
    }

    fn open_destination(&self) -> io::Result<Tree> {
        Tree::open(&self.request.to, Some(&Account::of(self.asked_by.uid)?))
    }

    fn draft_name(&self) -> FilePath {
        FilePath(self.folder_name().with_extension("partial"))
    }

    pub(super) fn check_destination(&self, policy: &Policy) -> Result<()> {
        Request::check_destination(policy, &self.request.to)?;
        let folder = self.open_destination()?.folder(&FilePath::default());
        Ok(folder.and_then(|it| it.check_writable()).map_err(self.request.to.failed("write to"))?)
    }

    /// Whether a release has left something at the destination.
    pub fn has_copied_anything(&self) -> bool {
        let has =
            |to: Tree| [self.draft_name(), self.folder_name()].iter().any(|it| to.stat(it).is_ok());
        self.open_destination().is_ok_and(has)
    }

    /// Whether an earlier release has copied all files, and given their folder its final name.
    pub fn is_copied(&self, progress: &ProgressBar) -> Result<bool> {
        let (to, name) = (self.open_destination()?, self.folder_name());
        if if_present(to.stat(&name))?.is_none() {
            return Ok(false);
        }
        let is_there = |entry: &Entry| {
            let entry = Entry { path: name.join(&*entry.path), ..entry.clone() };
            Examined::of(&to, &entry, None, progress).is_ok()
        };
        ensure(
            self.request.files.iter().all(is_there),
            Error::DestinationTaken(self.destination()),
        )?;
        Ok(true)
    }

    /// The folder gets its final name only when all files are in it, so a release can be run again.
    pub fn release(
        &self,
        store: &OpenStore,
        files: &[Examined],
        progress: &ProgressBar,
    ) -> io::Result<()> {
        let (tree, to) = (self.as_researcher(store)?, self.open_destination()?);
        let (name, draft, destination) =
            (self.folder_name(), self.draft_name(), self.destination());
        for file in files {
            let (path, target) = (&file.entry.path, draft.join(&*file.entry.path));
            let (folder, leaf) = target.split();
            let created = to
                .folder_or_new(&folder, &|parent, name| parent.make(name, 0o700))
                .and_then(|folder| folder.create(leaf, 0o600));
            let mut out = created.map_err(self.request.to.join(&*target).failed("write"))?;
            file.copy_to(&tree, &mut out, progress).map_err(path.failed("export"))?;
        }
        let finish = || {
            let (top, written) = (to.folder(&FilePath::default())?, to.folder(&draft)?);
            written.sync()?;
            top.rename(draft.as_os_str(), name.as_os_str())?;
            written.sync()
        };
        finish().map_err(destination.failed("write"))
    }
}
