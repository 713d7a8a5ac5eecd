//! Lists the files that are past their store's retention.

use std::time::Duration;
use std::{fs, io};

use anyhow::Result;
use indicatif::ProgressBar;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use sguard_audit::event::DueTotals;
use sguard_sys::fs::failed;

use super::arrival::{self, ListHead};
use crate::listing::Writer;
use crate::tree::Stat;
use crate::{FilePath, OpenStore};

pub const DUE: &str = "due";
const LIST_LIFETIME: Duration = Duration::from_secs(30 * 86_400);

/// A file that is due, as it was when it was listed.
#[derive(Serialize, Deserialize)]
pub struct Due {
    pub path: FilePath,
    pub bytes: u64,
    pub inode: u64,
    pub modified: Timestamp,
    /// The latest time at which the file can have arrived or been written. Older lists lack this.
    pub arrived: Option<Timestamp>,
}

impl Due {
    pub fn of(path: &FilePath, stat: &Stat, arrived: Timestamp, cutoff: Timestamp) -> Option<Self> {
        // A modification time in the future must not keep a file for ever.
        let modified = stat.modified.min(arrived);
        let Stat { bytes, inode, .. } = *stat;
        let due = || Self { path: path.clone(), bytes, inode, modified, arrived: Some(arrived) };
        (!stat.kind.is_dir() && arrived < cutoff).then(due)
    }
}

/// Saves a list of the files that arrived before `cutoff`. Calls `report` for each of them, and for
/// each path that could not be examined.
pub fn list(
    store: &mut OpenStore,
    cutoff: Timestamp,
    progress: &ProgressBar,
    mut report: impl FnMut(&FilePath, io::Result<&Due>) -> io::Result<()>,
) -> Result<DueTotals> {
    let (_lock, draft) = (store.lock()?, store.records.file("due", "draft"));
    for old in store.records.files(&[DUE])? {
        if old.metadata()?.modified()?.elapsed().is_ok_and(|age| age > LIST_LIFETIME) {
            fs::remove_file(&old).map_err(failed("remove", &old))?;
        }
    }
    store.tree.stay_on_one_mount();
    let mut writer = Writer::create(&draft, &ListHead { store: store.name.into() })?;
    let mut listed = DueTotals::default();
    arrival::update(store, |path, found| {
        progress.inc(1);
        let (stat, arrived) = match found {
            Ok(found) => found,
            Err(_) if store.tree.check(path).is_err() => return Ok(()),
            Err(error) => {
                listed.not_looked_at += 1;
                return report(path, Err(error));
            }
        };
        match Due::of(path, &stat, arrived, cutoff) {
            Some(due) => {
                listed.due += 1;
                listed.bytes = listed.bytes.saturating_add(due.bytes);
                writer.push(&due)?;
                report(path, Ok(&due))?;
            }
            None if stat.modified >= cutoff => {}
            None if stat.born.is_some_and(|born| born >= cutoff) => listed.arrived_later += 1,
            None => listed.maybe_due += 1,
        }
        Ok(())
    })?;
    let id = format!("{:.12}", writer.sync()?);
    listed.list = (listed.due > 0).then_some(id);
    let kept = match &listed.list {
        Some(id) => fs::rename(&draft, store.records.file(id, DUE)),
        None => fs::remove_file(&draft),
    };
    kept.map_err(failed("keep", &draft))?;
    Ok(listed)
}
