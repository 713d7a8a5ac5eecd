//! United States social security numbers and payment card numbers.

use std::ops::{Range, RangeInclusive};

/// Each match begins with the byte or the label before the number. That keeps the digits of
/// fractions and of longer numbers from ever becoming candidates.
pub const PATTERN: &str = concat!(
    "(^|[^0-9])[0-9]{3}-[0-9]{2}-[0-9]{4}",
    "|([Ss][Ss][Nn]|[Ss]ocial[ _-]?[Ss]ecurity|SOCIAL[ _-]SECURITY)([ _-]?([Nn]umber|NUMBER|[Nn][Oo]))?",
    "[^0-9A-Za-z]{0,6}[0-9]{3} ?[0-9]{2} ?[0-9]{4}",
    r"|(^|[^0-9A-Za-z.]|\\[nt])[2-6][0-9]{3}",
    "([0-9]{10,12}|[ -][0-9]{4}[ -][0-9]{4}[ -][0-9]{4}|[ -][0-9]{6}[ -][0-9]{4,5})",
);

/// Matches a table's first line if that names a column of social security numbers.
pub const HEADER: &str = r"(?i)(\A|[^a-z])(ssn|social.?security)";
/// Matches a cell in such a table, where a spreadsheet may have dropped the hyphens.
pub const CELL: &str = r#"[\n\t ,;|"][0-9]{3} ?[0-9]{2} ?[0-9]{4}"#;

/// The most bytes that a match has before its first digit.
pub const LONGEST_LABEL: usize = 28;

/// The first four digits that the large networks issue, with the length of their numbers.
const ISSUERS: [(RangeInclusive<u32>, usize); 12] = [
    (2221..=2720, 16),
    (3000..=3059, 14),
    (3400..=3499, 15),
    (3528..=3589, 16),
    (3600..=3699, 14),
    (3700..=3799, 15),
    (3800..=3999, 14),
    (4000..=4999, 16),
    (5100..=5599, 16),
    (6011..=6011, 16),
    (6200..=6299, 16),
    (6440..=6599, 16),
];

/// The kind and the place of the number in a match, if the number is valid. Only in a file's name
/// may a hyphen or a dot join the number to other digits, such as a date or a counter.
pub fn check(
    text: &[u8],
    found: Range<usize>,
    is_name: bool,
) -> Option<(&'static str, Range<usize>)> {
    let start = found.start + text[found.clone()].iter().position(u8::is_ascii_digit)?;
    let (before, number, after) = (&text[..start], &text[start..found.end], &text[found.end..]);
    // pandas writes a whole number with ".0" after it.
    let after = after.strip_prefix(b".0").unwrap_or(after);
    let is_joined = matches!(before, [.., b'0'..=b'9', b'-' | b'.'])
        || matches!(after, [b'-' | b'.', b'0'..=b'9', ..]);
    let next = if is_name { text.get(found.end) } else { after.first() };
    if next.is_some_and(u8::is_ascii_digit) || (is_joined && !is_name) {
        return None;
    }
    let digits = Vec::from_iter(number.iter().filter_map(|&byte| char::from(byte).to_digit(10)));
    let kind = match digits.len() {
        9 => is_ssn(&digits).then_some("ssn"),
        _ => (is_card(&digits) && !next.is_some_and(u8::is_ascii_alphabetic)).then_some("card"),
    };
    Some((kind?, start..found.end))
}

fn value(digits: &[u32]) -> u32 {
    digits.iter().fold(0, |value, digit| value * 10 + digit)
}

/// Some areas are never issued, and no part is all zeros.
fn is_ssn(digits: &[u32]) -> bool {
    !matches!(value(&digits[..3]), 0 | 666 | 900..)
        && value(&digits[3..5]) > 0
        && value(&digits[5..]) > 0
}

fn is_card(digits: &[u32]) -> bool {
    let weighed =
        |(at, &digit): (usize, &u32)| if at % 2 == 1 { digit * 2 % 10 + digit / 5 } else { digit };
    let luhn: u32 = digits.iter().rev().enumerate().map(weighed).sum();
    let is_issued = |(first, length): &(RangeInclusive<u32>, usize)| {
        *length == digits.len() && first.contains(&value(&digits[..4]))
    };
    luhn.is_multiple_of(10) && ISSUERS.iter().any(is_issued)
}
