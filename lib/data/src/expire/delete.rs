//! Deletes a list that has been confirmed, and writes the receipt.

use std::collections::VecDeque;
use std::fs::{self, File};
use std::io;

use anyhow::{Context, Error, Result};
use indicatif::ProgressBar;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use sguard_audit::event::DeletionTotals;
use sguard_state::home::{COPIES, OWN_DIR};
use sguard_state::paths::HOMES;
use sguard_sys::fs::{failed, if_present};
use sguard_sys::users::Person;

use super::arrival::{self, LastListing, ListHead};
use super::due::{DUE, Due};
use crate::listing::{self, Writer};
use crate::{FilePath, OpenStore};

pub const RECEIPT: &str = "receipt";
/// The receipt announces this many deletions at a time, and is synced once for each batch.
const BATCH: usize = 1000;

pub const METHOD: &str = "unlink";
pub const METHOD_MEANS: &str = "The names were removed. The blocks were not overwritten, and snapshots, backups and \
    other hard links still hold the data. This is not sanitisation as NIST SP 800-88 defines it.";

/// What has happened to a file on a confirmed list.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Fate {
    /// The file is about to be deleted. A later line has the outcome, unless the run was killed first.
    Deleting,
    Deleted,
    /// An interrupted run has deleted the file, or somebody else has deleted or renamed it.
    Gone,
    /// The file has changed or is no longer due, or the run stopped before reaching it.
    Kept,
    Failed,
}

#[derive(Serialize, Deserialize)]
pub struct ReceiptHead {
    pub list: String,
    pub store: String,
    pub confirmed_by: Person,
    pub at: Timestamp,
    pub method: String,
    pub method_means: String,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct ReceiptRow {
    pub path: FilePath,
    pub bytes: u64,
    pub fate: Fate,
    /// How many other hard links held the same data at the deletion.
    pub other_links: u32,
    pub cause: Option<String>,
}

impl Due {
    fn row(&self, fate: Fate) -> ReceiptRow {
        ReceiptRow { path: self.path.clone(), bytes: self.bytes, fate, other_links: 0, cause: None }
    }
}

fn count(totals: &mut DeletionTotals, row: &ReceiptRow) {
    match row.fate {
        Fate::Deleting => {}
        Fate::Deleted => {
            totals.deleted += 1;
            totals.bytes = totals.bytes.saturating_add(row.bytes);
            totals.had_other_links += u64::from(row.other_links > 0);
        }
        Fate::Gone => totals.gone += 1,
        Fate::Kept => totals.kept += 1,
        Fate::Failed => totals.failed += 1,
    }
}

/// The deletion of one list, which holds the store's lock.
pub struct Deletion<'p> {
    store: OpenStore<'p>,
    id: String,
    _lock: File,
}

impl<'p> Deletion<'p> {
    pub fn prepare(mut store: OpenStore<'p>, id: &str) -> Result<Self> {
        store.tree.stay_on_one_mount();
        let lock = store.lock()?;
        // The first release kept no arrivals, and made its lists by modification times.
        if !arrival::arrivals_file(&store).exists() {
            arrival::update(&store, |_, _| Ok(()))?;
        }
        Ok(Self { _lock: lock, store, id: id.to_owned() })
    }

    pub fn files(&self) -> io::Result<impl Iterator<Item = io::Result<Due>>> {
        Ok(listing::read::<ListHead, Due>(&self.store.records.file(&self.id, DUE))?.1)
    }

    /// Calls `cutoff` before each file, so that a new legal hold stops the run. Also returns why the
    /// run stopped, if it did: the receipt is then complete, and the list can be confirmed again.
    pub fn run(
        self,
        by: &Person,
        progress: &ProgressBar,
        mut cutoff: impl FnMut() -> Result<Timestamp>,
        mut report: impl FnMut(&ReceiptRow) -> io::Result<()>,
    ) -> io::Result<(DeletionTotals, Option<Error>)> {
        let head = ReceiptHead {
            list: self.id.clone(),
            store: self.store.name.into(),
            confirmed_by: by.clone(),
            at: Timestamp::now(),
            method: METHOD.into(),
            method_means: METHOD_MEANS.into(),
        };
        let file = self.store.records.dated_file(head.at, &self.id, RECEIPT);
        let mut receipt = Writer::create(&file, &head)?;
        let mut totals = DeletionTotals { receipt: file, ..DeletionTotals::default() };
        let (mut files, mut announced) = (self.files()?, VecDeque::new());
        let mut last_listing = LastListing::read(&self.store)?;
        let mut work = || loop {
            if announced.is_empty() {
                announced = files.by_ref().take(BATCH).collect::<io::Result<_>>()?;
                // No file is deleted before the receipt on the disk names it.
                announced.iter().try_for_each(|due| receipt.push(&due.row(Fate::Deleting)))?;
                receipt.sync()?;
            }
            let Some(due) = announced.front() else { return Ok(()) };
            let row = self.delete(due, &mut last_listing, cutoff()?).unwrap_or_else(|error| {
                ReceiptRow { cause: Some(error.to_string()), ..due.row(Fate::Failed) }
            });
            announced.pop_front();
            count(&mut totals, &row);
            progress.inc(1);
            receipt.push(&row).and_then(|()| receipt.flush()).and_then(|()| report(&row))?;
        };
        let done: Result<()> = work();
        for spared in announced.iter().map(|due| due.row(Fate::Kept)) {
            count(&mut totals, &spared);
            receipt.push(&spared)?;
        }
        self.store.tree.folder(&FilePath::default())?.sync()?;
        totals.receipt_sha256 = receipt.sync()?.to_string();
        if done.is_ok() && totals.failed == 0 {
            let list = self.store.records.file(&self.id, DUE);
            fs::remove_file(&list).map_err(failed("remove", &list))?;
        }
        Ok((totals, done.err()))
    }

    fn delete(&self, due: &Due, known: &mut LastListing, cutoff: Timestamp) -> Result<ReceiptRow> {
        let (folder, name) = due.path.split();
        // Expiry deletes no folder, so the file may well be whole under another name.
        let folder = if_present(self.store.tree.folder(&folder))?
            .context("its folder has been renamed or deleted; list the store again")?;
        let Some(stat) = if_present(folder.stat_of(name))? else { return Ok(due.row(Fate::Gone)) };
        let arrived = known.arrival(&due.path, &stat)?;
        let now = arrived.and_then(|arrived| Due::of(&due.path, &stat, arrived, cutoff));
        let identity = |it: &Due| (it.bytes, it.inode, it.modified);
        if now.as_ref().map(identity) != Some(identity(due)) {
            return Ok(due.row(Fate::Kept));
        }
        self.forget_copies(&due.path)?;
        folder.remove(name)?;
        Ok(ReceiptRow { other_links: stat.links.saturating_sub(1), ..due.row(Fate::Deleted) })
    }

    /// Without its list, a lasting home gets an expired copy anew. With it, the copy would count as
    /// deleted by a job, and stay away.
    fn forget_copies(&self, file: &FilePath) -> io::Result<()> {
        let Some(user) = file.strip_prefix(HOMES).ok().and_then(|it| it.iter().next()) else {
            return Ok(());
        };
        let own = self.store.tree.folder(&FilePath::of(HOMES).join(user).join(OWN_DIR));
        own.map_or(Ok(()), |own| own.remove(COPIES.as_ref()))
    }
}
