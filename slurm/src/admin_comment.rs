//! sguard's two parts of a job's AdminComment, beside whatever the site keeps there.

use sguard_policy::ClassName;
use sguard_policy::text::printable;

const CLASS: &str = "data-class=";
const NOTE: &str = "[sguard: ";

/// How the one note begins that stays when the job starts again.
pub const REQUEUED: &str = "requeued: ";

pub fn class_in(comment: &str) -> Option<ClassName> {
    ClassName::new(comment.rsplit(' ').find_map(|word| word.strip_prefix(CLASS))?).ok()
}

pub fn with_class(comment: &str, class: &ClassName) -> String {
    let ours = format!("{CLASS}{class}");
    let kept = comment.split_terminator(' ').filter(|word| !word.starts_with(CLASS));
    kept.chain([ours.as_str()]).collect::<Vec<_>>().join(" ")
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
}
