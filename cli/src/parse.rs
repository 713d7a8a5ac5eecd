//! Parsers for arguments that several commands take.

use std::time::Duration;

use jiff::{SignedDuration, Span, SpanRelativeTo};
use sguard_types::text::printable;

/// A reason or a note, made safe for an audit record.
pub fn text(typed: &str) -> Result<String, &'static str> {
    match typed.trim() {
        "" => Err("the text is empty"),
        text if text.chars().count() > 500 => Err("the text may have at most 500 characters"),
        text => Ok(printable(text, 500)),
    }
}

/// Such as `70s`, `1h` or `7d`.
pub fn duration(typed: &str) -> Result<SignedDuration, &'static str> {
    let span = typed.trim().to_lowercase().parse::<Span>().ok();
    let time = span.and_then(|it| it.to_duration(SpanRelativeTo::days_are_24_hours()).ok());
    time.filter(|it| it.as_secs() > 0).ok_or("write it like 70s, 30m, 1h or 7d")
}

/// A duration of at most 24 hours.
pub fn short_duration(typed: &str) -> Result<Duration, &'static str> {
    let time = duration(typed).ok().filter(|it| *it <= SignedDuration::from_hours(24));
    time.map(|it| it.unsigned_abs()).ok_or("write it like 90s, 10m or 2h, up to 24h")
}

/// The name of a single node, which is safe as the name of a file.
pub fn node(typed: &str) -> Result<String, &'static str> {
    let is_name = typed.starts_with(|it: char| it.is_ascii_alphanumeric())
        && typed.chars().all(|it| it.is_ascii_alphanumeric() || "-_.".contains(it));
    if is_name { Ok(typed.into()) } else { Err("name one node") }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_short_duration_is_at_most_a_day() {
        let seconds = |typed| short_duration(typed).ok().map(|time| time.as_secs());
        assert_eq!(["90s", "10M", "1h 30m", "24h"].map(seconds), [90, 600, 5400, 86_400].map(Some));
        assert_eq!(["10", "0s", "-5m", "25h", ""].map(seconds), [None; 5]);
    }

    #[test]
    fn a_duration_needs_its_unit() {
        let seconds = |typed| duration(typed).ok().map(|time| time.as_secs());
        let found = ["70s", "30M", " 1d12h", "2w"].map(seconds);
        assert_eq!(found, [70, 1800, 129_600, 1_209_600].map(Some));
        assert_eq!(["7", "0s", "-5m", "1mo", "1y", ""].map(seconds), [None; 6]);
    }
}
