//! When each file came into its store.
//!
//! No time of a file says so: tar and rsync set the modification time, and a rename keeps the birth
//! time. The change time cannot be set, and is never before the arrival. But chmod moves it too, so
//! each listing keeps what the earlier ones found. A folder that is renamed into the store brings
//! files whose own times stay, so no new file has arrived before its folder.

use std::collections::HashMap;
use std::iter::Peekable;
use std::{fs, io};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use sguard_sys::fs::{failed, if_present};

use super::ListHead;
use crate::listing::{self, Writer};
use crate::tree::{Facts, Kind};
use crate::{Name, Place};

const ARRIVALS: (&str, &str) = ("files", "arrivals");

/// A file or a folder, with the time by which it was surely in the store.
#[derive(Serialize, Deserialize)]
pub struct Arrival {
    path: Name,
    #[serde(flatten)]
    identity: Identity,
    arrived: Timestamp,
}

/// What tells a file from another that has taken its place, or has been copied over it.
#[derive(PartialEq, Eq, Hash, Serialize, Deserialize)]
struct Identity {
    inode: u64,
    born: Option<Timestamp>,
    /// The size and the modification time, except of a folder.
    content: Option<(u64, Timestamp)>,
}

impl Identity {
    fn of(facts: &Facts) -> Self {
        let content = (facts.kind != Kind::Folder).then_some((facts.bytes, facts.modified));
        Self { inode: facts.inode, born: facts.born, content }
    }
}

/// What the last listing found. It has to be asked in the order of a walk.
pub struct Known(Peekable<Box<dyn Iterator<Item = io::Result<Arrival>>>>);

impl Known {
    pub fn exists(place: &Place) -> bool {
        place.shelf.file(ARRIVALS.0, ARRIVALS.1).exists()
    }

    pub fn read(place: &Place) -> io::Result<Self> {
        let file = place.shelf.file(ARRIVALS.0, ARRIVALS.1);
        let rows = if_present(listing::read::<ListHead, Arrival>(&file))?;
        let rows: Box<dyn Iterator<Item = _>> = Box::new(rows.into_iter().flat_map(|it| it.1));
        Ok(Self(rows.peekable()))
    }

    /// `None` if the last listing found something else there, or nothing.
    pub fn arrival(&mut self, path: &Name, facts: &Facts) -> io::Result<Option<Timestamp>> {
        while let Some(row) = self.0.next_if(|row| !row.as_ref().is_ok_and(|it| it.path > *path)) {
            let row = row?;
            if row.path == *path {
                return Ok((row.identity == Identity::of(facts)).then_some(row.arrived));
            }
        }
        Ok(None)
    }

    /// Passes on all that lay at `top` or below it.
    fn keep(&mut self, top: &Name, writer: &mut Writer) -> io::Result<()> {
        let is_past = |it: &Arrival| it.path > *top && !it.path.0.starts_with(&top.0);
        while let Some(row) = self.0.next_if(|row| !row.as_ref().is_ok_and(is_past)) {
            Some(row?).filter(|row| row.path >= *top).map_or(Ok(()), |row| writer.push(&row))?;
        }
        Ok(())
    }
}

/// What the last listing found, and has left its path since. It may have been renamed in the store.
struct Moved<'p> {
    place: &'p Place<'p>,
    listed_at: Option<Timestamp>,
    /// Read only when needed, as that looks at each path once more.
    arrivals: Option<HashMap<Identity, Timestamp>>,
}

impl<'p> Moved<'p> {
    fn of(place: &'p Place) -> Self {
        let written =
            place.shelf.file(ARRIVALS.0, ARRIVALS.1).metadata().and_then(|it| it.modified());
        Self { place, listed_at: written.ok().and_then(|it| it.try_into().ok()), arrivals: None }
    }

    fn arrival(&mut self, facts: &Facts) -> io::Result<Option<Timestamp>> {
        // Without a birth time, a new copy that got a deleted file's inode would pass for it.
        let Some((born, listed_at)) = facts.born.zip(self.listed_at) else { return Ok(None) };
        if born > listed_at || (facts.kind != Kind::Folder && facts.modified > listed_at) {
            return Ok(None);
        }
        let arrivals = match &mut self.arrivals {
            Some(arrivals) => arrivals,
            unread => {
                let is_there = |it: &Arrival| {
                    self.place.tree.facts(&it.path).is_ok_and(|now| now.inode == it.identity.inode)
                };
                let rows = Known::read(self.place)?.0.filter(|it| !it.as_ref().is_ok_and(is_there));
                let rows = rows.map(|row| row.map(|it| (it.identity, it.arrived)));
                unread.insert(rows.collect::<io::Result<_>>()?)
            }
        };
        Ok(arrivals.get(&Identity::of(facts)).copied())
    }
}

/// Goes through the store, and gives `tell` each file with its arrival, or why a path could not be
/// looked at. The caller holds the store's lock.
pub fn survey(
    place: &Place,
    mut tell: impl FnMut(&Name, io::Result<(Facts, Timestamp)>) -> io::Result<()>,
) -> io::Result<()> {
    let (mut known, draft) = (Known::read(place)?, place.shelf.file(ARRIVALS.0, "draft"));
    let mut writer = Writer::create(&draft, &ListHead { store: place.name.into() })?;
    // The arrival of each folder on the way.
    let (mut way, mut moved) = (Vec::new(), Moved::of(place));
    for (path, facts) in place.tree.walk(&Name::default()) {
        let facts = match facts {
            Ok(facts) => facts,
            Err(error) => {
                known.keep(&path, &mut writer)?;
                tell(&path, Err(error))?;
                continue;
            }
        };
        way.truncate(path.components().count());
        let Some(&folder_arrived) = way.last() else {
            way.push(Timestamp::MIN);
            continue;
        };
        let arrived = match known.arrival(&path, &facts)? {
            None => moved.arrival(&facts)?,
            found => found,
        };
        let arrived =
            arrived.unwrap_or_else(|| latest_arrival(place, &path, &facts).max(folder_arrived));
        match facts.kind {
            Kind::Folder => way.push(arrived),
            _ => tell(&path, Ok((facts, arrived)))?,
        }
        writer.push(&Arrival { path, identity: Identity::of(&facts), arrived })?;
    }
    writer.sync()?;
    fs::rename(&draft, place.shelf.file(ARRIVALS.0, ARRIVALS.1)).map_err(failed("keep", &draft))
}

/// Of what no listing has seen.
fn latest_arrival(place: &Place, path: &Name, facts: &Facts) -> Timestamp {
    // A folder's arrival has changed the one above it too, maybe since the walk came there.
    let above = (facts.kind == Kind::Folder).then(|| place.tree.facts(&path.split().0).ok());
    above.flatten().map_or(facts.changed, |above| above.changed.min(facts.changed))
}
