//! A node's parts, and how they differ from the baseline that an admin has recorded.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::path::Path;
use std::{fmt, io};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::json;
use sguard_audit::{Action, Outcome, Record, Spool};
use sguard_slurm::Node;
use sguard_state::files::{self, Replace};
use sguard_state::paths::INVENTORY;
use sguard_sys::fs::{failed, if_present};
use sguard_types::text::printable;

use crate::{Gpus, text};

const GPU: &str = "gpu ";
/// In a record's message. Its details have all.
const MOST_NAMED: usize = 6;

/// Such as `kernel`, or `gpu 0000:3b:00 serial`, with what is there.
pub type Parts = BTreeMap<String, String>;

/// What the node has now.
pub struct Reading {
    pub parts: Parts,
    /// Why the GPUs are left out.
    pub unread: Option<String>,
}

impl Reading {
    pub fn take(gpus: &Gpus) -> Self {
        let firmware = |names: &[&str]| {
            let values = names.iter().map(|name| text(format!("/sys/class/dmi/id/{name}")));
            Vec::from_iter(values).join(" ")
        };
        let mut parts = vec![
            ("kernel".into(), text("/proc/sys/kernel/osrelease")),
            ("kernel build".into(), text("/proc/sys/kernel/version")),
            ("firmware".into(), firmware(&["bios_vendor", "bios_version", "bios_date"])),
            ("machine".into(), firmware(&["sys_vendor", "product_name", "product_serial"])),
            ("board".into(), firmware(&["board_name", "board_serial"])),
        ];
        if let Ok(Some(found)) = gpus {
            parts.push((format!("{GPU}driver"), found.driver.clone()));
            for it in &found.devices {
                let facts = [
                    ("model", &it.model),
                    ("serial", &it.serial),
                    ("uuid", &it.uuid),
                    ("vbios", &it.vbios),
                ];
                parts.extend(
                    facts.map(|(what, value)| (format!("{GPU}{} {what}", it.pci), value.clone())),
                );
            }
        }
        let parts = parts.into_iter().map(|(name, value)| (name, printable(value.trim(), 100)));
        let parts = parts.filter(|(_, value)| !value.is_empty()).collect();
        Self { parts, unread: gpus.as_ref().err().cloned() }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Change {
    pub part: String,
    pub was: Option<String>,
    pub is: Option<String>,
}

impl fmt::Display for Change {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let [was, is] = [&self.was, &self.is].map(|it| it.as_deref().unwrap_or("absent"));
        write!(f, "{} was {was}, and is {is}", self.part)
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Baseline {
    version: u32,
    pub recorded_at: Timestamp,
    pub parts: Parts,
    /// As the audit log has them.
    pub changes: Vec<Change>,
}

impl Baseline {
    const VERSION: u32 = 1;

    pub fn new(parts: Parts) -> Self {
        Self { version: Self::VERSION, recorded_at: Timestamp::now(), parts, changes: Vec::new() }
    }

    /// The daemon and the command each hold this from `read` to `save`.
    pub fn lock() -> io::Result<File> {
        let file = files::open_or_create(&Path::new(INVENTORY).with_extension("lock"))?;
        file.lock().map(|()| file)
    }

    pub fn read() -> io::Result<Option<Self>> {
        let read = || match serde_json::from_slice(&files::read(INVENTORY)?)? {
            found @ Self { version: Self::VERSION, .. } => Ok(found),
            _ => Err(io::Error::other("it is of a later release; update sguard")),
        };
        if_present(read()).map_err(failed("read", Path::new(INVENTORY)))
    }

    pub fn save(&self) -> io::Result<()> {
        Replace { durable: true, owner: None }
            .write(Path::new(INVENTORY), &serde_json::to_vec(self)?)
    }

    /// GPUs that cannot be read stay as they were last seen.
    pub fn compare(&self, now: &Reading) -> Vec<Change> {
        let names = BTreeSet::from_iter(self.parts.keys().chain(now.parts.keys()));
        let known = self.changes.iter().map(|change| &change.part);
        let names = names.into_iter().chain(known).collect::<BTreeSet<_>>();
        let change = |part: &String| {
            if now.unread.is_some() && part.starts_with(GPU) {
                return self.changes.iter().find(|known| known.part == *part).cloned();
            }
            let (was, is) = (self.parts.get(part).cloned(), now.parts.get(part).cloned());
            (was != is).then(|| Change { part: part.clone(), was, is })
        };
        names.into_iter().filter_map(change).collect()
    }

    /// Records what has changed since the last look.
    pub fn follow(&mut self, now: &Reading, node: &Node) -> io::Result<()> {
        let changes = self.compare(now);
        if changes == self.changes {
            return Ok(());
        }
        let (outcome, event, message) = match changes.len() {
            0 => (Outcome::Success, "restored", format!("{node} is as in its baseline again")),
            count => {
                let named = Vec::from_iter(changes.iter().take(MOST_NAMED).map(Change::to_string));
                let message = format!("{node} has {count} change(s): {}", named.join("; "));
                (Outcome::Failure, "change", message)
            }
        };
        let mut record = Record::new(Action::Inventory, outcome, message)?;
        record.details = Some(json!({ "event": event, "node": node.name(), "changes": changes }));
        Spool::of_root().append_durably(&record)?;
        self.changes = changes;
        self.save()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parts(pairs: &[(&str, &str)]) -> Parts {
        pairs.iter().map(|&(name, value)| (name.into(), value.into())).collect()
    }

    #[test]
    fn a_driver_that_does_not_answer_neither_makes_a_change_nor_hides_one() {
        let mut baseline = Baseline::new(parts(&[("kernel", "6.1"), ("gpu a uuid", "1")]));
        let blind =
            Reading { parts: parts(&[("kernel", "6.1")]), unread: Some("no driver".into()) };
        assert_eq!(baseline.compare(&blind), []);

        let moved =
            Reading { parts: parts(&[("kernel", "6.1"), ("gpu b uuid", "1")]), unread: None };
        baseline.changes = baseline.compare(&moved);
        assert_eq!(
            Vec::from_iter(baseline.compare(&blind).iter().map(Change::to_string)),
            ["gpu a uuid was 1, and is absent", "gpu b uuid was absent, and is 1"]
        );
    }
}
