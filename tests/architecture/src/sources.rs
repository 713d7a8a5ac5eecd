//! What has one place in the source.

use crate::{code_of, find, product_crates, quoted, table};

/// Each denies `unsafe` as a whole, and allows it for single modules.
const AT_THE_EDGE: [&str; 4] = ["pam-module", "lib/gpu", "lib/slurm-plugin", "lib/sys"];

#[test]
fn only_the_crates_at_the_edge_can_have_unsafe_code() {
    for folder in product_crates() {
        let level = if AT_THE_EDGE.contains(&&*folder) { "deny" } else { "forbid" };
        let roots = ["lib.rs", "main.rs", "bin/*.rs"].map(|it| find(&format!("{folder}/src/{it}")));
        for root in roots.concat() {
            assert!(code_of(&root).contains(&format!("#![{level}(unsafe_code)]")), "{root}");
        }
    }
}

#[test]
fn stored_paths_are_spelt_in_one_file() {
    let files = product_crates().into_iter().flat_map(|it| find(&format!("{it}/src/**/*.rs")));
    let dirs =
        ["/var/lib/sguard", "/var/log/sguard", "/var/spool/sguard", "/run/sguard", "/etc/sguard"];
    let spells_one =
        |file: &String| dirs.iter().any(|dir| code_of(file).contains(&format!("\"{dir}")));
    // The policy has the defaults of the two paths that a site can set.
    let others = files.filter(|file| !file.starts_with("lib/policy/") && spells_one(file));
    assert_eq!(Vec::from_iter(others), ["lib/state/src/paths.rs"]);
}

#[test]
fn the_page_names_at_most_three_real_files_for_each_addition() {
    let rows = table("Where to add");
    assert!(rows.len() >= 5);
    for row in rows {
        let files = Vec::from_iter(quoted(&row[1]).into_iter().filter(|it| it.contains('/')));
        assert!((1..=3).contains(&files.len()), "{row:?}");
        assert!(files.iter().all(|file| !find(file).is_empty()), "{row:?}");
    }
}

#[test]
fn no_crate_but_state_has_a_formats_version_as_a_number() {
    let files = product_crates().into_iter().flat_map(|it| find(&format!("{it}/src/**/*.rs")));
    let before_a_number =
        ["version: ", "version == ", "version != ", " VERSION: u32 = ", "newest: "];
    let has_one = |file: &String| {
        let code = code_of(file);
        let is_number = |rest: &str| rest.starts_with(|it: char| it.is_ascii_digit());
        before_a_number.iter().any(|words| code.split(words).skip(1).any(is_number))
    };
    // The policy lies on a floor below `state`, and reports a wrong version with its line.
    let others = files.filter(|file| !file.starts_with("lib/policy/") && has_one(file));
    assert_eq!(Vec::from_iter(others), ["lib/state/src/format.rs"]);
}
