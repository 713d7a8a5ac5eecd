//! sguard's entries in a job's AdminComment and in a node's Comment.
//!
//! A comment holds the site's own text, sguard's `KEY=VALUE` words, and at most one note for the
//! job's owner: `[sguard: held: why] ticket 7 data-class=phi`. A note can quote what a user
//! wrote, so a word inside the note never counts as a key.

use std::collections::BTreeSet;
use std::ops::Range;

use jiff::Timestamp;
use sguard_types::text::printable;
use sguard_types::{ClassName, Permit, Requirement, Requirements, Scope, Waivable, host_list};

/// One key: its name, and how a value of type `T` is written and read.
pub struct Key<T> {
    prefix: &'static str,
    write: fn(&T) -> String,
    read: fn(&str) -> Option<T>,
    /// Which word counts, if somebody else has added a second one with this key.
    last_wins: bool,
}

impl<T> Key<T> {
    const fn new(
        prefix: &'static str,
        write: fn(&T) -> String,
        read: fn(&str) -> Option<T>,
    ) -> Self {
        Self { prefix, write, read, last_wins: false }
    }
}

/// The job's data class.
pub const CLASS: Key<ClassName> = Key {
    last_wins: true,
    ..Key::new("data-class=", ClassName::to_string, |text| ClassName::new(text).ok())
};

/// The limited store that the job works in, for programs that cannot see the job's stamp.
pub const STUDY: Key<String> = Key::new("sguard-study=", String::clone, |text| Some(text.into()));

/// A grant or an override under which the controller let the job start. Each has its own word.
pub const PERMIT: Key<Permit> = Key::new(
    "sguard-grant=",
    |Permit { id, class, rule, until }| {
        format!("{id}/{class}/{}/{}", rule.key(), until.as_second())
    },
    |text| {
        let [id, class, rule, until] = Vec::from_iter(text.split('/')).try_into().ok()?;
        Some(Permit {
            id: printable(id, 64),
            class: ClassName::new(class).ok()?,
            rule: Waivable::with_key(rule)?,
            until: Timestamp::from_second(until.parse().ok()?).ok()?,
        })
    },
);

/// The nodes that sguard has added to the job's excluded nodes, while they are unfit for its class.
pub const AVOIDED: Key<BTreeSet<String>> = Key::new(
    "sguard-avoids=",
    |nodes| host_list::compress(nodes),
    |text| host_list::expand(text).ok().map(BTreeSet::from_iter),
);

/// The start of the digest of the policy that let the job start, unless its stamp names that policy.
pub const POLICY: Key<String> = Key::new("sguard-policy=", String::clone, |text| Some(text.into()));

/// The restart count of a run whose nodes the controller found all attested.
pub const ATTESTED: Key<u32> = Key::new("sguard-attested=", u32::to_string, read_restart);

/// The restart count of a run that began while the controller did not enforce `node_requires`.
pub const OBSERVED: Key<u32> = Key::new("sguard-observed=", u32::to_string, read_restart);

/// The requirements that a node says it meets.
pub const MEETS: Key<Requirements> =
    Key::new("sguard-meets=", write_requirements, read_requirements);

/// The requirements that a node says it lacks. Only admins read this.
pub const LACKS: Key<Requirements> =
    Key::new("sguard-lacks=", write_requirements, read_requirements);

/// Jobs that a node cannot start. Each scope has its own word, and the node's note says why.
pub const UNFIT: Key<Scope> =
    Key::new("sguard-unfit=", Scope::to_string, |text| text.to_owned().try_into().ok());

/// How many audit records a reboot of the node would take, while its disk cannot keep that number.
pub const AT_RISK: Key<u64> = Key::new("sguard-at-risk=", u64::to_string, |text| text.parse().ok());

/// Takes only the form that sguard writes, and so neither `+1` nor `01`.
fn read_restart(text: &str) -> Option<u32> {
    text.parse().ok().filter(|restart: &u32| restart.to_string() == text)
}

fn write_requirements(all: &Requirements) -> String {
    Vec::from_iter(all.iter().map(|requirement| requirement.name())).join(",")
}

/// Skips unknown names, which a later release on the node may have written.
fn read_requirements(text: &str) -> Option<Requirements> {
    let is_named = |it: &Requirement| text.split(',').any(|name| name == it.name());
    Some(Requirement::all().filter(is_named).collect())
}

const NOTE_START: &str = "[sguard: ";
const MOST_NOTE_CHARS: usize = 600;

/// The start of the only note that stays when the job starts again.
pub const REQUEUED: &str = "requeued: ";
/// The start of the note of a job that is held until enough nodes are fit for its class.
const WAITING: &str = "waiting: ";
/// The start of the note of a job that needs no hold to wait, as Slurm has drained the unfit nodes.
const WAITING_FOR_REPAIR: &str = "waiting for a repair: ";

/// The note of a job that has too few nodes left.
pub fn waiting_note(problem: &str, is_held: bool) -> String {
    format!("{}{problem}", if is_held { WAITING } else { WAITING_FOR_REPAIR })
}

/// A job's AdminComment or a node's Comment. No change touches the site's own words.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Comment(String);

impl Comment {
    pub fn new(text: impl Into<String>) -> Self {
        Self(text.into())
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }

    /// `None` if the key is absent, or its value cannot be read.
    pub fn get<T>(&self, key: Key<T>) -> Option<T> {
        let text = self.without_note();
        let mut values = text.split(' ').filter_map(|word| word.strip_prefix(key.prefix));
        if key.last_wins { values.next_back() } else { values.next() }.and_then(key.read)
    }

    /// Each readable value of a key that can occur several times.
    pub fn all<T>(&self, key: Key<T>) -> Vec<T> {
        let text = self.without_note();
        text.split(' ').filter_map(|word| (key.read)(word.strip_prefix(key.prefix)?)).collect()
    }

    /// Removes the key's words, and appends one word for each value. An empty value gets no word.
    pub fn set<'a, T: 'a>(&mut self, key: Key<T>, values: impl IntoIterator<Item = &'a T>) {
        // This runs for each submission, so it builds one string.
        let mut text = String::with_capacity(self.0.len() + 64);
        let (note, mut offset) = (self.note_range().unwrap_or_default(), 0);
        for word in self.0.split_terminator(' ') {
            // The note stays whole. Without its closing bracket, its words would count as keys.
            if note.contains(&offset) || !word.starts_with(key.prefix) {
                text.extend([word, " "]);
            }
            offset += word.len() + 1;
        }
        for value in values.into_iter().map(key.write).filter(|value| !value.is_empty()) {
            // A space would let a value begin another key.
            let value = if value.contains(' ') { value.replace(' ', "?") } else { value };
            text.extend([key.prefix, &value, " "]);
        }
        text.pop();
        self.0 = text;
    }

    /// What sguard tells the job's owner, such as why the job is held.
    pub fn note(&self) -> Option<&str> {
        self.note_range().map(|note| &self.0[note.start + NOTE_START.len()..note.end - 1])
    }

    /// Whether the note says that sguard holds the job until enough nodes are fit for its class.
    pub fn lacks_nodes(&self) -> bool {
        self.note().is_some_and(|note| note.starts_with(WAITING))
    }

    /// Whether the note says that the job waits for drained nodes. sguard has not held such a job.
    pub fn awaits_repair(&self) -> bool {
        self.note().is_some_and(|note| note.starts_with(WAITING_FOR_REPAIR))
    }

    /// Whether the note gives either of those two reasons.
    pub fn is_waiting(&self) -> bool {
        self.lacks_nodes() || self.awaits_repair()
    }

    /// Puts `note` at the start, in place of any earlier note.
    pub fn set_note(&mut self, note: Option<&str>) {
        // A bracket would end the note early, and a bar would shift the columns of `sacct --parsable`.
        let escaped = note.map(|note| printable(note, MOST_NOTE_CHARS).replace([']', '|'], "?"));
        let note = escaped.map(|note| format!("{NOTE_START}{note}] ")).unwrap_or_default();
        self.0 = (note + &self.without_note()).trim_end().to_owned();
    }

    /// The note's bytes, with both brackets.
    fn note_range(&self) -> Option<Range<usize>> {
        let start = self.0.find(NOTE_START)?;
        Some(start..start + self.0[start..].find(']')? + 1)
    }

    fn without_note(&self) -> String {
        let Some(note) = self.note_range() else { return self.0.trim_end().to_owned() };
        [&self.0[..note.start], self.0[note.end..].trim_start()].concat().trim_end().to_owned()
    }
}
