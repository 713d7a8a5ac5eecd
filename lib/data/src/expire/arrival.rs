//! Keeps track of when each file arrived in its store.
//!
//! None of a file's times tells that: tar and rsync set the modification time, and a rename keeps
//! the birth time. The change time cannot be set, and is never before the arrival, but chmod moves
//! it too. So each listing keeps the times that earlier listings found. Moving a folder into the
//! store leaves the times of its files unchanged, so a new file never counts as older than its folder.

use std::collections::HashMap;
use std::iter::Peekable;
use std::path::PathBuf;
use std::{fs, io};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use sguard_sys::fs::{failed, if_present};

use crate::listing::{self, Writer};
use crate::tree::Stat;
use crate::{FilePath, OpenStore};

pub fn arrivals_file(store: &OpenStore) -> PathBuf {
    store.records.file("files", "arrivals")
}

/// The first line of the file of arrivals, and of a list of due files.
#[derive(Serialize, Deserialize)]
pub struct ListHead {
    pub store: String,
}

/// A file or a folder, with the time by which it was surely in the store.
#[derive(Serialize, Deserialize)]
pub struct Arrival {
    path: FilePath,
    #[serde(flatten)]
    identity: Identity,
    arrived: Timestamp,
}

/// Tells a file from another that has taken its path, or has been copied over it.
#[derive(PartialEq, Eq, Hash, Serialize, Deserialize)]
struct Identity {
    inode: u64,
    born: Option<Timestamp>,
    /// The size and the modification time, except of a folder.
    content: Option<(u64, Timestamp)>,
}

impl Identity {
    fn of(stat: &Stat) -> Self {
        let content = (!stat.kind.is_dir()).then_some((stat.bytes, stat.modified));
        Self { inode: stat.inode, born: stat.born, content }
    }
}

/// The arrivals that the last listing found. Paths have to be looked up in the order of a walk.
pub struct LastListing(Peekable<Box<dyn Iterator<Item = io::Result<Arrival>>>>);

impl LastListing {
    pub fn read(store: &OpenStore) -> io::Result<Self> {
        let rows = if_present(listing::read::<ListHead, Arrival>(&arrivals_file(store)))?;
        let rows: Box<dyn Iterator<Item = _>> = Box::new(rows.into_iter().flat_map(|it| it.1));
        Ok(Self(rows.peekable()))
    }

    /// `None` if the last listing found something else there, or nothing.
    pub fn arrival(&mut self, path: &FilePath, stat: &Stat) -> io::Result<Option<Timestamp>> {
        while let Some(row) = self.0.next_if(|row| !row.as_ref().is_ok_and(|it| it.path > *path)) {
            let row = row?;
            if row.path == *path {
                return Ok((row.identity == Identity::of(stat)).then_some(row.arrived));
            }
        }
        Ok(None)
    }

    /// Copies the rows for `top`, and for all below it, to the new listing.
    fn keep(&mut self, top: &FilePath, writer: &mut Writer) -> io::Result<()> {
        let is_past = |it: &Arrival| it.path > *top && !it.path.0.starts_with(&top.0);
        while let Some(row) = self.0.next_if(|row| !row.as_ref().is_ok_and(is_past)) {
            let row = row?;
            if row.path >= *top {
                writer.push(&row)?;
            }
        }
        Ok(())
    }
}

/// The files of the last listing that have left their paths, perhaps by a rename within the store.
struct Moved {
    listed_at: Option<Timestamp>,
    /// Read only when needed, because that takes another stat of each path.
    arrivals: Option<HashMap<Identity, Timestamp>>,
}

impl Moved {
    fn arrival(&mut self, store: &OpenStore, stat: &Stat) -> io::Result<Option<Timestamp>> {
        // Without a birth time, a new copy that got a deleted file's inode would pass for that file.
        let Some((born, listed_at)) = stat.born.zip(self.listed_at) else { return Ok(None) };
        if born > listed_at || (!stat.kind.is_dir() && stat.modified > listed_at) {
            return Ok(None);
        }
        let arrivals = match &mut self.arrivals {
            Some(arrivals) => arrivals,
            unread => unread.insert(Self::read(store)?),
        };
        Ok(arrivals.get(&Identity::of(stat)).copied())
    }

    fn read(store: &OpenStore) -> io::Result<HashMap<Identity, Timestamp>> {
        let inode_at = |path: &FilePath| store.tree.stat(path).ok().map(|now| now.inode);
        let is_there = |it: &Arrival| inode_at(&it.path) == Some(it.identity.inode);
        let rows = LastListing::read(store)?.0.filter(|row| !row.as_ref().is_ok_and(is_there));
        rows.map(|row| row.map(|it| (it.identity, it.arrived))).collect()
    }
}

/// Walks the store and saves the arrivals. Calls `report` with each file and its arrival, or with why
/// a path could not be examined. The caller must hold the store's lock.
pub fn update(
    store: &OpenStore,
    mut report: impl FnMut(&FilePath, io::Result<(Stat, Timestamp)>) -> io::Result<()>,
) -> io::Result<()> {
    let (file, draft) = (arrivals_file(store), store.records.file("files", "draft"));
    let mut last_listing = LastListing::read(store)?;
    let mut writer = Writer::create(&draft, &ListHead { store: store.name.into() })?;
    let written = file.metadata().and_then(|it| it.modified());
    let listed_at = written.ok().and_then(|it| Timestamp::try_from(it).ok());
    let mut moved = Moved { listed_at, arrivals: None };
    // The arrival of each folder above the current path.
    let mut ancestors = Vec::new();
    for (path, stat) in store.tree.walk(&FilePath::default()) {
        let stat = match stat {
            Ok(stat) => stat,
            Err(error) => {
                last_listing.keep(&path, &mut writer)?;
                report(&path, Err(error))?;
                continue;
            }
        };
        ancestors.truncate(path.components().count());
        let Some(&folder_arrived) = ancestors.last() else {
            ancestors.push(Timestamp::MIN);
            continue;
        };
        let known = match last_listing.arrival(&path, &stat)? {
            None => moved.arrival(store, &stat)?,
            known => known,
        };
        let arrived =
            known.unwrap_or_else(|| latest_arrival(store, &path, &stat).max(folder_arrived));
        match stat.kind.is_dir() {
            true => ancestors.push(arrived),
            false => report(&path, Ok((stat, arrived)))?,
        }
        writer.push(&Arrival { path, identity: Identity::of(&stat), arrived })?;
    }
    writer.sync()?;
    fs::rename(&draft, file).map_err(failed("keep", &draft))
}

/// The latest possible arrival of a file or folder that no listing has seen.
fn latest_arrival(store: &OpenStore, path: &FilePath, stat: &Stat) -> Timestamp {
    // A folder's arrival has changed its parent too, perhaps after the walk had passed the parent.
    let above = stat.kind.is_dir().then(|| store.tree.stat(&path.split().0).ok());
    above.flatten().map_or(stat.changed, |above| above.changed.min(stat.changed))
}
