//! Copies files into a store, and lists them in a manifest. It never changes a source and never
//! replaces a file, so it can be stopped at any moment and run again.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io::{self, Read, Write};
use std::num::NonZeroU64;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

use indicatif::ProgressBar;
use jiff::Timestamp;
use rustix::fs::{Advice, fadvise};
use serde::{Deserialize, Serialize};
use sguard_sys::fs::if_present;
use sguard_sys::users::Person;

use crate::checksum::{PIECE, Summing};
use crate::listing::Writer;
use crate::tree::{Facts, Folder, Kind};
use crate::verify::Expected;
use crate::{Entry, Name, OWN_PREFIX, Place, Sha256, Spot};

pub(crate) const MANIFEST: &str = "manifest";
/// Files wait under another name until they are on the disk. One sync serves this many, or this much.
const BATCH: (usize, u64) = (4096, 1 << 30);

/// A manifest's first line.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Head {
    pub id: String,
    pub store: String,
    pub origin: String,
    pub sources: Vec<Name>,
    pub by: Person,
    pub at: Timestamp,
}

#[derive(Debug, Default, Serialize)]
pub struct Totals {
    pub copied: u64,
    /// With the same content. The manifest lists them too.
    pub already_there: u64,
    pub left_out: u64,
    pub bytes: u64,
    pub manifest: PathBuf,
    pub manifest_sha256: Sha256,
}

pub struct Ingest<'a> {
    place: &'a Place<'a>,
    /// Each with the path that it gets in the store.
    sources: Vec<(&'a Spot, Name)>,
    _lock: File,
}

/// Why one file does not come in. Any other error ends the ingest.
struct LeftOut(io::Error);

impl<'a> Ingest<'a> {
    /// As with `cp -r`, each source keeps its name within `into`, unless it ends in `/.`.
    pub fn prepare(place: &'a Place, sources: &'a [Spot], into: &Name) -> io::Result<Self> {
        let with_target = |source: &'a Spot| {
            let is_content = source.typed.bytes().ends_with(b"/.");
            let name = source.typed.file_name().filter(|_| !is_content).unwrap_or_default();
            let (target, real) = (into.join(name), source.real());
            place.tree.check(&target).map_err(target.failed("ingest into"))?;
            let full = place.tree.path.join(&*target);
            match full != real && full.starts_with(&*real) {
                true => Err(io::Error::other(format!("cannot copy {} into itself", source.typed))),
                false => Ok((source, target)),
            }
        };
        let sources = sources.iter().map(with_target).collect::<io::Result<_>>()?;
        Ok(Self { place, sources, _lock: place.lock()? })
    }

    /// `tell` hears of each path that is left out.
    pub fn run(
        self,
        head: &Head,
        progress: &ProgressBar,
        mut tell: impl FnMut(Name, io::Error),
    ) -> io::Result<Totals> {
        let file = self.place.shelf.dated_file(head.at, &head.id, MANIFEST);
        let mut copier = Copier {
            place: self.place,
            progress,
            manifest: Writer::create(&file, head)?,
            batch: BTreeMap::new(),
            batch_bytes: 0,
            buffer: vec![0; 256 << 10],
            earlier: None,
            totals: Totals { manifest: file, ..Totals::default() },
        };
        let mut copy_all = || {
            for (source, target) in &self.sources {
                let is_the_store = source.real() == self.place.tree.path;
                let belongs = |path: &Name| !path.is_own() && self.place.tree.check(path).is_ok();
                for (path, facts) in source.walk().filter(|it| !is_the_store || belongs(&it.0)) {
                    let below = source.below(&path);
                    if let Err(LeftOut(cause)) =
                        copier.take(source, &path, facts, target.join(below))?
                    {
                        copier.totals.left_out += 1;
                        tell(source.typed.join(below), cause);
                    }
                }
            }
            Ok(())
        };
        // What was copied before a failure counts.
        let (copied, settled): (io::Result<()>, _) = (copy_all(), copier.settle());
        copied.and(settled).map(|()| copier.totals)
    }
}

struct Copier<'a> {
    place: &'a Place<'a>,
    progress: &'a ProgressBar,
    manifest: Writer,
    batch: BTreeMap<Name, Entry>,
    batch_bytes: u64,
    buffer: Vec<u8>,
    /// The earlier manifests, read once a file is found to be there already.
    earlier: Option<Expected>,
    totals: Totals,
}

impl Copier<'_> {
    fn take(
        &mut self,
        source: &Spot,
        path: &Name,
        facts: io::Result<Facts>,
        target: Name,
    ) -> io::Result<Result<(), LeftOut>> {
        // Two sources can have one name.
        if self.batch.len() >= BATCH.0
            || self.batch_bytes >= BATCH.1
            || self.batch.contains_key(&target)
        {
            self.settle()?;
        }
        let refused = |why| Ok(Err(LeftOut(io::Error::other(why))));
        let opened = match facts.map(|it| it.kind) {
            _ if target.is_own() => return refused("its name is kept for sguard's own files"),
            Ok(Kind::Folder) => return Ok(self.make_folder(&target).map(drop).map_err(LeftOut)),
            Ok(Kind::Symlink) => return refused("it is a symlink"),
            Ok(Kind::Special) => return refused("it is no regular file"),
            Ok(Kind::File) => source.tree.file(path),
            Err(error) => Err(error),
        };
        let prepared = opened.and_then(|from| {
            Ok((
                from,
                self.make_folder(&target.split().0)?,
                if_present(self.place.tree.file(&target))?,
            ))
        });
        match prepared {
            Err(error) => Ok(Err(LeftOut(error))),
            Ok((from, folder, None)) => self.copy(from, &folder, target),
            Ok((from, folder, Some(there))) => match self.compare(from, there, &folder, &target) {
                Ok(entry) => self.take_up(&entry),
                Err(error) => Ok(Err(LeftOut(error))),
            },
        }
    }

    /// A second ingest must not vouch for a change that `verify` would find.
    fn take_up(&mut self, entry: &Entry) -> io::Result<Result<(), LeftOut>> {
        let earlier = self.earlier.take().map_or_else(|| Expected::read(self.place, None), Ok)?;
        if self.earlier.insert(earlier).contradicts(entry) {
            let cause = "it has changed since an earlier ingest; restore it, or give it a new name";
            return Ok(Err(LeftOut(io::Error::other(cause))));
        }
        self.totals.already_there += 1;
        self.list(entry).map(Ok)
    }

    /// A new one gets the owner, the group and the mode of the one that it is in.
    fn make_folder(&self, path: &Name) -> io::Result<Folder> {
        let folder = self.place.tree.folder_or_new(path, &|parent, name| {
            let mode = parent.facts.mode & 0o1777;
            parent.for_its_owner().make(name, mode)
        });
        folder.map(Folder::for_its_owner).map_err(self.place.tree.path.join(&**path).failed("use"))
    }

    fn compare(
        &self,
        (from, facts): (File, Facts),
        (there, its_facts): (File, Facts),
        folder: &Folder,
        target: &Name,
    ) -> io::Result<Entry> {
        let differs = || {
            io::Error::other("the store has another file of that name; use --into for a new folder")
        };
        if facts.bytes != its_facts.bytes {
            return Err(differs());
        }
        let (entry, _) = Summing::new(self.progress.wrap_read(from)).finish(target)?;
        let is_same_file = (facts.device, facts.inode) == (its_facts.device, its_facts.inode);
        if !is_same_file && Summing::new(there).finish(target)?.0 != entry {
            return Err(differs());
        }
        // From a run that was stopped between the link and the removal.
        if its_facts.links > 1 {
            let _ = folder.remove(&draft_name(target));
        }
        Ok(entry)
    }

    fn copy(
        &mut self,
        (from, facts): (File, Facts),
        folder: &Folder,
        target: Name,
    ) -> io::Result<Result<(), LeftOut>> {
        let (draft, full) = (draft_name(&target), self.place.tree.path.join(&*target));
        // Whoever can read the folder can read it, and only the owner can change it.
        let mut to = folder
            .create(&draft, folder.facts.mode & 0o644 | 0o600)
            .map_err(full.failed("write"))?;
        let mut reader = Summing::new(self.progress.wrap_read(&from));
        let copied = pour(&mut reader, &mut to, &mut self.buffer).map_err(full.failed("write"));
        let checked = |()| {
            let ((entry, _), now) = (reader.finish(&target)?, Facts::of(&from)?);
            match (entry.bytes, now.bytes, now.modified)
                == (facts.bytes, facts.bytes, facts.modified)
            {
                true => Ok(entry),
                false => Err(io::Error::other("it changed while it was read")),
            }
        };
        match copied.map(|read| read.and_then(checked)) {
            Ok(Ok(entry)) => {
                self.batch_bytes += entry.bytes;
                self.batch.insert(target, entry);
                Ok(Ok(()))
            }
            failed => {
                let _ = folder.remove(&draft);
                failed.map(|read| read.map(drop).map_err(LeftOut))
            }
        }
    }

    /// A file gets its name only once it is whole on the disk.
    fn settle(&mut self) -> io::Result<()> {
        let (batch, tree) = (std::mem::take(&mut self.batch), &self.place.tree);
        let folder_of = |path: &Name| tree.folder(&path.split().0).map(Folder::for_its_owner);
        let mut disks = BTreeMap::new();
        for path in batch.keys() {
            let folder = folder_of(path).map_err(path.failed("write"))?;
            disks.entry(folder.facts.device).or_insert(folder);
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
        (self.batch_bytes, self.totals.manifest_sha256) = (0, self.manifest.sync()?);
        Ok(())
    }

    fn list(&mut self, entry: &Entry) -> io::Result<()> {
        self.totals.bytes += entry.bytes;
        self.manifest.push(entry)
    }
}

/// The same in each run, so that the next one clears it away.
fn draft_name(target: &Name) -> OsString {
    let name: &OsStr = target.split().1;
    format!("{OWN_PREFIX}ingest-{}", Sha256::of(name.as_bytes())).into()
}

/// The inner error is the reader's.
fn pour(from: &mut impl Read, to: &mut File, buffer: &mut [u8]) -> io::Result<io::Result<()>> {
    let (mut written, mut sent) = (0, 0);
    loop {
        let count = match from.read(buffer) {
            Ok(0) => return Ok(Ok(())),
            Ok(count) => count,
            Err(error) => return Ok(Err(error)),
        };
        to.write_all(&buffer[..count])?;
        written += count as u64;
        // It sets the disk to work now, while the next piece is being summed.
        if written - sent >= PIECE {
            let _ = fadvise(&*to, sent, NonZeroU64::new(written - sent), Advice::DontNeed);
            sent = written;
        }
    }
}
