//! Which crate may depend on which.

use std::collections::{BTreeMap, BTreeSet};
use std::process::Command;

use crate::{ROOT, product_crates, quoted, table};

/// The bindings to Slurm's headers, at the top of the repository.
const BINDINGS: &str = "sguard-slurm-sys";

/// The names of the crates that the one in `folder` links, down to `depth`.
fn linked(folder: &str, depth: u32) -> BTreeSet<String> {
    let output = Command::new(env!("CARGO"))
        .args(["tree", "--locked", "--offline", "--edges=normal,no-proc-macro", "--prefix=none"])
        .arg(format!("--depth={depth}"))
        .current_dir(format!("{ROOT}/{folder}"))
        .output()
        .unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    let shown = String::from_utf8(output.stdout).unwrap();
    shown.lines().skip(1).map(|line| line.split(' ').next().unwrap().to_owned()).collect()
}

/// The floor of each library, by its folder under `lib/`.
fn floors() -> BTreeMap<String, u32> {
    let floor = |row: Vec<String>| (quoted(&row[1])[0].to_owned(), row[0].parse().unwrap());
    table("Libraries").into_iter().map(floor).collect()
}

#[test]
fn the_page_lists_each_library() {
    let folders =
        product_crates().into_iter().filter_map(|it| Some(it.strip_prefix("lib/")?.into()));
    assert_eq!(BTreeSet::<String>::from_iter(folders), floors().into_keys().collect());
}

#[test]
fn a_crate_uses_only_libraries_of_lower_floors() {
    let floors = floors();
    for folder in product_crates() {
        let own = folder.strip_prefix("lib/").map_or(u32::MAX, |name| floors[name]);
        for name in linked(&folder, 1).iter().filter(|name| *name != BINDINGS) {
            let Some(library) = name.strip_prefix("sguard") else { continue };
            let floor = floors.get(library.trim_start_matches('-'));
            assert!(floor.is_some_and(|&floor| floor < own), "{folder} may not use {name}");
        }
    }
}

#[test]
fn each_plugin_links_what_the_page_says() {
    let rows = table("What each plugin links");
    assert_eq!(rows.len(), 4);
    for row in rows {
        let all = linked(quoted(&row[0])[0], 99);
        let own = BTreeSet::from_iter(all.iter().filter_map(|name| name.strip_prefix("sguard-")));
        assert_eq!(own, BTreeSet::from_iter(quoted(&row[1])), "{}", row[0]);
        assert_eq!((all.len() - own.len()).to_string(), row[3], "{}: {all:?}", row[0]);
    }
}

#[test]
fn only_the_daemons_link_tokio() {
    let users = product_crates().into_iter().filter(|it| linked(it, 99).contains("tokio"));
    assert_eq!(Vec::from_iter(users), ["controller", "node-health", "lib/daemon"]);
}

#[test]
fn only_slurms_plugins_are_built_for_one_release() {
    let users = product_crates().into_iter().filter(|it| linked(it, 99).contains(BINDINGS));
    let expected = ["job-submit-plugin", "namespace-plugin", "spank-plugin", "lib/slurm-plugin"];
    assert_eq!(Vec::from_iter(users), expected);
}
