//! sguard's parts of a job's AdminComment, beside whatever the site keeps there.

use std::collections::BTreeSet;

use jiff::Timestamp;
use sguard_types::text::printable;
use sguard_types::{ClassName, Permit, Waivable, host_list};

const CLASS: &str = "data-class=";
const STUDY: &str = "sguard-study=";
const PERMIT: &str = "sguard-grant=";
const AVOIDED: &str = "sguard-avoids=";
const ATTESTED: &str = "sguard-attested=";
const OBSERVED: &str = "sguard-observed=";
const RETURNED: &str = "sguard-returned=";
const NOTE: &str = "[sguard: ";

/// How the one note begins that stays when the job starts again.
pub const REQUEUED: &str = "requeued: ";
/// How the note begins of a job that is held until enough nodes are fit for it.
pub const WAITING: &str = "waiting: ";

pub fn class_in(comment: &str) -> Option<ClassName> {
    // A note can quote the job's owner.
    let comment = with_note(comment, None);
    ClassName::new(comment.rsplit(' ').find_map(|word| word.strip_prefix(CLASS))?).ok()
}

pub fn with_class(comment: &str, class: &ClassName) -> String {
    with_words(comment, CLASS, [class.to_string()])
}

/// The limited store that the job works in, for those who cannot see its stamp.
pub fn study_in(comment: &str) -> Option<String> {
    value_in(comment, STUDY)
}

pub fn with_study(comment: &str, study: &str) -> String {
    with_words(comment, STUDY, [study.to_owned()])
}

/// With a word for each of `values`, in place of those that begin with `key`.
pub(crate) fn with_words(
    comment: &str,
    key: &str,
    values: impl IntoIterator<Item = String>,
) -> String {
    let kept = comment.split_terminator(' ').filter(|word| !word.starts_with(key));
    let ours = values.into_iter().map(|value| format!("{key}{value}"));
    Vec::from_iter(kept.map(String::from).chain(ours)).join(" ")
}

fn value_in(comment: &str, key: &str) -> Option<String> {
    with_note(comment, None).split(' ').find_map(|word| word.strip_prefix(key)).map(String::from)
}

/// Those of the job's excluded nodes that are so only while they are not fit for its class.
pub fn avoided_in(comment: &str) -> BTreeSet<String> {
    value_in(comment, AVOIDED).into_iter().flat_map(|it| host_list::expand(&it)).flatten().collect()
}

pub fn with_avoided(comment: &str, nodes: &BTreeSet<String>) -> String {
    with_words(comment, AVOIDED, (!nodes.is_empty()).then(|| host_list::compress(nodes)))
}

/// Whether the controller found all nodes of this run attested.
pub fn is_attested_in(comment: &str, restart: u32) -> bool {
    value_in(comment, ATTESTED) == Some(restart.to_string())
}

pub fn with_attested(comment: &str, restart: Option<u32>) -> String {
    with_words(comment, ATTESTED, restart.map(|it| it.to_string()))
}

/// Whether the controller had stopped enforcing the class's `node_requires` when this run began.
pub fn is_observed_in(comment: &str, restart: u32) -> bool {
    value_in(comment, OBSERVED) == Some(restart.to_string())
}

pub fn with_observed(comment: &str, restart: Option<u32>) -> String {
    with_words(comment, OBSERVED, restart.map(|it| it.to_string()))
}

/// How many runs in a row, just before this one, have met an unfit node.
pub fn returns_in(comment: &str, restart: u32) -> u32 {
    let count = || {
        let runs = value_in(comment, RETURNED)?;
        let [first, last] = <[_; 2]>::from(runs.split_once('-')?).map(|it| it.parse::<u32>().ok());
        (last?.saturating_add(1) >= restart).then_some(restart.saturating_sub(first?))
    };
    count().unwrap_or(0)
}

/// Each node of the run may add it.
pub fn with_return(comment: &str, restart: u32) -> String {
    let first = restart - returns_in(comment, restart);
    with_words(comment, RETURNED, [format!("{first}-{restart}")])
}

/// Those that the controller let the job start on. A note can quote its owner, and is left out.
pub fn permits_in(comment: &str) -> Vec<Permit> {
    let read = |word: &str| {
        let [id, class, rule, until] =
            Vec::from_iter(word.strip_prefix(PERMIT)?.split('/')).try_into().ok()?;
        Some(Permit {
            id: printable(id, 64),
            class: ClassName::new(class).ok()?,
            rule: Waivable::with_key(rule)?,
            until: Timestamp::from_second(until.parse().ok()?).ok()?,
        })
    };
    with_note(comment, None).split(' ').filter_map(read).collect()
}

pub fn with_permits(comment: &str, permits: &[Permit]) -> String {
    let ours = permits.iter().map(|Permit { id, class, rule, until }| {
        format!("{id}/{class}/{}/{}", rule.key(), until.as_second())
    });
    with_words(comment, PERMIT, ours)
}

pub fn note_in(comment: &str) -> Option<&str> {
    Some(comment.split_once(NOTE)?.1.split_once(']')?.0)
}

/// With `note` in place of any earlier one.
pub fn with_note(comment: &str, note: Option<&str>) -> String {
    let without = comment.split_once(NOTE).and_then(|(before, rest)| {
        Some(format!("{before}{}", rest.split_once(']')?.1.trim_start()))
    });
    // The bar would shift the columns of `sacct --parsable`.
    let note =
        note.map(|note| format!("{NOTE}{}] ", printable(note, 600).replace([']', '|'], "?")));
    (note.unwrap_or_default() + without.as_deref().unwrap_or(comment)).trim_end().to_owned()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_sites_text_stays_while_class_and_note_come_and_go() {
        let phi = ClassName::new("phi").unwrap();
        let plain = with_class("ticket 7 data-class=old", &phi);
        assert_eq!(plain, "ticket 7 data-class=phi");
        let noted = with_note(&with_note(&plain, Some("first")), Some("a] data-class=x\n"));
        assert_eq!(noted, "[sguard: a? data-class=x\\n] ticket 7 data-class=phi");
        assert_eq!(class_in(&noted), Some(phi));
        assert_eq!(with_note(&noted, None), plain);
    }

    #[test]
    fn only_returns_in_a_row_count_and_each_once() {
        let once = with_return("ticket 7", 40);
        let twice = with_return(&with_return(&once, 41), 41);
        assert_eq!(twice, "ticket 7 sguard-returned=40-41");
        assert_eq!([returns_in("", 40), returns_in(&once, 41), returns_in(&twice, 42)], [0, 1, 2]);
        assert_eq!(with_return(&twice, 43), "ticket 7 sguard-returned=43-43");
    }

    #[test]
    fn permits_read_back_and_a_note_cannot_forge_one() {
        let (class, until) = (ClassName::new("phi").unwrap(), Timestamp::from_second(99).unwrap());
        let permits = [Permit { id: "ab".into(), class, rule: Waivable::Members, until }];
        let comment = with_permits("ticket 7 sguard-grant=old", &permits);
        assert_eq!(comment, "ticket 7 sguard-grant=ab/phi/groups/99");
        assert_eq!(permits_in(&comment), permits);
        assert_eq!(with_permits(&comment, &[]), "ticket 7");
        assert_eq!(permits_in(&with_note("", Some("on sguard-grant=ab/phi/groups/99 too"))), []);
    }
}
