//! Deletes a list that has been confirmed, and writes the receipt.

use std::collections::VecDeque;
use std::fs::{self, File};
use std::io;
use std::path::PathBuf;

use indicatif::ProgressBar;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use sguard_policy::Policy;
use sguard_sys::fs::{failed, if_present};
use sguard_sys::users::Person;

use super::arrival::{self, Known};
use super::{DUE, Due, ListHead, RECEIPT};
use crate::listing::{self, Writer};
use crate::shelf::Shelf;
use crate::{Name, Place, Sha256};

/// One sync of the receipt announces this many files.
const BATCH: usize = 1000;

pub const METHOD: &str = "unlink";
pub const METHOD_MEANS: &str = "The names were removed. The blocks were not overwritten, and snapshots, backups and \
    other hard links still hold the data. This is no sanitisation in the terms of NIST SP 800-88.";

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Fate {
    /// It is about to be deleted. A later line has the outcome, unless the run was killed first.
    Deleting,
    Deleted,
    /// An interrupted run has deleted it, or somebody else has deleted or renamed it.
    Gone,
    /// It has changed since it was listed or is no longer due, or the run has stopped before it.
    Kept,
    Failed,
}

/// A receipt's first line.
#[derive(Serialize, Deserialize)]
pub struct ReceiptHead {
    pub list: String,
    pub store: String,
    pub confirmed_by: Person,
    pub at: Timestamp,
    pub method: String,
    pub method_means: String,
}

/// A receipt's line for one file.
#[derive(Debug, Serialize, Deserialize)]
pub struct Handled {
    pub path: Name,
    pub bytes: u64,
    pub fate: Fate,
    /// Hard links that held the same data then.
    pub other_links: u32,
    pub cause: Option<String>,
}

impl Due {
    fn with(&self, fate: Fate) -> Handled {
        Handled { path: self.path.clone(), bytes: self.bytes, fate, other_links: 0, cause: None }
    }
}

#[derive(Debug, Default, Serialize)]
pub struct Totals {
    pub deleted: u64,
    pub bytes: u64,
    pub had_other_links: u64,
    pub gone: u64,
    pub kept: u64,
    pub failed: u64,
    pub receipt: PathBuf,
    pub receipt_sha256: Sha256,
}

impl Totals {
    fn add(&mut self, handled: &Handled) {
        match handled.fate {
            Fate::Deleting => {}
            Fate::Deleted => {
                self.deleted += 1;
                self.bytes = self.bytes.saturating_add(handled.bytes);
                self.had_other_links += u64::from(handled.other_links > 0);
            }
            Fate::Gone => self.gone += 1,
            Fate::Kept => self.kept += 1,
            Fate::Failed => self.failed += 1,
        }
    }
}

pub struct Expiry<'p> {
    pub place: Place<'p>,
    id: String,
    _lock: File,
}

impl<'p> Expiry<'p> {
    /// The store whose list it is.
    pub fn store_of(policy: &'p Policy, id: &str) -> Option<&'p str> {
        Shelf::store_with(policy, id, DUE)
    }

    pub fn prepare(mut place: Place<'p>, id: &str) -> io::Result<Self> {
        place.tree.stay_on_one_mount();
        let lock = place.lock()?;
        // A list from before arrivals were kept went by modification times.
        if !Known::exists(&place) {
            arrival::survey(&place, |_, _| Ok(()))?;
        }
        Ok(Self { _lock: lock, place, id: id.to_owned() })
    }

    fn files(&self) -> io::Result<impl Iterator<Item = io::Result<Due>>> {
        Ok(listing::read::<ListHead, Due>(&self.place.shelf.file(&self.id, DUE))?.1)
    }

    pub fn count(&self) -> io::Result<u64> {
        self.files()?.try_fold(0, |count, file| file.map(|_| count + 1))
    }

    /// `cutoff` is asked before each file, so that a new hold stops the run. What has been deleted
    /// until then has its receipt, and the list can be confirmed again.
    pub fn run(
        self,
        by: &Person,
        progress: &ProgressBar,
        mut cutoff: impl FnMut() -> io::Result<Timestamp>,
        mut tell: impl FnMut(&Handled) -> io::Result<()>,
    ) -> io::Result<(Totals, Option<io::Error>)> {
        let head = ReceiptHead {
            list: self.id.clone(),
            store: self.place.name.into(),
            confirmed_by: by.clone(),
            at: Timestamp::now(),
            method: METHOD.into(),
            method_means: METHOD_MEANS.into(),
        };
        let file = self.place.shelf.dated_file(head.at, &self.id, RECEIPT);
        let mut receipt = Writer::create(&file, &head)?;
        let mut totals = Totals { receipt: file, ..Totals::default() };
        let (mut files, mut announced) = (self.files()?, VecDeque::new());
        let mut known = Known::read(&self.place)?;
        let mut work = || loop {
            if announced.is_empty() {
                announced = files.by_ref().take(BATCH).collect::<io::Result<_>>()?;
                // No file goes that the receipt on the disk does not name.
                announced.iter().try_for_each(|due| receipt.push(&due.with(Fate::Deleting)))?;
                receipt.sync()?;
            }
            let Some(due) = announced.front() else { return Ok(()) };
            let handled = self.delete(due, &mut known, cutoff()?);
            announced.pop_front();
            totals.add(&handled);
            progress.inc(1);
            receipt.push(&handled).and_then(|()| receipt.flush()).and_then(|()| tell(&handled))?;
        };
        let done: io::Result<()> = work();
        for spared in announced.iter().map(|due| due.with(Fate::Kept)) {
            totals.add(&spared);
            receipt.push(&spared)?;
        }
        self.place.tree.folder(&Name::default())?.sync()?;
        totals.receipt_sha256 = receipt.sync()?;
        if done.is_ok() && totals.failed == 0 {
            let list = self.place.shelf.file(&self.id, DUE);
            fs::remove_file(&list).map_err(failed("remove", &list))?;
        }
        Ok((totals, done.err()))
    }

    fn delete(&self, due: &Due, known: &mut Known, cutoff: Timestamp) -> Handled {
        let (folder, name) = due.path.split();
        let mut delete = || {
            // Expiry deletes no folder, so the file may well be whole under another name.
            let folder = if_present(self.place.tree.folder(&folder))?.ok_or_else(|| {
                io::Error::other("its folder has been renamed or deleted; list the store again")
            })?;
            let facts = folder.look(name)?;
            let arrived = known.arrival(&due.path, &facts)?;
            let now = arrived.and_then(|arrived| Due::of(&due.path, &facts, arrived, cutoff));
            if !now.is_some_and(|now| now.is_same_file(due)) {
                return Ok((Fate::Kept, 0));
            }
            folder.remove(name).map(|()| (Fate::Deleted, facts.links.saturating_sub(1)))
        };
        let ((fate, other_links), cause) = match if_present(delete()) {
            Ok(found) => (found.unwrap_or((Fate::Gone, 0)), None),
            Err(error) => ((Fate::Failed, 0), Some(error.to_string())),
        };
        Handled { other_links, cause, ..due.with(fate) }
    }
}
