//! A node's state and reason in Slurm, which is all that sguard's hosts tell each other of faults.

use std::fmt;

use crate::text::printable;

const PREFIX: &str = "sguard: ";
/// Slurm's own reasons after our prolog or epilog was killed, or could not reach it. No admin gave them.
const SLURMS_OWN: [&str; 2] = ["Prolog error", "Epilog error"];

/// How the entries begin that are not about a node's health.
pub const WIPE_FAILED: &str = "wipe failed for job";
pub const QUARANTINED: &str = "quarantined";
pub const SPARE: &str = "spare";

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct NodeState {
    /// Such as `mixed+drain`.
    pub flags: String,
    pub reason: String,
    /// When the reason was set, in seconds since 1970.
    pub since: Option<i64>,
}

impl NodeState {
    pub fn is(&self, flag: &str) -> bool {
        // `powered_down` is not `down`, and `reboot_issued` is `reboot`.
        self.flags.split('+').any(|own| own.starts_with(flag))
    }

    /// Whether somebody has taken it out of service. One that is only down can come back by itself.
    pub fn is_out(&self) -> bool {
        self.is("drain") || self.is("fail")
    }

    pub fn parsed(&self) -> Reason {
        match self.reason.trim() {
            text if self.is_out() || self.is("down") => Reason::parse(text),
            _ => Reason::default(),
        }
    }

    /// Whether it is out of service for a reason that sguard must leave as it is.
    pub fn is_out_by_others(&self) -> bool {
        self.is_out() && self.parsed().foreign.is_some()
    }
}

/// What becomes of a node.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum Change {
    #[default]
    None,
    Drain(Reason),
    Undrain,
}

/// `[foreign; ]sguard: entry; entry`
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

    /// `fault` and `detail` as one entry.
    pub fn entry(fault: &str, detail: &str) -> String {
        // scontrol strips a double quote from either end.
        printable(&format!("{fault}{detail}"), 300).replace('"', "'").replace("; ", ", ")
    }

    /// Whether `entry` is about `fault`, and not one whose name only begins alike.
    pub fn is_about(entry: &str, fault: &str) -> bool {
        entry
            .strip_prefix(fault)
            .is_some_and(|rest| rest.is_empty() || rest.starts_with([' ', ':']))
    }

    pub fn names(&self, fault: &str) -> bool {
        self.entries.iter().any(|entry| Self::is_about(entry, fault))
    }

    pub fn add(&mut self, entry: String) {
        let is_slurms = |entry: &String| SLURMS_OWN.contains(&entry.as_str());
        self.entries.insert(self.entries.iter().take_while(|it| !is_slurms(it)).count(), entry);
    }

    /// For a node that is drained, and is to have this reason.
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
    fn an_entry_stays_one_and_stands_before_slurms_own() {
        let mut reason = Reason::parse("Epilog error");
        reason.add(Reason::entry("check ib0", ": \"a\"; b\n"));
        assert_eq!(reason.to_string(), "sguard: check ib0: 'a', b\\n; Epilog error");
        assert!(reason.names("check ib0") && !reason.names("check ib"));
    }
}
