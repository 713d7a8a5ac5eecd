//! Copies files into a store, and lists them in a manifest. The copy never changes a source and
//! never replaces a file, so it can be stopped at any moment and run again.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::fs::File;
use std::io::{self, Read, Write};
use std::num::NonZeroU64;

use anyhow::{Error, Result, bail, ensure};
use indicatif::ProgressBar;
use rustix::fs::{Advice, FileType, fadvise};
use sguard_audit::event::IngestTotals;
use sguard_state::paths::HOMES;
use sguard_sys::fs::if_present;

use crate::checksum::{CHUNK, Hasher, HashingReader};
use crate::file_path::RESERVED_PREFIX;
use crate::listing::Writer;
use crate::manifest::{Expected, Head, MANIFEST};
use crate::tree::{Folder, NOT_REGULAR, SYMLINK, Stat};
use crate::{Entry, FilePath, Input, OpenStore, Sha256};

/// Copies keep a draft name until they are on the disk. One sync covers this many files or bytes.
const BATCH_FILES: usize = 4096;
const BATCH_BYTES: u64 = 1 << 30;

/// A copy that is ready to run, and holds the store's lock.
pub struct Ingest<'a> {
    store: &'a OpenStore<'a>,
    /// Each with the path that it gets in the store.
    sources: Vec<(&'a Input, FilePath)>,
    _lock: File,
}

/// A failure on the store's side, which ends the ingest. Any other error skips only one file.
#[derive(Debug, thiserror::Error)]
#[error(transparent)]
struct Fatal(io::Error);

impl<'a> Ingest<'a> {
    /// As with `cp -r`, each source keeps its name within `into`, unless it ends in `/.`.
    pub fn prepare(store: &'a OpenStore, sources: &'a [Input], into: &FilePath) -> Result<Self> {
        let with_target = |source: &'a Input| {
            let is_content = source.typed.bytes().ends_with(b"/.");
            let name = source.typed.file_name().filter(|_| !is_content).unwrap_or_default();
            let (target, real) = (into.join(name), source.real());
            store.tree.check(&target).map_err(target.failed("ingest into"))?;
            let full = store.tree.path.join(&*target);
            let is_inside = full != real && full.starts_with(&*real);
            ensure!(!is_inside, "cannot copy {} into itself", source.typed);
            Ok((source, target))
        };
        let sources = sources.iter().map(with_target).collect::<Result<_>>()?;
        Ok(Self { store, sources, _lock: store.lock()? })
    }

    /// Calls `report` for each path that is skipped.
    pub fn run(
        self,
        head: &Head,
        progress: &ProgressBar,
        mut report: impl FnMut(FilePath, Error),
    ) -> Result<IngestTotals> {
        let file = self.store.records.dated_file(head.at, &head.id, MANIFEST);
        let mut copier = Copier {
            store: self.store,
            progress,
            manifest: Writer::create(&file, head)?,
            batch: BTreeMap::new(),
            batch_bytes: 0,
            buffer: vec![0; 256 << 10],
            earlier: None,
            totals: IngestTotals { manifest: file, ..IngestTotals::default() },
        };
        let copied = self.sources.iter().try_for_each(|(source, target)| {
            let is_the_store = source.real() == self.store.tree.path;
            // Lasting homes change with every job.
            let belongs = |path: &FilePath| {
                !path.is_reserved()
                    && !path.starts_with(HOMES)
                    && self.store.tree.check(path).is_ok()
            };
            for (path, stat) in source.walk().filter(|it| !is_the_store || belongs(&it.0)) {
                let below = source.below(&path);
                match copier.add(source, &path, stat, target.join(below)) {
                    Ok(()) => {}
                    Err(cause) if cause.is::<Fatal>() => return Err(cause),
                    Err(cause) => {
                        copier.totals.left_out += 1;
                        report(source.typed.join(below), cause);
                    }
                }
            }
            Ok(())
        });
        // The files that were copied before a failure are committed too.
        let committed = copier.commit();
        copied.and(committed.map_err(Error::from)).map(|()| copier.totals)
    }
}

struct Copier<'a> {
    store: &'a OpenStore<'a>,
    progress: &'a ProgressBar,
    manifest: Writer,
    batch: BTreeMap<FilePath, Entry>,
    batch_bytes: u64,
    buffer: Vec<u8>,
    /// The earlier manifests, read once a file is found to be there already.
    earlier: Option<Expected>,
    totals: IngestTotals,
}

impl Copier<'_> {
    fn add(
        &mut self,
        source: &Input,
        path: &FilePath,
        stat: io::Result<Stat>,
        target: FilePath,
    ) -> Result<()> {
        let is_full = self.batch.len() >= BATCH_FILES || self.batch_bytes >= BATCH_BYTES;
        // Two sources can have one name.
        if is_full || self.batch.contains_key(&target) {
            self.commit().map_err(Fatal)?;
        }
        ensure!(!target.is_reserved(), "its name is reserved for sguard's own files");
        let from = match stat?.kind {
            FileType::RegularFile => source.tree.file(path)?,
            FileType::Directory => return Ok(self.make_folder(&target).map(drop)?),
            FileType::Symlink => bail!(SYMLINK),
            _ => bail!(NOT_REGULAR),
        };
        let folder = self.make_folder(&target.split().0)?;
        if let Some(there) = if_present(self.store.tree.file(&target))? {
            let links = there.1.links;
            let entry = self.compare(from, there, &target)?;
            // An ingest that was stopped just after it had linked the file has left its draft.
            if links > 1 {
                let _ = folder.remove(&draft_name(&target));
            }
            return self.list_existing(&entry);
        }
        let copied = self.copy(from, &folder, &target);
        let entry = copied.inspect_err(|_| _ = folder.remove(&draft_name(&target)))?;
        self.batch_bytes += entry.bytes;
        self.batch.insert(target, entry);
        Ok(())
    }

    /// A second ingest must not vouch for a change that `verify` would find.
    fn list_existing(&mut self, entry: &Entry) -> Result<()> {
        let earlier = match &mut self.earlier {
            Some(earlier) => earlier,
            unread => unread.insert(Expected::read(self.store, None).map_err(Fatal)?),
        };
        ensure!(
            earlier.files.get(&entry.path).is_none_or(|it| *it == (entry.bytes, entry.sha256)),
            "it has changed since an earlier ingest; restore it, or give it a new name"
        );
        self.totals.already_there += 1;
        Ok(self.list(entry).map_err(Fatal)?)
    }

    /// A new folder gets the owner, the group and the mode of its parent.
    fn make_folder(&self, path: &FilePath) -> io::Result<Folder> {
        let folder = self.store.tree.folder_or_new(path, &|parent, name| {
            let mode = parent.stat.mode & 0o1777;
            parent.with_owners_rights().make(name, mode)
        });
        Ok(folder.map_err(self.store.tree.path.join(&**path).failed("use"))?.with_owners_rights())
    }

    fn compare(&self, from: (File, Stat), there: (File, Stat), target: &FilePath) -> Result<Entry> {
        let ((from, stat), (there, its_stat)) = (from, there);
        let name_taken = "the store has another file of that name; use --into for a new folder";
        ensure!(stat.bytes == its_stat.bytes, name_taken);
        let (entry, _) = HashingReader::new(self.progress.wrap_read(from)).finish(target)?;
        let is_same_file = (stat.device, stat.inode) == (its_stat.device, its_stat.inode);
        ensure!(is_same_file || HashingReader::new(there).finish(target)?.0 == entry, name_taken);
        Ok(entry)
    }

    /// Writes the file under its draft name.
    fn copy(&mut self, from: (File, Stat), folder: &Folder, target: &FilePath) -> Result<Entry> {
        let ((mut from, stat), full) = (from, self.store.tree.path.join(&**target));
        let fatal = |error| Fatal(full.failed::<io::Error>("write")(error));
        // Whoever can read the folder can read the file, and only the owner can change the file.
        let mode = folder.stat.mode & 0o644 | 0o600;
        let mut to = folder.create(&draft_name(target), mode).map_err(fatal)?;
        let (mut hasher, mut sent) = (Hasher::default(), 0);
        while let count @ 1.. = from.read(&mut self.buffer)? {
            self.progress.inc(count as u64);
            hasher.add(&self.buffer[..count]);
            to.write_all(&self.buffer[..count]).map_err(fatal)?;
            // This starts the write to the disk while the next chunk is being hashed.
            if hasher.bytes - sent >= CHUNK {
                let _ = fadvise(&to, sent, NonZeroU64::new(hasher.bytes - sent), Advice::DontNeed);
                sent = hasher.bytes;
            }
        }
        let now = Stat::of(&from)?;
        let is_unchanged = (now.bytes, now.modified) == (stat.bytes, stat.modified);
        ensure!(is_unchanged && hasher.bytes == stat.bytes, "it changed while it was read");
        Ok(hasher.entry(target))
    }

    /// Syncs the batch, and only then gives each file its real name and its line in the manifest.
    fn commit(&mut self) -> io::Result<()> {
        let (batch, tree) = (std::mem::take(&mut self.batch), &self.store.tree);
        let folder_of =
            |path: &FilePath| tree.folder(&path.split().0).map(Folder::with_owners_rights);
        let mut disks = BTreeMap::new();
        for path in batch.keys() {
            let folder = folder_of(path).map_err(path.failed("write"))?;
            disks.entry(folder.stat.device).or_insert(folder);
        }
        let sync =
            || disks.values().try_for_each(Folder::sync).map_err(tree.path.failed("write to"));
        sync()?;
        for (path, entry) in &batch {
            let (draft, name) = (draft_name(path), path.split().1);
            let name_it = |it: Folder| it.link(&draft, name).and(it.remove(&draft));
            folder_of(path).and_then(name_it).map_err(path.failed("write"))?;
            self.list(entry)?;
            self.totals.copied += 1;
        }
        sync()?;
        self.batch_bytes = 0;
        self.totals.manifest_sha256 = self.manifest.sync()?.to_string();
        Ok(())
    }

    fn list(&mut self, entry: &Entry) -> io::Result<()> {
        self.totals.bytes += entry.bytes;
        self.manifest.push(entry)
    }
}

/// The name is the same in each run, so that the next run removes a draft that was left behind.
fn draft_name(target: &FilePath) -> OsString {
    format!("{RESERVED_PREFIX}ingest-{}", Sha256::of(target.split().1.as_encoded_bytes())).into()
}
