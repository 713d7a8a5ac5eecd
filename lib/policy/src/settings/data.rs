//! `[grants]`, `[data]` and `[pattern.NAME]`.

use std::collections::BTreeMap;
use std::path::PathBuf;

use serde::Serialize;
use sguard_types::ClassName;

use crate::syntax::value::{directory, full_path, list, text};
use crate::syntax::{Section, named_tables};

const MOST_PATTERNS: usize = 32;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub struct GrantSettings {
    pub max_days: u32,
    pub max_override_hours: u32,
}

pub fn grants(table: &mut Section) -> GrantSettings {
    GrantSettings {
        max_days: table.number("max_days", 1..=366).unwrap_or(90),
        max_override_hours: table.number("max_override_hours", 1..=168).unwrap_or(12),
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct DataSettings {
    /// Holds manifests, exports, and the lists of files that are due for deletion.
    pub path: PathBuf,
    /// Directories besides the stores that a steward may scan as root.
    pub scan_roots: Vec<PathBuf>,
}

pub fn data(table: &mut Section) -> DataSettings {
    DataSettings {
        path: table.get("path", directory).unwrap_or("/var/lib/sguard/data".into()),
        scan_roots: table.get("scan_roots", |value| list(value, full_path)).unwrap_or_default(),
    }
}

/// Regular expressions for the site's own identifiers, by name. The scanner looks for them.
pub type Patterns = BTreeMap<String, String>;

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
        format!("is not a regular expression: {cause}")
    })?;
    match parsed.properties().minimum_len() {
        Some(1..) => Ok(typed.to_owned()),
        _ => Err("it matches empty text, or nothing; have it ask for some characters".into()),
    }
}
