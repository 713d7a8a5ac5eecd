//! A node's state and drain reason in Slurm. sguard's hosts learn of each other's faults only by these.

use std::collections::BTreeSet;
use std::fmt;

use crate::text::printable;

const PREFIX: &str = "sguard: ";
/// The reasons that Slurm sets if sguard's prolog or epilog fails without setting one. They count as
/// sguard's own entries.
const SLURMS_OWN: [&str; 2] = ["Prolog error", "Epilog error"];

/// The beginnings of the entries that are not about a node's health.
pub const WIPE_FAILED: &str = "wipe failed for job";
pub const QUARANTINED: &str = "quarantined";
pub const SPARE: &str = "spare";

/// Ends the entry of a start fault, and of a wipe that failed on a disk that cannot be written.
pub const UNTIL_REPAIRED: &str = " [until repaired]";

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct NodeState {
    /// Such as `mixed+drain`.
    pub flags: String,
    pub reason: String,
    /// When the reason was set, in seconds since 1970.
    pub since: Option<i64>,
    /// The node's Comment, or empty.
    pub comment: String,
    pub partitions: BTreeSet<String>,
}

impl NodeState {
    pub fn is(&self, flag: &str) -> bool {
        // `powered_down` is not `down`, and `reboot_issued` is `reboot`.
        self.flags.split('+').any(|own| own.starts_with(flag))
    }

    /// Whether the node is drained or failed. A node that is only down can come back by itself.
    pub fn is_out(&self) -> bool {
        self.is("drain") || self.is("fail")
    }

    pub fn parsed(&self) -> Reason {
        match self.reason.trim() {
            text if self.is_out() || self.is("down") => Reason::parse(text),
            _ => Reason::default(),
        }
    }

    /// Whether the node is out of service for a reason that sguard must leave as it is.
    pub fn is_out_by_others(&self) -> bool {
        self.is_out() && self.parsed().foreign.is_some()
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum Change {
    #[default]
    None,
    Drain(Reason),
    Undrain,
}

/// A drain reason, of the form `[foreign; ]sguard: entry; entry`.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Reason {
    /// An admin's words, or Slurm's.
    pub foreign: Option<String>,
    pub entries: Vec<String>,
}

impl Reason {
    fn parse(text: &str) -> Self {
        let (foreign, ours) = match text.strip_prefix(PREFIX) {
            Some(ours) => (None, ours),
            None if SLURMS_OWN.contains(&text) => (None, text),
            None => match text.split_once(&format!("; {PREFIX}")) {
                Some((foreign, ours)) => (Some(foreign), ours),
                None => (Some(text), ""),
            },
        };
        let entries = ours.split_terminator("; ").map(String::from).collect();
        Self { foreign: foreign.map(String::from), entries }
    }

    pub fn entry(fault: &str, detail: &str) -> String {
        // scontrol strips a double quote from either end.
        printable(&format!("{fault}{detail}"), 300).replace('"', "'").replace("; ", ", ")
    }

    /// Whether `entry` is about `fault`, and not about a fault with a longer name.
    pub fn is_about(entry: &str, fault: &str) -> bool {
        let rest = entry.strip_prefix(fault);
        rest.is_some_and(|rest| rest.is_empty() || rest.starts_with([' ', ':']))
    }

    pub fn names(&self, fault: &str) -> bool {
        self.entries.iter().any(|entry| Self::is_about(entry, fault))
    }

    pub fn add(&mut self, entry: String) {
        let is_slurms = |entry: &String| SLURMS_OWN.contains(&entry.as_str());
        self.entries.insert(self.entries.iter().take_while(|it| !is_slurms(it)).count(), entry);
    }

    /// The change that gives a drained node this reason. An empty reason resumes the node.
    pub fn into_change(self) -> Change {
        if self == Self::default() { Change::Undrain } else { Change::Drain(self) }
    }
}

impl fmt::Display for Reason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let ours = (!self.entries.is_empty()).then(|| PREFIX.to_owned() + &self.entries.join("; "));
        f.write_str(&Vec::from_iter(self.foreign.clone().into_iter().chain(ours)).join("; "))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_reason_is_taken_apart_and_put_together_unchanged() {
        for (text, foreign, entries) in [
            ("new fans; row 4", Some("new fans; row 4"), 0),
            ("sguard: GPU0 hot 97C; GPU1 ECC", None, 2),
            ("no power; sguard: GPU1 ECC", Some("no power"), 1),
        ] {
            let reason = Reason::parse(text);
            assert_eq!((reason.foreign.as_deref(), reason.entries.len()), (foreign, entries));
            assert_eq!(reason.to_string(), text);
        }
    }

    #[test]
    fn an_added_entry_is_escaped_before_slurms_own() {
        let mut reason = Reason::parse("Epilog error");
        reason.add(Reason::entry("check ib0", ": \"a\"; b\n"));
        assert_eq!(reason.to_string(), "sguard: check ib0: 'a', b\\n; Epilog error");
        assert!(reason.names("check ib0") && !reason.names("check ib"));
    }
}
