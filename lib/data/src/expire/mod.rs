//! Lists the files that are past their store's retention.

mod arrival;
mod delete;

use std::time::Duration;
use std::{fs, io};

use indicatif::ProgressBar;
use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Serialize};
use sguard_policy::{Policy, Store};
use sguard_sys::fs::failed;
use sguard_types::text::quoted;

pub use self::arrival::Arrival;
pub use self::delete::{Expiry, Fate, Handled, METHOD, METHOD_MEANS, ReceiptHead, Totals};
use crate::listing::Writer;
use crate::tree::{Facts, Kind};
use crate::{Name, Place};

const DUE: &str = "due";
pub(crate) const RECEIPT: &str = "receipt";
/// A list can be confirmed for this long.
const KEPT: Duration = Duration::from_secs(30 * 86_400);

/// The matter for which nothing in the store may expire. A hold covers the stores within its own.
pub fn hold<'p>(policy: &'p Policy, store: &Store) -> Option<&'p str> {
    let real =
        |store: &Store| store.location().canonicalize().unwrap_or_else(|_| store.location().into());
    let is_around =
        |it: &Store| store.path.starts_with(&it.path) || real(store).starts_with(real(it));
    policy
        .stores
        .values()
        .find_map(|it| it.stewardship.legal_hold.as_deref().filter(|_| is_around(it)))
}

/// What has lain in the store unchanged since before this is due. An error says why nothing is.
pub fn cutoff(policy: &Policy, name: &str, now: Timestamp) -> io::Result<Timestamp> {
    let (_, store) = Place::named(policy, name)?;
    let refused = |why: String| Err(io::Error::other(format!("store {} {why}", quoted(name))));
    match (hold(policy, store), store.stewardship.retention_days) {
        (Some(matter), _) => refused(format!("is under the legal hold {}", quoted(matter))),
        (None, None) => refused("has no retention_days, and keeps its files for ever".into()),
        (None, Some(days)) => Ok(now - SignedDuration::from_hours(24 * i64::from(days))),
    }
}

/// A file as it was when it was listed.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Due {
    pub path: Name,
    pub bytes: u64,
    pub inode: u64,
    pub modified: Timestamp,
    /// By when it had come into the store, and was last written. Older lists lack it.
    pub arrived: Option<Timestamp>,
}

impl Due {
    fn of(path: &Name, facts: &Facts, arrived: Timestamp, cutoff: Timestamp) -> Option<Self> {
        // A date in the future does not keep a file for ever.
        let modified = facts.modified.min(arrived);
        let Facts { bytes, inode, .. } = *facts;
        let due = || Self { path: path.clone(), bytes, inode, modified, arrived: Some(arrived) };
        (facts.kind != Kind::Folder && arrived < cutoff).then(due)
    }

    fn is_same_file(&self, other: &Self) -> bool {
        (self.bytes, self.inode, self.modified) == (other.bytes, other.inode, other.modified)
    }
}

#[derive(Serialize, Deserialize)]
pub struct ListHead {
    pub store: String,
}

#[derive(Debug, Default, Serialize)]
pub struct Listed {
    /// It comes from the content, so it stands for exactly these files. `None` if none is due.
    pub list: Option<String>,
    pub due: u64,
    pub bytes: u64,
    /// Not due, as they were made since, though tar or rsync has given them old dates.
    pub arrived_later: u64,
    /// Not listed, though they can be due: only the latest time that they can have come is known.
    pub maybe_due: u64,
    pub not_looked_at: u64,
}

/// `tell` hears of each file that is due, and of each path that could not be looked at.
pub fn list(
    place: &mut Place,
    cutoff: Timestamp,
    progress: &ProgressBar,
    mut tell: impl FnMut(&Name, io::Result<&Due>) -> io::Result<()>,
) -> io::Result<Listed> {
    let (_lock, draft) = (place.lock()?, place.shelf.file("due", "draft"));
    for old in place.shelf.files(&[DUE])? {
        if old.metadata()?.modified()?.elapsed().is_ok_and(|age| age > KEPT) {
            fs::remove_file(&old).map_err(failed("remove", &old))?;
        }
    }
    place.tree.stay_on_one_mount();
    let (mut writer, mut listed) =
        (Writer::create(&draft, &ListHead { store: place.name.into() })?, Listed::default());
    arrival::survey(place, |path, found| {
        progress.inc(1);
        match found {
            Ok((facts, arrived)) => {
                let Some(due) = Due::of(path, &facts, arrived, cutoff) else {
                    match facts.born {
                        _ if facts.modified >= cutoff => {}
                        Some(born) if born >= cutoff => listed.arrived_later += 1,
                        _ => listed.maybe_due += 1,
                    }
                    return Ok(());
                };
                (listed.due, listed.bytes) =
                    (listed.due + 1, listed.bytes.saturating_add(due.bytes));
                writer.push(&due)?;
                tell(path, Ok(&due))
            }
            Err(_) if place.tree.check(path).is_err() => Ok(()),
            Err(error) => {
                listed.not_looked_at += 1;
                tell(path, Err(error))
            }
        }
    })?;
    listed.list = Some(writer.sync()?.as_id()).filter(|_| listed.due > 0);
    match &listed.list {
        Some(id) => fs::rename(&draft, place.shelf.file(id, DUE)),
        None => fs::remove_file(&draft),
    }
    .map_err(failed("keep", &draft))?;
    Ok(listed)
}
