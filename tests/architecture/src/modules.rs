//! No modules of a crate import each other in a cycle. A module and its own children may.

use std::collections::{BTreeMap, BTreeSet};

use regex::bytes::Regex;

use crate::{code_of, find, product_crates};

/// A module or an item, from the crate's root.
type ItemPath = Vec<String>;

/// What each module of a crate names of the crate.
struct Imports(BTreeMap<ItemPath, Vec<ItemPath>>);

/// `a::{b, c::d}` gives `a::b` and `a::c::d`.
fn flatten(tree: &str) -> Vec<String> {
    let (mut paths, mut prefixes, mut path) = (Vec::new(), vec![String::new()], String::new());
    for character in tree.chars().chain([',']) {
        match character {
            '{' => {
                prefixes.push(prefixes.last().unwrap().clone() + std::mem::take(&mut path).trim())
            }
            ',' | '}' => {
                let name = std::mem::take(&mut path);
                let name = name.split_whitespace().next();
                paths.extend(name.map(|name| prefixes.last().unwrap().clone() + name));
                prefixes.truncate(prefixes.len() - usize::from(character == '}'));
            }
            other => path.push(other),
        }
    }
    paths
}

impl Imports {
    /// `files` has each module's code, by its path from the crate's root.
    fn of(files: &BTreeMap<ItemPath, String>) -> Self {
        let named =
            Regex::new(r"(?m-u)^ *(?:pub\S* )?use ([^;]*);|\b((?:crate|super)(?:::\w+)+)").unwrap();
        let in_crate = |module: &ItemPath, text: String| {
            let first = text.split("::").next().unwrap();
            let is_child = files.contains_key(&[&module[..], &[first.into()]].concat());
            let mut path = module.clone();
            for part in text.split("::") {
                match part {
                    "crate" => path.clear(),
                    "super" => drop(path.pop()),
                    "self" => {}
                    name => path.push(name.into()),
                }
            }
            (is_child || ["crate", "super", "self"].contains(&first)).then_some(path)
        };
        let of_module = |(module, code): (&ItemPath, &String)| {
            let trees =
                named.captures_iter(code.as_bytes()).map(|it| it.get(1).or(it.get(2)).unwrap());
            let paths = trees.flat_map(|tree| flatten(&code[tree.range()]));
            (module.clone(), paths.filter_map(|path| in_crate(module, path)).collect())
        };
        Self(files.iter().map(of_module).collect())
    }

    /// The module that defines `item`, through any re-exports.
    fn home_of<'a>(&'a self, item: &'a ItemPath) -> &'a [String] {
        let depth = (0..=item.len()).rfind(|&depth| self.0.contains_key(&item[..depth])).unwrap();
        let mut exported = self.0[&item[..depth]].iter();
        match exported.find(|other| {
            other.last() == item.get(depth) && **other != item[..(depth + 1).min(item.len())]
        }) {
            Some(other) => self.home_of(other),
            None => &item[..depth],
        }
    }

    /// The modules that lead back to themselves through their siblings.
    fn cycles(&self) -> Vec<String> {
        let mut edges = BTreeSet::new();
        for (module, items) in &self.0 {
            for home in items.iter().map(|item| self.home_of(item)) {
                let parting = module.iter().zip(home).position(|(one, other)| one != other);
                edges.extend(parting.map(|at| (module[..=at].join("::"), home[..=at].join("::"))));
            }
        }
        // What is left once all dead ends are gone lies on a cycle, or between two.
        loop {
            let before = edges.clone();
            edges.retain(|(from, to)| {
                before.iter().any(|it| it.0 == *to) && before.iter().any(|it| it.1 == *from)
            });
            if edges == before {
                return edges.iter().map(|(from, to)| format!("{from} uses {to}")).collect();
            }
        }
    }
}

fn module_of(file: &str) -> ItemPath {
    let parts = file.trim_end_matches(".rs").split('/');
    parts.filter(|part| !["lib", "main", "mod"].contains(part)).map(String::from).collect()
}

#[test]
fn no_crate_has_an_import_cycle() {
    let mut found = BTreeMap::new();
    for folder in product_crates() {
        let source = format!("{folder}/src/");
        let files = find(&format!("{source}**/*.rs")).into_iter();
        let files = files.map(|file| (module_of(&file[source.len()..]), code_of(&file)));
        found.insert(folder, Imports::of(&files.collect()).cycles());
    }
    found.retain(|_, cycles| !cycles.is_empty());
    assert!(found.is_empty(), "{found:#?}");
}

#[test]
fn a_cycle_through_a_re_export_is_found() {
    let cycles = |in_leaf: &str| {
        let files = [
            ("lib.rs", "pub use one::Thing;"),
            ("one.rs", "use crate::{two::{self, leaf::run}};"),
            ("two/mod.rs", "use leaf::run;"),
            ("two/leaf.rs", in_leaf),
        ];
        Imports::of(&files.map(|(file, code)| (module_of(file), code.to_owned())).into()).cycles()
    };
    assert_eq!(cycles("fn run(_: crate::Thing) {}"), ["one uses two", "two uses one"]);
    assert_eq!(cycles("use super::Other;"), [""; 0]);
}
