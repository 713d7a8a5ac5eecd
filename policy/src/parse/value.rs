//! Single TOML values. An error says what was found and what to write.

use std::ops::RangeInclusive;
use std::path::{Component, Path, PathBuf};

use toml::de::DeValue;

use crate::text::{listed, quoted};

fn expected(what: &str, value: &DeValue) -> String {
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

pub fn choice<T: Copy>(
    value: &DeValue,
    choices: &[T],
    name: fn(T) -> &'static str,
) -> Result<T, String> {
    let names = || listed(choices.iter().map(|&choice| quoted(name(choice))));
    let typed = value.as_str().ok_or_else(|| expected(&format!("one of {}", names()), value))?;
    (choices.iter().copied())
        .find(|&choice| name(choice).eq_ignore_ascii_case(typed.trim()))
        .ok_or_else(|| format!("{} is not one of {}", quoted(typed), names()))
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

/// An absolute directory below the root, without doubled or trailing slashes.
pub fn directory(value: &DeValue) -> Result<PathBuf, String> {
    let typed = text(value)?;
    let path = Path::new(&typed);
    let climbs = path.components().any(|part| part == Component::ParentDir);
    if !path.is_absolute() || climbs || path.parent().is_none() {
        return Err(format!("{} must be a full path below \"/\", without \"..\"", quoted(&typed)));
    }
    Ok(path.components().collect())
}
