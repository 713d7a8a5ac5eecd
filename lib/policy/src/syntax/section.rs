//! One TOML table, read key by key. A key that no parser has asked for is reported as unknown.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;

use sguard_types::text::{printable, quoted};
use toml::de::{DeTable, DeValue};

use super::problem::{PolicyError, Position, Problems};
use super::source::{MOST_TABLES, Source, tables_in};
use super::value::{self, nearest};

/// Parses the files, at least one, and passes the top-level table of each to `read`.
pub fn read_files<T>(
    sources: &[&Source],
    read: impl FnOnce(Vec<Section>) -> T,
) -> Result<T, PolicyError> {
    check_tables(sources)?;
    let problems = Problems::new(sources);
    let (mut documents, mut is_sound) = (Vec::new(), true);
    for (file, source) in sources.iter().enumerate() {
        let (document, errors) = DeTable::parse_recoverable(&source.text);
        // After a duplicate key the rest is still read correctly. After other errors it may not be.
        for error in errors.iter().take_while(|_| !problems.is_full()) {
            problems.add_syntax_error(file, error);
            if !error.message().starts_with("duplicate") {
                is_sound = false;
                break;
            }
        }
        documents.push(document);
    }
    if !is_sound {
        problems.check()?;
    }
    let tops = documents.iter().enumerate();
    let top = |file, table| Section::new(String::new(), (file, 0), &[table], &problems);
    let value = read(tops.map(|(file, document)| top(file, document.get_ref())).collect());
    problems.check().map(|()| value)
}

fn check_tables(sources: &[&Source]) -> Result<(), PolicyError> {
    let mut tables = 0;
    for source in sources {
        tables += tables_in(&source.text);
        if tables > MOST_TABLES {
            let problem = format!(
                "goes past the limit of {MOST_TABLES} tables and lists; join classes or stores"
            );
            return Err(PolicyError::of_whole_file(&source.file, problem));
        }
    }
    Ok(())
}

/// What `read` makes of a table that has no keys.
pub fn defaults<T>(read: fn(&mut Section) -> T) -> T {
    read(&mut Section::new(String::new(), (0, 0), &[], &Problems::new(&[])))
}

/// Every table `[key.NAME]` of all files, by name in lower case. Call `finish` on each.
pub fn named_tables<'a>(
    files: &mut [Section<'a>],
    key: &'static str,
) -> BTreeMap<String, Section<'a>> {
    let mut tables = BTreeMap::<String, Section>::new();
    for (name, table) in files.iter_mut().flat_map(|file| file.named_tables(key)) {
        match tables.get(&name) {
            Some(_) if table.has_too_many_problems() => {}
            Some(first) => {
                let place = first.problems.place((first.file, first.offset));
                table.reject_table(format!("[{}] is also at {place}; keep one", table.path));
            }
            None => drop(tables.insert(name, table)),
        }
    }
    tables
}

struct Entry<'a> {
    offset: usize,
    value: &'a DeValue<'a>,
    /// Tables under the same key in other letter case, as in `[class.a]` and `[Class.b]`.
    continued: Vec<&'a DeTable<'a>>,
}

pub struct Section<'a> {
    /// Such as `class.phi`; empty for the top of the file.
    path: String,
    file: usize,
    offset: usize,
    /// By key in lower case.
    entries: BTreeMap<String, Entry<'a>>,
    /// The keys that a parser has asked for.
    known: Vec<&'static str>,
    missing: Vec<&'static str>,
    problems: &'a Problems<'a>,
}

impl<'a> Section<'a> {
    fn new(path: String, at: Position, parts: &[&'a DeTable], problems: &'a Problems) -> Self {
        let (file, offset) = at;
        let mut entries = BTreeMap::<String, Entry>::new();
        for (key, value) in parts.iter().copied().flatten() {
            let (name, offset) = (key.get_ref().to_lowercase(), key.span().start);
            let value = value.get_ref();
            match (entries.get_mut(&name), value.as_table()) {
                (None, _) => drop(entries.insert(name, Entry { offset, value, continued: vec![] })),
                (Some(first), Some(table)) if path.is_empty() && first.value.is_table() => {
                    first.continued.push(table);
                }
                (Some(first), _) => {
                    let twice = "is given twice (letter case does not matter); remove one";
                    let later = offset.max(first.offset);
                    problems.add((file, later), format!("{} {twice}", quoted(&name)));
                }
            }
        }
        Self { path, file, offset, entries, known: Vec::new(), missing: Vec::new(), problems }
    }

    /// The value of `key`; `None` if it is absent, or wrong and reported.
    pub fn get<T>(
        &mut self,
        key: &'static str,
        convert: impl FnOnce(&DeValue) -> Result<T, String>,
    ) -> Option<T> {
        self.known.push(key);
        let converted = convert(self.entries.get(key)?.value);
        converted.map_err(|message| self.reject(key, &message)).ok()
    }

    pub fn number(&mut self, key: &'static str, range: RangeInclusive<u32>) -> Option<u32> {
        self.get(key, |it| value::integer(it, range))
    }

    pub fn require<T>(
        &mut self,
        key: &'static str,
        convert: impl FnOnce(&DeValue) -> Result<T, String>,
    ) -> Option<T> {
        self.expect(key);
        self.get(key, convert)
    }

    pub fn has(&self, key: &str) -> bool {
        self.entries.contains_key(key)
    }

    /// Has [`Self::finish`] report `key` if it is absent.
    pub fn expect(&mut self, key: &'static str) {
        if !self.has(key) {
            self.missing.push(key);
        }
    }

    pub fn table<T>(&mut self, key: &'static str, read: fn(&mut Section) -> T) -> Option<T> {
        self.known.push(key);
        let mut table = self.child(key)?;
        let value = read(&mut table);
        table.finish();
        Some(value)
    }

    /// Reads the table `[key]`, which counts as empty if it is left out.
    pub fn settings<T>(&mut self, key: &'static str, read: fn(&mut Section) -> T) -> T {
        self.table(key, read).unwrap_or_else(|| defaults(read))
    }

    fn named_tables(&mut self, key: &'static str) -> Vec<(String, Self)> {
        self.known.push(key);
        let Some(parent) = self.child(key) else { return Vec::new() };
        if parent.entries.is_empty() {
            self.reject(key, &format!("is empty; write [{key}.NAME]"));
        }
        let names = parent.entries.keys();
        names.filter_map(|name| Some((name.clone(), parent.child(name)?))).collect()
    }

    fn child(&self, key: &str) -> Option<Self> {
        let (entry, path) = (self.entries.get(key)?, self.path_of(key));
        let Some(table) = entry.value.as_table() else {
            let found = entry.value.type_str();
            self.reject(key, &format!("expected a table, headed [{path}], and found {found}"));
            return None;
        };
        let parts = [&[table], &*entry.continued].concat();
        Some(Self::new(path, (self.file, entry.offset), &parts, self.problems))
    }

    fn path_of(&self, key: &str) -> String {
        let dot = if self.path.is_empty() { "" } else { "." };
        format!("{}{dot}{}", self.path, printable(key, 64))
    }

    /// Reports a problem on the line of `key`, or on the table's own if the key is absent.
    pub fn reject(&self, key: &str, message: &str) {
        let offset = self.entries.get(key).map_or(self.offset, |entry| entry.offset);
        self.problems.add((self.file, offset), format!("{}: {message}", self.path_of(key)));
    }

    pub fn reject_table(&self, message: String) {
        self.problems.add((self.file, self.offset), message);
    }

    /// Whether so many problems have been found that further ones are dropped.
    pub fn has_too_many_problems(&self) -> bool {
        self.problems.is_full()
    }

    /// Reports unknown keys, and missing keys unless an unknown key looks like a typo of them.
    pub fn finish(mut self) {
        let place = match (self.path.as_str(), self.file) {
            ("", 0) => "at the top of the file",
            ("", _) => "in an included file, which holds only classes, stores and partitions",
            (path, _) => &format!("in [{path}]"),
        };
        for (key, entry) in &self.entries {
            if self.known.contains(&key.as_str()) || self.has_too_many_problems() {
                continue;
            }
            let meant = nearest(key, self.known.iter().copied()).unwrap_or_default();
            self.missing.retain(|&missing| missing != meant);
            let key = quoted(key);
            let message =
                format!("unknown key {key} {place}; the nearest known key is \"{meant}\"");
            self.problems.add((self.file, entry.offset), message);
        }
        for key in &self.missing {
            let remedy = match *key {
                "version" => "`version = 1`",
                "class" => "a table such as [class.public]",
                "case" => "a table such as [case.first]",
                "registries" => "it, or `folders`",
                _ => "it",
            };
            self.reject_table(format!("\"{key}\" is missing {place}; add {remedy}"));
        }
    }
}
