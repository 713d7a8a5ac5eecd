//! The tables for grants, data and patterns, and a store's keys for its stewardship.

use sguard_types::ClassName;

use super::classes::some_names;
use super::section::{Section, named_tables};
use super::value::{directory, full_path, integer, list, text};
use crate::{DataSettings, GrantSettings, Patterns, Stewardship};

const MOST_PATTERNS: usize = 32;

pub fn grants(table: &mut Section) -> GrantSettings {
    let days = table.get("max_days", |value| integer(value, 1..=366));
    let hours = table.get("max_override_hours", |value| integer(value, 1..=168));
    let default = GrantSettings::default();
    GrantSettings {
        max_days: days.unwrap_or(default.max_days),
        max_override_hours: hours.unwrap_or(default.max_override_hours),
    }
}

pub fn data(table: &mut Section) -> DataSettings {
    DataSettings {
        path: table.get("path", directory).unwrap_or(DataSettings::default().path),
        scan_roots: table.get("scan_roots", |value| list(value, full_path)).unwrap_or_default(),
    }
}

pub fn stewardship(table: &mut Section) -> Stewardship {
    Stewardship {
        stewards: table.get("stewards", |value| {
            some_names(value, "name a group, or leave the key out for every steward")
        }),
        retention_days: table.get("retention_days", |value| integer(value, 1..=36_500)),
        legal_hold: table.get("legal_hold", |value| match value.as_bool() {
            Some(_) => Err("name the matter in quotes, or leave the key out for no hold".into()),
            None => text(value),
        }),
    }
}

pub fn patterns(files: &mut [Section]) -> Patterns {
    let mut patterns = Patterns::new();
    for (at, (name, mut table)) in named_tables(files, "pattern").into_iter().enumerate() {
        if at == MOST_PATTERNS {
            table.reject_table(format!("there may be {MOST_PATTERNS} patterns; join some with |"));
        }
        if ClassName::new(&name).is_err() {
            table.reject_table("name it with up to 64 letters, digits, \"-\" and \"_\"".into());
        }
        patterns.extend(table.require("regex", regex).map(|it| (name, it)));
        table.finish();
    }
    patterns
}

fn regex(value: &toml::de::DeValue) -> Result<String, String> {
    // In double quotes, TOML reads \b as a backspace.
    text(value).map_err(|cause| cause + "; write it in single quotes")?;
    let typed = value.as_str().unwrap_or_default();
    let mut parser = regex_syntax::ParserBuilder::new().unicode(false).utf8(false).build();
    let parsed = parser.parse(typed).map_err(|error| {
        let error = error.to_string();
        let cause = error.lines().last().unwrap_or_default().trim_start_matches("error: ");
        format!("is no regular expression: {cause}")
    })?;
    match parsed.properties().minimum_len() {
        Some(1..) => Ok(typed.to_owned()),
        _ => Err("it matches empty text, or nothing; have it ask for some characters".into()),
    }
}
