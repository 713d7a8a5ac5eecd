//! The files of a policy, and places in them.

use std::fmt;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};
use toml::de::{DeTable, DeValue};
use toml_parser::lexer::TokenKind;

use super::value;

/// For all files together. A table can take two bytes of text and a kilobyte of memory, so the
/// limit on the text's size is not enough.
pub(super) const MOST_TABLES: usize = 200_000;

/// Counts each bracket and each dot in a key, which can each begin a table or a list.
pub(super) fn tables_in(text: &str) -> usize {
    use TokenKind::{Dot, LeftCurlyBracket, LeftSquareBracket};
    let tokens = toml_parser::Source::new(text).lex();
    tokens.filter(|it| matches!(it.kind(), Dot | LeftCurlyBracket | LeftSquareBracket)).count()
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Source {
    pub file: PathBuf,
    pub text: String,
}

/// A policy that has been read but not yet parsed.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct PolicyText {
    #[serde(flatten)]
    pub main: Source,
    /// The files in [`Self::included_folder`], in the order of their names; `None` if not read.
    pub included: Option<Vec<Source>>,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct Place {
    pub file: PathBuf,
    pub line: usize,
}

impl fmt::Display for Place {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.file.display(), self.line)
    }
}

impl Source {
    pub(super) fn place(&self, offset: usize) -> Place {
        let line = 1 + self.text.bytes().take(offset).filter(|&byte| byte == b'\n').count();
        Place { file: self.file.clone(), line }
    }
}

impl PolicyText {
    pub fn new(file: impl Into<PathBuf>, text: impl Into<String>) -> Self {
        Self { main: Source { file: file.into(), text: text.into() }, included: None }
    }

    pub fn sources(&self) -> impl Iterator<Item = &Source> {
        [&self.main].into_iter().chain(self.included.iter().flatten())
    }

    /// SHA-256 of all files in their order, in hex.
    pub fn digest(&self) -> String {
        let mut digest = ring::digest::Context::new(&ring::digest::SHA256);
        self.sources().for_each(|source| digest.update(source.text.as_bytes()));
        hex::encode(digest.finish())
    }

    /// The folder that `include` names. Only the top of the file is parsed, as daemons ask often.
    pub fn included_folder(&self) -> Option<PathBuf> {
        let lines = self.main.text.split_inclusive('\n');
        let top: String = lines.take_while(|line| !line.trim_start().starts_with('[')).collect();
        let table = (tables_in(&top) <= MOST_TABLES).then(|| DeTable::parse(&top))?.ok()?;
        let (_, folder) = entries(table.get_ref(), "include").next()?;
        Some(self.main.file.with_file_name("").join(value::text(folder).ok()?))
    }

    /// Where each rule, such as `class.phi.groups`, is written. A key that is left at its default
    /// gets the line of its table.
    pub fn locate<'r>(&self, rules: impl IntoIterator<Item = &'r str>) -> Vec<Option<Place>> {
        let parsed = self.sources().filter_map(|it| Some((it, DeTable::parse(&it.text).ok()?)));
        let documents = Vec::from_iter(parsed);
        let locate = |rule: &str| {
            let mut keys: Vec<&str> = rule.splitn(2, '.').collect();
            // A name between the first dot and the last may hold dots itself.
            if let Some((name, key)) = keys.get(1).and_then(|rest| rest.rsplit_once('.')) {
                keys.splice(1.., [name, key]);
            }
            let found = documents.iter().filter_map(|(source, document)| {
                deepest(document.get_ref(), &keys).map(|(depth, offset)| (depth, offset, source))
            });
            let (depth, offset, source) = found.rev().max_by_key(|&(depth, ..)| depth)?;
            (depth >= keys.len().min(2)).then(|| source.place(offset))
        };
        rules.into_iter().map(locate).collect()
    }
}

fn entries<'t>(table: &'t DeTable, key: &str) -> impl Iterator<Item = (usize, &'t DeValue<'t>)> {
    let matching = table.iter().filter(move |(name, _)| name.get_ref().eq_ignore_ascii_case(key));
    matching.map(|(name, value)| (name.span().start, value.get_ref()))
}

/// How many of `keys` lead down from `table`, and the offset of the deepest such key.
fn deepest(table: &DeTable, keys: &[&str]) -> Option<(usize, usize)> {
    let (first, rest) = keys.split_first()?;
    let descend = |(offset, value): (usize, &DeValue)| {
        let below = value.as_table().and_then(|table| deepest(table, rest));
        below.map_or((1, offset), |(depth, offset)| (depth + 1, offset))
    };
    entries(table, first).map(descend).max_by_key(|&(depth, _)| depth)
}
