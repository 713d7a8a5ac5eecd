//! A manifest lists the files of one ingest, with their checksums.

use std::collections::{BTreeMap, VecDeque};
use std::io;
use std::path::Path;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use sguard_sys::fs::if_present;
use sguard_sys::users::Person;

use crate::expire::{Fate, RECEIPT, ReceiptRow};
use crate::{Entry, FilePath, OpenStore, Sha256, listing};

pub(crate) const MANIFEST: &str = "manifest";

/// A manifest's first line. Each later line is an [`Entry`].
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Head {
    pub id: String,
    pub store: String,
    pub origin: String,
    pub sources: Vec<FilePath>,
    pub by: Person,
    pub at: Timestamp,
}

type Files = BTreeMap<FilePath, (u64, Sha256)>;

/// The files that a store should hold according to its manifests, each with its size and checksum.
pub struct Expected {
    pub manifests: Vec<Head>,
    pub(crate) files: Files,
    pub(crate) is_whole_store: bool,
}

impl Expected {
    /// A later manifest replaces an earlier one's entry, and an expiry's receipt removes the entry.
    pub fn read(store: &OpenStore, only: Option<&str>) -> io::Result<Self> {
        let (mut manifests, mut files) = (Vec::new(), BTreeMap::new());
        for file in store.records.files(&[MANIFEST, RECEIPT])? {
            if file.extension().is_some_and(|kind| kind == RECEIPT) {
                remove_deleted(&mut files, &file, store)?;
                continue;
            }
            let (head, entries) = listing::read::<Head, Entry>(&file)?;
            let is_wanted = |head: &Head| only.is_none_or(|id| head.id == id);
            let Some(head) = head.filter(is_wanted) else { continue };
            manifests.push(head);
            for entry in entries {
                let Entry { path, bytes, sha256 } = entry?;
                files.insert(path, (bytes, sha256));
            }
        }
        Ok(Self { manifests, files, is_whole_store: only.is_none() })
    }
}

fn remove_deleted(files: &mut Files, receipt: &Path, store: &OpenStore) -> io::Result<()> {
    let mut announced = VecDeque::new();
    for row in listing::read::<serde::de::IgnoredAny, ReceiptRow>(receipt)?.1 {
        let ReceiptRow { path, fate, .. } = row?;
        if fate == Fate::Deleting {
            announced.push_back(path);
            continue;
        }
        announced.pop_front();
        if matches!(fate, Fate::Deleted | Fate::Gone) {
            files.remove(&path);
        }
    }
    // The expiry was killed, either before or after it deleted the next announced file.
    let is_gone = |path: &&FilePath| matches!(if_present(store.tree.stat(path)), Ok(None));
    announced.front().filter(is_gone).and_then(|path| files.remove(path));
    Ok(())
}
