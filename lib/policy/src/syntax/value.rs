//! Single TOML values. An error says what was found and what to write.

use sguard_types::host_list::HostList;
use std::collections::BTreeMap;
use std::ops::RangeInclusive;
use std::path::{Component, Path, PathBuf};

use jiff::Timestamp;
use jiff::civil::Date;
use jiff::tz::Offset;
use sguard_types::text::{listed, quoted};
use sguard_types::{ClassName, SiteCommand, Size, TimeLimit};
use strum::VariantArray;
use toml::de::DeValue;

/// Of the policy file, and of a file of test cases.
pub const VERSION: u32 = 1;

pub fn expected(what: &str, value: &DeValue) -> String {
    format!("expected {what}, and found {}", value.type_str())
}

pub fn flag(value: &DeValue) -> Result<bool, String> {
    value.as_bool().ok_or_else(|| expected("true or false, without quotes", value))
}

pub fn text(value: &DeValue) -> Result<String, String> {
    let text = value.as_str().ok_or_else(|| expected("text in quotes", value))?.trim();
    if text.is_empty() || text.len() > 4096 || text.contains(char::is_control) {
        return Err(format!("{} must be one line of 1 to 4096 bytes", quoted(text)));
    }
    Ok(text.to_owned())
}

/// Text for people, which a template may leave blank.
pub fn remark(value: &DeValue) -> Result<Option<String>, String> {
    match value.as_str().map(str::trim) {
        Some("") => Ok(None),
        _ => text(value).map(Some),
    }
}

pub fn integer(value: &DeValue, range: RangeInclusive<u32>) -> Result<u32, String> {
    let typed =
        value.as_integer().ok_or_else(|| expected("a whole number, without quotes", value))?;
    (u32::from_str_radix(typed.as_str(), typed.radix()).ok())
        .filter(|number| range.contains(number))
        .ok_or_else(|| format!("must be from {} to {}", range.start(), range.end()))
}

pub fn choice<T: VariantArray + Copy + Into<&'static str>>(value: &DeValue) -> Result<T, String> {
    one_of(value, T::VARIANTS)
}

pub fn one_of<T: Copy + Into<&'static str>>(value: &DeValue, choices: &[T]) -> Result<T, String> {
    let wrong = || expected(&format!("one of {}", names_of(choices)), value);
    named(value.as_str().ok_or_else(wrong)?, choices)
}

pub fn named<T: Copy + Into<&'static str>>(typed: &str, choices: &[T]) -> Result<T, String> {
    let found = choices.iter().copied().find(|&it| it.into().eq_ignore_ascii_case(typed.trim()));
    found.ok_or_else(|| format!("{} is not one of {}", quoted(typed), names_of(choices)))
}

fn names_of<T: Copy + Into<&'static str>>(choices: &[T]) -> String {
    listed(choices.iter().map(|&choice| quoted(choice.into())))
}

pub fn version(value: &DeValue) -> Result<(), String> {
    match integer(value, 0..=u32::MAX)? {
        VERSION => Ok(()),
        other => Err(format!("this sguard reads version {VERSION}, not {other}")),
    }
}

pub fn size(value: &DeValue) -> Result<Size, String> {
    value.as_str().ok_or_else(|| expected("a size with its unit, like \"500G\"", value))?.parse()
}

pub fn list<T>(
    value: &DeValue,
    convert: impl Fn(String) -> Result<T, String>,
) -> Result<Vec<T>, String> {
    let items = value.as_array().ok_or_else(|| expected("a list like [\"a\", \"b\"]", value))?;
    items.iter().map(|item| convert(text(item.get_ref())?)).collect()
}

/// Names of partitions, groups or accounts.
pub fn names(value: &DeValue) -> Result<Vec<String>, String> {
    list(value, |name| match name.contains(',') {
        true => Err(format!("{} holds a comma; give each name its own quotes", quoted(&name))),
        false => Ok(name),
    })
}

/// At least one name. `remedy` ends the message about an empty list.
pub fn some_names(value: &DeValue, remedy: &str) -> Result<Vec<String>, String> {
    let names = names(value)?;
    if names.is_empty() { Err(format!("the list is empty; {remedy}")) } else { Ok(names) }
}

pub fn lower(names: Vec<String>) -> Vec<String> {
    names.iter().map(|name| name.to_lowercase()).collect()
}

/// An absolute directory below the root, without doubled or trailing slashes.
pub fn directory(value: &DeValue) -> Result<PathBuf, String> {
    full_path(text(value)?)
}

pub fn full_path(typed: String) -> Result<PathBuf, String> {
    let path = Path::new(&typed);
    let climbs = path.components().any(|part| part == Component::ParentDir);
    if !path.is_absolute() || climbs || path.parent().is_none() {
        return Err(format!("{} must be a full path below \"/\", without \"..\"", quoted(&typed)));
    }
    Ok(path.components().collect())
}

/// A name in which letter case does not matter.
pub fn word(value: &DeValue) -> Result<String, String> {
    text(value).map(|text| text.to_lowercase())
}

pub fn time_limit(value: &DeValue) -> Result<TimeLimit, String> {
    match value {
        DeValue::Integer(_) => integer(value, 1..=u32::MAX)?.to_string().parse(),
        _ => text(value)?.parse(),
    }
}

/// One host list, or a list of them.
pub fn nodes(value: &DeValue) -> Result<HostList, String> {
    let lists = if value.is_array() { list(value, Ok)? } else { vec![text(value)?] };
    Some(lists.join(",").parse::<HostList>()?)
        .filter(|nodes| !nodes.is_empty())
        .ok_or_else(|| "the list is empty; name a node, or leave the key out".into())
}

/// A time with its offset, or a date, which stands for its first instant in UTC.
pub fn moment(value: &DeValue) -> Result<Timestamp, String> {
    let typed = match value {
        DeValue::Datetime(moment) => moment.to_string(),
        _ => text(value)?,
    };
    let of_date = || {
        let date = Date::strptime("%Y-%m-%d", &typed).ok().filter(|date| date.year() >= 1970)?;
        Offset::UTC.to_timestamp(date.into()).ok()
    };
    let forms = "a date like 2027-06-30, nor a time like 2027-06-30T17:00:00-05:00";
    typed.parse().ok().or_else(of_date).ok_or_else(|| format!("{} is not {forms}", quoted(&typed)))
}

pub fn command(value: &DeValue) -> Result<SiteCommand, String> {
    if !value.is_array() {
        let example = "[\"/bin/a\", \"-b\"]";
        return Err(format!("write a list of the program and its arguments, like {example}"));
    }
    let words = list(value, Ok)?;
    full_path(words.first().ok_or("the list is empty; name a program")?.clone())?;
    Ok(SiteCommand(words))
}

/// The candidate that takes the fewest edits to reach from `typed`.
pub fn nearest<'a>(typed: &str, candidates: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let typed: String = typed.chars().take(64).collect();
    (candidates.into_iter()).min_by_key(|candidate| strsim::osa_distance(&typed, candidate))
}

/// The name of one of `classes`.
pub fn class<T>(typed: &str, classes: &BTreeMap<ClassName, T>) -> Result<ClassName, String> {
    if let Some((name, _)) = classes.get_key_value(typed) {
        return Ok(name.clone());
    }
    let remedy = match nearest(typed, classes.keys().map(ClassName::as_str)) {
        Some(meant) => format!("the nearest is \"{meant}\""),
        None => "add a table for it".into(),
    };
    Err(format!("there is no class {}; {remedy}", quoted(typed)))
}
