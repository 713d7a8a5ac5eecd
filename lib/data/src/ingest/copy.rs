//! Copies files into a store, and lists them in a manifest. The copy never changes a source and
//! never replaces a file, so it can be stopped at any moment and run again.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io::{self, Read, Write};
use std::num::NonZeroU64;
use std::os::unix::ffi::OsStrExt;

use indicatif::ProgressBar;
use rustix::fs::{Advice, fadvise};
use sguard_audit::event::IngestTotals;
use sguard_sys::fs::if_present;

use crate::checksum::{CHUNK, HashingReader};
use crate::error::{FileError, ensure};
use crate::file_path::RESERVED_PREFIX;
use crate::listing::Writer;
use crate::manifest::{Expected, Head, MANIFEST};
use crate::tree::{Folder, Kind, Stat};
use crate::{Entry, Error, FilePath, Input, OpenStore, Result, Sha256};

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

/// Why one file is skipped. Any other error ends the ingest.
struct Skipped(io::Error);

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
            ensure(!is_inside, Error::IntoItself(source.typed.clone())).map(|()| (source, target))
        };
        let sources = sources.iter().map(with_target).collect::<Result<_>>()?;
        Ok(Self { store, sources, _lock: store.lock()? })
    }

    /// Calls `report` for each path that is skipped.
    pub fn run(
        self,
        head: &Head,
        progress: &ProgressBar,
        mut report: impl FnMut(FilePath, io::Error),
    ) -> io::Result<IngestTotals> {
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
        let mut copy_all = || {
            for (source, target) in &self.sources {
                let is_the_store = source.real() == self.store.tree.path;
                let belongs =
                    |path: &FilePath| !path.is_reserved() && self.store.tree.check(path).is_ok();
                for (path, stat) in source.walk().filter(|it| !is_the_store || belongs(&it.0)) {
                    let below = source.below(&path);
                    if let Err(Skipped(cause)) =
                        copier.add(source, &path, stat, target.join(below))?
                    {
                        copier.totals.left_out += 1;
                        report(source.typed.join(below), cause);
                    }
                }
            }
            Ok(())
        };
        // The files that were copied before a failure are committed too.
        let (copied, committed): (io::Result<()>, _) = (copy_all(), copier.commit());
        copied.and(committed).map(|()| copier.totals)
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
    ) -> io::Result<Result<(), Skipped>> {
        // Two sources can have one name.
        if self.batch.len() >= BATCH_FILES
            || self.batch_bytes >= BATCH_BYTES
            || self.batch.contains_key(&target)
        {
            self.commit()?;
        }
        let refused = |cause: FileError| Ok(Err(Skipped(cause.into())));
        let opened = match stat.map(|it| it.kind) {
            _ if target.is_reserved() => return refused(FileError::ReservedName),
            Ok(Kind::Folder) => return Ok(self.make_folder(&target).map(drop).map_err(Skipped)),
            Ok(Kind::Symlink) => return refused(FileError::Symlink),
            Ok(Kind::Special) => return refused(FileError::NotRegular),
            Ok(Kind::File) => source.tree.file(path),
            Err(error) => Err(error),
        };
        let prepared = opened.and_then(|from| {
            Ok((
                from,
                self.make_folder(&target.split().0)?,
                if_present(self.store.tree.file(&target))?,
            ))
        });
        match prepared {
            Err(error) => Ok(Err(Skipped(error))),
            Ok((from, folder, None)) => self.copy(from, &folder, target),
            Ok((from, folder, Some(there))) => match self.compare(from, there, &folder, &target) {
                Ok(entry) => self.list_existing(&entry),
                Err(error) => Ok(Err(Skipped(error))),
            },
        }
    }

    /// A second ingest must not vouch for a change that `verify` would find.
    fn list_existing(&mut self, entry: &Entry) -> io::Result<Result<(), Skipped>> {
        let earlier = self.earlier.take().map_or_else(|| Expected::read(self.store, None), Ok)?;
        if self.earlier.insert(earlier).contradicts(entry) {
            return Ok(Err(Skipped(FileError::ChangedSinceIngest.into())));
        }
        self.totals.already_there += 1;
        self.list(entry).map(Ok)
    }

    /// A new folder gets the owner, the group and the mode of its parent.
    fn make_folder(&self, path: &FilePath) -> io::Result<Folder> {
        let folder = self.store.tree.folder_or_new(path, &|parent, name| {
            let mode = parent.stat.mode & 0o1777;
            parent.with_owners_rights().make(name, mode)
        });
        folder
            .map(Folder::with_owners_rights)
            .map_err(self.store.tree.path.join(&**path).failed("use"))
    }

    fn compare(
        &self,
        (from, stat): (File, Stat),
        (there, its_stat): (File, Stat),
        folder: &Folder,
        target: &FilePath,
    ) -> io::Result<Entry> {
        ensure(stat.bytes == its_stat.bytes, FileError::NameTaken)?;
        let (entry, _) = HashingReader::new(self.progress.wrap_read(from)).finish(target)?;
        let is_same_file = (stat.device, stat.inode) == (its_stat.device, its_stat.inode);
        let is_equal = is_same_file || HashingReader::new(there).finish(target)?.0 == entry;
        ensure(is_equal, FileError::NameTaken)?;
        // An ingest that was stopped just after it had linked the file has left the draft behind.
        if its_stat.links > 1 {
            let _ = folder.remove(&draft_name(target));
        }
        Ok(entry)
    }

    fn copy(
        &mut self,
        (from, stat): (File, Stat),
        folder: &Folder,
        target: FilePath,
    ) -> io::Result<Result<(), Skipped>> {
        let (draft, full) = (draft_name(&target), self.store.tree.path.join(&*target));
        // Whoever can read the folder can read the file, and only the owner can change the file.
        let mut to = folder
            .create(&draft, folder.stat.mode & 0o644 | 0o600)
            .map_err(full.failed("write"))?;
        let mut reader = HashingReader::new(self.progress.wrap_read(&from));
        let copied =
            copy_content(&mut reader, &mut to, &mut self.buffer).map_err(full.failed("write"));
        let checked = |()| {
            let ((entry, _), now) = (reader.finish(&target)?, Stat::of(&from)?);
            let is_unchanged = (now.bytes, now.modified) == (stat.bytes, stat.modified);
            ensure(is_unchanged && entry.bytes == stat.bytes, FileError::ChangedWhileRead)?;
            Ok(entry)
        };
        match copied.map(|read| read.and_then(checked)) {
            Ok(Ok(entry)) => {
                self.batch_bytes += entry.bytes;
                self.batch.insert(target, entry);
                Ok(Ok(()))
            }
            failed => {
                let _ = folder.remove(&draft);
                failed.map(|read| read.map(drop).map_err(Skipped))
            }
        }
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
    let name: &OsStr = target.split().1;
    format!("{RESERVED_PREFIX}ingest-{}", Sha256::of(name.as_bytes())).into()
}

/// The outer error is from writing, and the inner error is from reading.
fn copy_content(
    from: &mut impl Read,
    to: &mut File,
    buffer: &mut [u8],
) -> io::Result<io::Result<()>> {
    let (mut written, mut sent) = (0, 0);
    loop {
        let count = match from.read(buffer) {
            Ok(0) => return Ok(Ok(())),
            Ok(count) => count,
            Err(error) => return Ok(Err(error)),
        };
        to.write_all(&buffer[..count])?;
        written += count as u64;
        // This starts the write to the disk while the next chunk is being hashed.
        if written - sent >= CHUNK {
            let _ = fadvise(&*to, sent, NonZeroU64::new(written - sent), Advice::DontNeed);
            sent = written;
        }
    }
}
