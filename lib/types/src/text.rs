//! Makes text that sguard did not write safe for a terminal, a log or a drain reason.

use std::fmt::Display;
use std::path::Path;

use serde::Serializer;

/// `text` cut to `max_chars` characters, with control characters spelled out.
pub fn printable(text: &str, max_chars: usize) -> String {
    let mut shown = String::with_capacity(text.len().min(max_chars));
    let mut rest = text.chars();
    for character in rest.by_ref().take(max_chars) {
        match character {
            '"' | '\'' | '\\' => shown.push(character),
            _ => shown.extend(character.escape_debug()),
        }
    }
    if rest.next().is_some() {
        shown.push_str("...");
    }
    shown
}

/// For `serialize_with`. serde refuses a path that is not UTF-8, and `json!` then panics.
pub fn lossy_path<S: Serializer>(path: &Path, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.serialize_str(&path.to_string_lossy())
}

/// A name that somebody typed, in double quotes.
pub fn quoted(name: &str) -> String {
    ["\"", &printable(name, 64), "\""].concat()
}

/// Names joined by commas, cut off before the list would fill a screen.
pub fn listed<T: AsRef<str>>(names: impl IntoIterator<Item = T>) -> String {
    const MOST: usize = 20;
    let mut names = names.into_iter();
    let shown = Vec::from_iter(names.by_ref().take(MOST).map(|name| printable(name.as_ref(), 64)));
    match names.count() {
        0 => shown.join(", "),
        more => format!("{} and {more} more", shown.join(", ")),
    }
}

/// A count with its noun, such as "1 GPU", "2 classes" or "3 entries". Regular plurals only.
pub fn counted(count: impl Display, noun: &str) -> String {
    let count = count.to_string();
    let takes_es = ["s", "x", "ch", "sh"].iter().any(|end| noun.ends_with(end));
    match noun.strip_suffix('y').filter(|stem| !stem.ends_with(['a', 'e', 'o', 'u'])) {
        _ if count == "1" => format!("1 {noun}"),
        Some(stem) => format!("{count} {stem}ies"),
        None if takes_es => format!("{count} {noun}es"),
        None => format!("{count} {noun}s"),
    }
}

/// All `items` joined by commas, or `absent` if there are none. An `Option` is a list too.
pub fn shown_or(items: impl IntoIterator<Item: Display>, absent: &str) -> String {
    let shown = Vec::from_iter(items.into_iter().map(|item| item.to_string()));
    if shown.is_empty() { absent.into() } else { shown.join(", ") }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn control_characters_are_escaped() {
        assert_eq!(quoted("a\nb\x1b[2J\u{202e}"), r#""a\nb\u{1b}[2J\u{202e}""#);
    }

    #[test]
    fn long_text_is_cut_between_characters() {
        assert_eq!(printable("ééééé", 3), "ééé...");
        assert_eq!(printable("ééé", 3), "ééé");
    }

    #[test]
    fn a_noun_agrees_with_its_count() {
        let nouns = [(1, "class"), (2, "class"), (0, "GPU"), (2, "entry"), (2, "key")];
        let expected = ["1 class", "2 classes", "0 GPUs", "2 entries", "2 keys"];
        assert_eq!(nouns.map(|(count, noun)| counted(count, noun)), expected);
    }

    #[test]
    fn long_lists_say_how_much_is_left_out() {
        let list = listed((1..=23).map(|n| n.to_string()));
        assert!(list.ends_with("19, 20 and 3 more"), "{list}");
    }
}
