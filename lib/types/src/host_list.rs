//! Slurm's notation for many nodes, such as `gpu[01-08,12],rack[1-2]n[1-4]`.

use std::collections::BTreeSet;

use crate::text::quoted;

/// More nodes than one slurmctld can have.
const MOST_NAMES: usize = 65_536;
const LONGEST_NAME: usize = 255;

pub fn expand(list: &str) -> Result<Vec<String>, String> {
    expand_up_to(list, MOST_NAMES)
}

/// The work is bounded by `most`, whatever the list says.
pub fn expand_up_to(list: &str, most: usize) -> Result<Vec<String>, String> {
    let mut is_in_brackets = false;
    let patterns = list.split(|character: char| {
        is_in_brackets = character == '[' || (is_in_brackets && character != ']');
        !is_in_brackets && (character == ',' || character.is_whitespace())
    });
    let mut names = Vec::new();
    for pattern in patterns.filter(|pattern| !pattern.is_empty()) {
        let more = expand_one(pattern, most - names.len()).map_err(|fault| match fault {
            Fault::TooMany => format!("names more than {most} nodes"),
            Fault::Syntax => "is not a list of nodes; write it like \"gpu[01-08],big1\"".into(),
        });
        names.extend(more.map_err(|problem| format!("{} {problem}", quoted(list)))?);
    }
    Ok(names)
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

enum Fault {
    Syntax,
    TooMany,
}

fn expand_one(mut pattern: &str, most: usize) -> Result<Vec<String>, Fault> {
    let mut names = vec![String::new()];
    while !pattern.is_empty() {
        let (literal, bracket) = pattern.split_once('[').unwrap_or((pattern, "]"));
        let (ranges, rest) = bracket.split_once(']').ok_or(Fault::Syntax)?;
        let has_ranges = pattern.contains('[');
        let endings = if has_ranges { numbers(ranges, most)? } else { vec![String::new()] };
        if names.len() * endings.len() > most {
            return Err(Fault::TooMany);
        }
        let longest = |texts: &[String]| texts.iter().map(String::len).max().unwrap_or(0);
        let length = longest(&names) + literal.len() + longest(&endings);
        if literal.contains(']') || length > LONGEST_NAME {
            return Err(Fault::Syntax);
        }
        let extend = |name| endings.iter().map(move |ending| format!("{name}{literal}{ending}"));
        (names, pattern) = (names.iter().flat_map(extend).collect(), rest);
    }
    Ok(names)
}

/// Pads each number to the width of its range's first number, to keep leading zeros.
fn numbers(ranges: &str, most: usize) -> Result<Vec<String>, Fault> {
    let number = |text: &str| {
        let is_plain = text.len() <= 18 && text.bytes().all(|byte| byte.is_ascii_digit());
        text.parse::<u64>().ok().filter(|_| is_plain).ok_or(Fault::Syntax)
    };
    let mut numbers = Vec::new();
    for range in ranges.split(',').map(str::trim) {
        let (first, last) = range.split_once('-').unwrap_or((range, range));
        let (from, to, width) = (number(first)?, number(last)?, first.len());
        if to.checked_sub(from).ok_or(Fault::Syntax)? >= (most - numbers.len()) as u64 {
            return Err(Fault::TooMany);
        }
        numbers.extend((from..=to).map(|number| format!("{number:0width$}")));
    }
    Ok(numbers)
}
