//! Holds the code to what `docs/architecture.md` says of it.

#![cfg(test)]

mod crates;
mod modules;
mod sources;
mod test_names;

use std::fs;
use std::path::{Path, PathBuf};

const ROOT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../..");

fn read(file: impl AsRef<Path>) -> String {
    fs::read_to_string(Path::new(ROOT).join(file)).unwrap()
}

/// The paths that match `pattern`, relative to the repository.
fn find(pattern: &str) -> Vec<String> {
    let root = Path::new(ROOT).canonicalize().unwrap();
    let pattern = format!("{}/{pattern}", glob::Pattern::escape(root.to_str().unwrap()));
    let relative = |path: PathBuf| path.strip_prefix(&root).unwrap().display().to_string();
    glob::glob(&pattern).unwrap().map(|path| relative(path.unwrap())).collect()
}

/// The folder of each of the product's programs and libraries.
fn product_crates() -> Vec<String> {
    let manifests = [find("*/Cargo.toml"), find("lib/*/Cargo.toml")].concat();
    assert!(manifests.len() > 20, "{manifests:?}");
    manifests.iter().map(|file| file.replace("/Cargo.toml", "")).collect()
}

/// A source file without its comments and its tests.
fn code_of(file: &str) -> String {
    let text = read(file);
    let lines = text.lines().take_while(|line| *line != "#[cfg(test)]");
    Vec::from_iter(lines.filter(|line| !line.trim_start().starts_with("//"))).join("\n")
}

/// The cells of each row of the tables under a heading of `docs/architecture.md`.
fn table(heading: &str) -> Vec<Vec<String>> {
    let page = read("docs/architecture.md");
    let section = page.split("\n## ").find(|it| it.starts_with(heading)).expect(heading);
    let rows = section.lines().filter_map(|line| line.strip_prefix("| ")).skip(1);
    rows.map(|row| row.split('|').map(|cell| cell.trim().to_owned()).collect()).collect()
}

/// The words in backquotes.
fn quoted(cell: &str) -> Vec<&str> {
    cell.split('`').skip(1).step_by(2).collect()
}
