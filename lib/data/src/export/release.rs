//! Copies out exactly the listed bytes. A first pass checks each file, and notes the checksum after
//! each chunk. The second pass writes a chunk only once the chunk has matched that checksum.

use std::io::{self, Read, Write};

use anyhow::{Context, Result, ensure};
use indicatif::ProgressBar;
use sguard_sys::account::Account;
use sguard_sys::fs::if_present;

use super::Export;
use crate::checksum::{CHUNK, Hasher, HashingReader};
use crate::scan::{Scanned, Scanner};
use crate::{Entry, FilePath, OpenStore, Sha256, Tree};

const CHANGED: &str = "it has changed since the export was requested";

/// A file that has been read once, for both its checksums and its scan.
pub struct Examined {
    pub entry: Entry,
    pub scanned: Scanned,
    checkpoints: Vec<Sha256>,
}

impl Examined {
    pub fn read(
        from: impl Read,
        path: &FilePath,
        scanner: Option<&mut Scanner>,
    ) -> io::Result<Self> {
        let (mut reader, mut scanned) = (HashingReader::new(from), Scanned::default());
        if let Some(scanner) = scanner {
            scanned = scanner.content(&mut reader);
            scanner.name(path.bytes(), &mut scanned);
        }
        let (entry, checkpoints) = reader.finish(path)?;
        Ok(Self { entry, scanned, checkpoints })
    }

    /// Fails unless the file matches its entry in the request.
    pub(super) fn of(
        tree: &Tree,
        entry: &Entry,
        scanner: Option<&mut Scanner>,
        progress: &ProgressBar,
    ) -> Result<Self> {
        let (file, stat) = tree.file(&entry.path)?;
        ensure!(stat.bytes == entry.bytes, CHANGED);
        let found = Self::read(progress.wrap_read(file.take(entry.bytes)), &entry.path, scanner)?;
        ensure!(found.entry == *entry, CHANGED);
        Ok(found)
    }

    pub fn copy_to(&self, tree: &Tree, to: &mut impl Write, progress: &ProgressBar) -> Result<()> {
        let mut from = progress.wrap_read(tree.file(&self.entry.path)?.0.take(self.entry.bytes));
        let (mut hasher, mut chunk) = (Hasher::default(), Vec::new());
        for checkpoint in &self.checkpoints {
            chunk.clear();
            from.by_ref().take(CHUNK).read_to_end(&mut chunk)?;
            hasher.add(&chunk);
            ensure!(hasher.checksum() == *checkpoint, CHANGED);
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
    ) -> Result<Vec<Examined>> {
        let tree = self.as_researcher(store)?;
        let examine = |entry: &Entry| {
            Examined::of(&tree, entry, scanner.as_deref_mut(), progress)
                .with_context(|| format!("cannot export {}", entry.path))
        };
        self.request.files.iter().map(examine).collect()
    }

    fn folder_name(&self) -> FilePath {
        FilePath::of(format!("sguard-export-{}", self.id))
    }

    pub fn destination(&self) -> FilePath {
        self.request.to.join(&*self.folder_name())
    }

    pub(super) fn open_destination(&self) -> io::Result<Tree> {
        Tree::open(&self.request.to, Some(&Account::of(self.asked_by.uid)?))
    }

    fn draft_name(&self) -> FilePath {
        FilePath(self.folder_name().with_extension("partial"))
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
        let is_whole = self.request.files.iter().all(is_there);
        ensure!(is_whole, "{} already exists with other content; move it away", self.destination());
        Ok(true)
    }

    /// The folder gets its final name only when all files are in it, so a release can be run again.
    pub fn release(&self, store: &OpenStore, files: &[Examined], bar: &ProgressBar) -> Result<()> {
        let (tree, to) = (self.as_researcher(store)?, self.open_destination()?);
        let draft = self.draft_name();
        for file in files {
            let (path, target) = (&file.entry.path, draft.join(&*file.entry.path));
            let (folder, leaf) = target.split();
            let created = to
                .folder_or_new(&folder, &|parent, name| parent.make(name, 0o700))
                .and_then(|folder| folder.create(leaf, 0o600));
            let mut out = created.map_err(self.request.to.join(&*target).failed("write"))?;
            file.copy_to(&tree, &mut out, bar).with_context(|| format!("cannot export {path}"))?;
        }
        let finish = || {
            let (top, written) = (to.folder(&FilePath::default())?, to.folder(&draft)?);
            written.sync()?;
            top.rename(draft.as_os_str(), self.folder_name().as_os_str())?;
            written.sync()
        };
        Ok(finish().map_err(self.destination().failed("write"))?)
    }
}
