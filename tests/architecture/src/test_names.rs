//! The lists that choose end-to-end tests by name. A renamed test would drop out of them unnoticed.

use crate::{find, quoted, read};

/// Each end-to-end test, as `module::name`.
fn end_to_end_tests() -> Vec<String> {
    let mut tests = Vec::new();
    for file in find("tests/e2e/tests/e2e/*.rs") {
        let module = file.rsplit('/').next().unwrap().trim_end_matches(".rs");
        for after in read(&file).split("#[test]").skip(1) {
            let name = after.split_once("fn ").unwrap().1.split_once('(').unwrap().0;
            tests.push(format!("{module}::{name}"));
        }
    }
    tests
}

fn assert_each_names_a_test<'a>(names: impl IntoIterator<Item = &'a str>) {
    let (names, tests) = (Vec::from_iter(names), end_to_end_tests());
    assert!(names.len() > 10, "{names:?}");
    let stale = names.into_iter().filter(|name| !tests.iter().any(|test| test.contains(name)));
    assert_eq!(Vec::from_iter(stale), [""; 0]);
}

/// The words from `start` to the end of its line, which backslashes continue.
fn words_after(file: &str, start: &str) -> String {
    let text = read(file).replace("\\\n", " ");
    text.split_once(start).expect(start).1.lines().next().unwrap().to_owned()
}

#[test]
fn the_security_page_cites_tests_that_exist() {
    let page = read("docs/security.md");
    let section = page.split("\n## ").find(|it| it.starts_with("The protections")).unwrap();
    let last_cells = section.lines().filter_map(|row| row.strip_suffix('|')?.rsplit('|').next());
    assert_each_names_a_test(last_cells.flat_map(quoted));
}

#[test]
fn the_tests_for_a_second_slurm_release_exist() {
    assert_each_names_a_test(words_after("Makefile", "SLURM_FACING :=").split_whitespace());
}

#[test]
fn the_tests_for_the_virtual_machine_exist() {
    assert_each_names_a_test(words_after("tests/vm/run.sh", "|| set --").split_whitespace());
}
