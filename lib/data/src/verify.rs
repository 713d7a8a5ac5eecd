//! Checks a store against its manifests.

use std::collections::{BTreeMap, VecDeque};
use std::io;
use std::path::Path;

use indicatif::ProgressBar;
use serde::Serialize;
use sguard_sys::fs::if_present;

use crate::checksum::Summing;
use crate::expire::{Fate, Handled, RECEIPT};
use crate::export::TRAY;
use crate::ingest::{Head, MANIFEST};
use crate::tree::Kind;
use crate::{Entry, Name, Place, Sha256, listing};

#[derive(Debug, PartialEq, Eq, Serialize)]
#[serde(tag = "state", rename_all = "snake_case")]
pub enum Fault {
    Changed,
    Missing,
    Unreadable {
        cause: String,
    },
    /// In no manifest, as a job's results are.
    Unlisted,
}

#[derive(Debug, Default, Serialize)]
pub struct Totals {
    pub intact: u64,
    pub changed: u64,
    pub missing: u64,
    pub unreadable: u64,
    pub unlisted: u64,
}

type Files = BTreeMap<Name, (u64, Sha256)>;

/// What should be there.
pub struct Expected {
    pub manifests: Vec<Head>,
    files: Files,
    is_all: bool,
}

impl Expected {
    /// A later manifest replaces an earlier one's entry, and an expiry's receipt strikes it out.
    pub fn read(place: &Place, only: Option<&str>) -> io::Result<Self> {
        let (mut manifests, mut files) = (Vec::new(), BTreeMap::new());
        for file in place.shelf.files(&[MANIFEST, RECEIPT])? {
            if file.extension().is_some_and(|kind| kind == RECEIPT) {
                strike_out(&mut files, &file, place)?;
                continue;
            }
            let (head, entries) = listing::read::<Head, Entry>(&file)?;
            let Some(head) = head.filter(|head| only.is_none_or(|id| head.id == id)) else {
                continue;
            };
            manifests.push(head);
            for entry in entries {
                let Entry { path, bytes, sha256 } = entry?;
                files.insert(path, (bytes, sha256));
            }
        }
        Ok(Self { manifests, files, is_all: only.is_none() })
    }

    /// Whether a manifest has other content under that name.
    pub(crate) fn contradicts(&self, entry: &Entry) -> bool {
        self.files.get(&entry.path).is_some_and(|listed| *listed != (entry.bytes, entry.sha256))
    }

    pub fn bytes(&self) -> u64 {
        self.files.values().map(|(bytes, _)| bytes).sum()
    }

    pub fn check(
        &self,
        place: &Place,
        progress: &ProgressBar,
        mut tell: impl FnMut(&Name, Fault) -> io::Result<()>,
    ) -> io::Result<Totals> {
        let mut totals = Totals::default();
        let mut found = |path: &Name, fault| {
            *match fault {
                None => &mut totals.intact,
                Some(Fault::Changed) => &mut totals.changed,
                Some(Fault::Missing) => &mut totals.missing,
                Some(Fault::Unreadable { .. }) => &mut totals.unreadable,
                Some(Fault::Unlisted) => &mut totals.unlisted,
            } += 1;
            fault.map_or(Ok(()), |fault| tell(path, fault))
        };
        let unreadable = |error: io::Error| Fault::Unreadable { cause: error.to_string() };
        for (path, &(bytes, sha256)) in &self.files {
            let is_intact = place.tree.file(path).and_then(|(file, facts)| {
                let sum = || Summing::new(progress.wrap_read(file)).finish(path);
                Ok(facts.bytes == bytes && sum()?.0.sha256 == sha256)
            });
            found(
                path,
                match is_intact {
                    Ok(is_intact) => (!is_intact).then_some(Fault::Changed),
                    Err(error) if error.kind() == io::ErrorKind::NotFound => Some(Fault::Missing),
                    Err(error) => Some(unreadable(error)),
                },
            )?;
        }
        for (path, facts) in place.tree.walk(&Name::default()).take_while(|_| self.is_all) {
            match facts {
                _ if path.starts_with(TRAY) || self.files.contains_key(&path) => {}
                Ok(facts) if facts.kind == Kind::Folder => {}
                Ok(_) => found(&path, Some(Fault::Unlisted))?,
                Err(error) if error.kind() == io::ErrorKind::CrossesDevices => {}
                Err(error) => found(&path, Some(unreadable(error)))?,
            }
        }
        Ok(totals)
    }
}

fn strike_out(files: &mut Files, receipt: &Path, place: &Place) -> io::Result<()> {
    let mut announced = VecDeque::new();
    for row in listing::read::<serde::de::IgnoredAny, Handled>(receipt)?.1 {
        let Handled { path, fate, .. } = row?;
        if fate == Fate::Deleting {
            announced.push_back(path);
            continue;
        }
        announced.pop_front();
        if matches!(fate, Fate::Deleted | Fate::Gone) {
            files.remove(&path);
        }
    }
    // The run was killed, before or after it had deleted the next one.
    let is_gone = |path: &&Name| matches!(if_present(place.tree.facts(path)), Ok(None));
    announced.front().filter(is_gone).and_then(|path| files.remove(path));
    Ok(())
}
