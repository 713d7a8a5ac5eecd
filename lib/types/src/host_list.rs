//! Slurm's notation for many nodes, such as `gpu[01-08,12],rack[1-2]n[1-4]`.

use std::collections::BTreeSet;
use std::fmt;
use std::str::FromStr;

use serde::{Serialize, Serializer};

use crate::text::quoted;

/// More nodes than one slurmctld can have.
const MOST_NAMES: usize = 65_536;
const LONGEST_NAME: usize = 255;
const MOST_DIGITS: usize = 18;

pub fn expand(list: &str) -> Result<Vec<String>, String> {
    expand_up_to(list, MOST_NAMES)
}

/// The work is bounded by `most` and by the length of the list.
pub fn expand_up_to(list: &str, most: usize) -> Result<Vec<String>, String> {
    Ok(HostList::parse(list, most)?.names().collect())
}

/// The reverse of [`expand`], with each run of numbers as a range.
pub fn compress<'n>(names: impl IntoIterator<Item = &'n String>) -> String {
    let parted = names.into_iter().map(|name| {
        let stem = name.trim_end_matches(|it: char| it.is_ascii_digit());
        let digits = &name[stem.len()..];
        let number = digits.parse::<u32>().ok();
        (if number.is_some() { stem } else { name }, digits.len(), number)
    });
    let parted = Vec::from_iter(BTreeSet::from_iter(parted));
    let runs = parted
        .chunk_by(|a, b| (a.0, a.1) == (b.0, b.1) && a.2.zip(b.2).is_some_and(|(a, b)| b - a == 1));
    let shown = runs.map(|run| match *run {
        [(stem, width, Some(first)), .., (.., Some(last))] => {
            format!("{stem}[{first:0width$}-{last:0width$}]")
        }
        [(stem, width, Some(only))] => format!("{stem}{only:0width$}"),
        _ => run[0].0.to_owned(),
    });
    Vec::from_iter(shown).join(",")
}

/// A list that keeps its ranges, so that its size in memory follows its text and not its names.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct HostList {
    /// In the order of the text.
    patterns: Vec<Pattern>,
    /// The indexes of `patterns`, sorted by prefix.
    by_prefix: Vec<usize>,
    len: usize,
}

/// One item of a list, such as `rack[1-2]n[1-4]`.
#[derive(Clone, Debug, PartialEq, Eq)]
struct Pattern {
    /// How many names the patterns before it have.
    start: usize,
    /// The text before the first bracket.
    prefix: Box<str>,
    brackets: Box<[Bracket]>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
struct Bracket {
    ranges: Box<[Range]>,
    /// How many numbers `ranges` have.
    len: usize,
    /// The text up to the next bracket.
    suffix: Box<str>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
struct Range {
    first: u64,
    len: usize,
    /// The digits of `first` as it is written. Each number is padded to them with zeros.
    width: usize,
}

enum Fault {
    Syntax,
    TooMany,
}

impl HostList {
    fn parse(text: &str, most: usize) -> Result<Self, String> {
        let mut is_in_brackets = false;
        let items = text.split(|character: char| {
            is_in_brackets = character == '[' || (is_in_brackets && character != ']');
            !is_in_brackets && (character == ',' || character.is_whitespace())
        });
        let explain = |fault| match fault {
            Fault::TooMany => format!("{} names more than {most} nodes", quoted(text)),
            Fault::Syntax => {
                format!(
                    "{} is not a list of nodes; write it like \"gpu[01-08],big1\"",
                    quoted(text)
                )
            }
        };
        let (mut patterns, mut len) = (Vec::new(), 0);
        for item in items.filter(|item| !item.is_empty()) {
            let pattern = Pattern::parse(item, len, most - len).map_err(explain)?;
            len += count(&pattern.brackets);
            patterns.push(pattern);
        }
        patterns.shrink_to_fit();
        let mut by_prefix = Vec::from_iter(0..patterns.len());
        by_prefix.sort_by_key(|&at| &patterns[at].prefix);
        Ok(Self { patterns, by_prefix, len })
    }

    /// A name that is listed twice counts twice.
    pub fn len(&self) -> usize {
        self.len
    }

    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// In the order of the text.
    pub fn names(&self) -> impl Iterator<Item = String> {
        self.patterns.iter().flat_map(|it| (0..count(&it.brackets)).map(|at| it.name(at)))
    }

    /// The items between the list's commas, with their ranges.
    pub fn patterns(&self) -> impl Iterator<Item = String> {
        self.patterns.iter().map(Pattern::to_string)
    }

    /// The name at `position` of [`Self::names`].
    pub fn get(&self, position: usize) -> Option<String> {
        let before = self.patterns.partition_point(|it| it.start <= position);
        let pattern = self.patterns[..before].last().filter(|_| position < self.len)?;
        Some(pattern.name(position - pattern.start))
    }

    /// A position of `name` in [`Self::names`].
    pub fn position(&self, name: &str) -> Option<usize> {
        // A prefix ends where the name does, or before a digit.
        let digits = name.bytes().enumerate().filter(|(_, byte)| byte.is_ascii_digit());
        digits.map(|(at, _)| at).chain([name.len()]).find_map(|end| {
            let (prefix, rest) = name.split_at(end);
            let first = self.by_prefix.partition_point(|&at| *self.patterns[at].prefix < *prefix);
            (self.by_prefix[first..].iter().map(|&at| &self.patterns[at]))
                .take_while(|pattern| *pattern.prefix == *prefix)
                .find_map(|pattern| Some(pattern.start + position_in(&pattern.brackets, rest)?))
        })
    }

    pub fn contains(&self, name: &str) -> bool {
        self.position(name).is_some()
    }

    /// The same nodes without ranges: sorted, and each name once.
    pub fn expanded(&self) -> Self {
        let plain = |(start, name): (_, String)| Pattern {
            start,
            prefix: name.into(),
            brackets: Box::default(),
        };
        let names = BTreeSet::from_iter(self.names());
        let patterns = Vec::from_iter(names.into_iter().enumerate().map(plain));
        Self { by_prefix: (0..patterns.len()).collect(), len: patterns.len(), patterns }
    }
}

impl FromStr for HostList {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        Self::parse(text, MOST_NAMES)
    }
}

impl Serialize for HostList {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_seq(self.patterns())
    }
}

impl Pattern {
    fn parse(text: &str, start: usize, most: usize) -> Result<Self, Fault> {
        let mut pieces = text.split('[');
        let prefix = pieces.next().unwrap_or_default();
        let (mut brackets, mut names, mut longest) = (Vec::new(), 1usize, prefix.len());
        for piece in pieces {
            let bracket = Bracket::parse(piece, most)?;
            names = names.saturating_mul(bracket.len);
            let digits = bracket.ranges.iter().map(|range| range.digits_of(range.last()));
            longest += digits.max().unwrap_or(0) + bracket.suffix.len();
            brackets.push(bracket);
        }
        if names > most {
            return Err(Fault::TooMany);
        }
        if prefix.contains(']') || longest > LONGEST_NAME {
            return Err(Fault::Syntax);
        }
        Ok(Self { start, prefix: prefix.into(), brackets: brackets.into() })
    }

    /// The last bracket counts fastest.
    fn name(&self, position: usize) -> String {
        let (mut name, mut step) = (self.prefix.to_string(), count(&self.brackets));
        for bracket in &self.brackets {
            step /= bracket.len;
            let at = position / step % bracket.len;
            if let Some((start, range)) = bracket.starts().find(|(start, it)| at < start + it.len) {
                name += &range.padded(range.first + (at - start) as u64);
            }
            name += &bracket.suffix;
        }
        name
    }
}

impl fmt::Display for Pattern {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.prefix)?;
        self.brackets.iter().try_for_each(|bracket| {
            let ranges = bracket.ranges.iter().map(|range| match range.len {
                1 => range.padded(range.first),
                _ => format!("{}-{}", range.padded(range.first), range.padded(range.last())),
            });
            write!(f, "[{}]{}", Vec::from_iter(ranges).join(","), bracket.suffix)
        })
    }
}

fn count(brackets: &[Bracket]) -> usize {
    brackets.iter().map(|bracket| bracket.len).product()
}

/// Which of the texts that `brackets` stand for is `text`.
fn position_in(brackets: &[Bracket], text: &str) -> Option<usize> {
    let Some((bracket, later)) = brackets.split_first() else {
        return text.is_empty().then_some(0);
    };
    let digits = text.bytes().take(MOST_DIGITS).take_while(u8::is_ascii_digit).count();
    // The digits can belong to the suffix or to the next bracket too.
    (1..=digits).rev().find_map(|end| {
        let rest = text[end..].strip_prefix(&*bracket.suffix)?;
        Some(bracket.position(&text[..end])? * count(later) + position_in(later, rest)?)
    })
}

impl Bracket {
    /// `text` begins after the opening bracket.
    fn parse(text: &str, most: usize) -> Result<Self, Fault> {
        let number = |text: &str| {
            let is_plain = text.len() <= MOST_DIGITS && text.bytes().all(|it| it.is_ascii_digit());
            text.parse::<u64>().ok().filter(|_| is_plain).ok_or(Fault::Syntax)
        };
        let parts = text.split_once(']').filter(|(_, suffix)| !suffix.contains(']'));
        let (listed, suffix) = parts.ok_or(Fault::Syntax)?;
        let (mut ranges, mut len) = (Vec::new(), 0);
        for range in listed.split(',').map(str::trim) {
            let (from, to) = range.split_once('-').unwrap_or((range, range));
            let first = number(from)?;
            let further = number(to)?.checked_sub(first).ok_or(Fault::Syntax)?;
            if further >= (most - len) as u64 {
                return Err(Fault::TooMany);
            }
            len += further as usize + 1;
            ranges.push(Range { first, len: further as usize + 1, width: from.len() });
        }
        Ok(Self { ranges: ranges.into(), len, suffix: suffix.into() })
    }

    /// Each range, with how many numbers the ranges before it have.
    fn starts(&self) -> impl Iterator<Item = (usize, &Range)> {
        self.ranges.iter().scan(0, |end, range| {
            *end += range.len;
            Some((*end - range.len, range))
        })
    }

    fn position(&self, digits: &str) -> Option<usize> {
        let number = digits.parse().ok()?;
        let (start, range) = self.starts().find(|(_, range)| {
            (range.first..=range.last()).contains(&number)
                && range.digits_of(number) == digits.len()
        })?;
        Some(start + (number - range.first) as usize)
    }
}

impl Range {
    fn last(self) -> u64 {
        self.first + self.len as u64 - 1
    }

    fn padded(self, number: u64) -> String {
        format!("{number:0width$}", width = self.width)
    }

    fn digits_of(self, number: u64) -> usize {
        self.width.max(number.checked_ilog10().unwrap_or(0) as usize + 1)
    }
}
