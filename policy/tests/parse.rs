//! Policy files as people type and save them.

use sguard_policy::{Isolation, Policy, PolicyError, PolicyText, Protections, Scratch, TimeLimit};

const EXAMPLE: &str = include_str!("../../slurm-conf/sguard.toml");

fn parse(text: &str) -> Result<Policy, PolicyError> {
    PolicyText { file: "site.toml".into(), text: text.into() }.parse()
}

fn problems(text: &str) -> Vec<String> {
    parse(text).expect_err("the policy was accepted").lines().collect()
}

/// The one problem that the example has after an edit.
fn problem_after(from: &str, to: &str) -> String {
    assert!(EXAMPLE.contains(from), "{from}");
    let mut found = problems(&EXAMPLE.replacen(from, to, 1));
    assert_eq!(found.len(), 1, "{found:#?}");
    found.remove(0)
}

#[test]
fn the_example_means_what_it_says() {
    let policy = parse(EXAMPLE).unwrap();
    let phi = &policy.classes["phi"];
    assert_eq!(phi.protections, Protections::SENSITIVE);
    assert_eq!(phi.max_time, Some(TimeLimit::Minutes(2880)));
    assert_eq!(phi.groups, Some(vec!["clinical".into()]));
    assert_eq!(policy.classes["public"].protections, Protections::ORDINARY);
    assert_eq!(policy.stores["trial"].class.as_str(), "phi");
}

#[test]
fn each_protection_can_be_set_alone() {
    let text = EXAMPLE
        .replace("sensitive = true", "sensitive = true\nscratch = \"plain\"")
        .replace("[class.public]", "[class.public]\nisolation = \"node\"");
    let policy = parse(&text).unwrap();
    assert_eq!(
        policy.classes["phi"].protections,
        Protections { scratch: Scratch::Plain, ..Protections::SENSITIVE }
    );
    assert_eq!(
        policy.classes["public"].protections,
        Protections { isolation: Isolation::Node, ..Protections::ORDINARY }
    );
}

#[test]
fn the_way_a_file_was_saved_or_typed_does_not_matter() {
    let clean = parse(EXAMPLE).unwrap();
    let variants = [
        EXAMPLE.replace('\n', "\r\n"),
        format!("\u{feff}{EXAMPLE}"),
        EXAMPLE.replace('\n', "\n\n\t"),
        EXAMPLE.replace("[class.public]", "[class.public]\ndescription = \"\""),
        EXAMPLE.replace("[class.phi]", "[Class.PHI]").replace("sensitive =", "Sensitive ="),
        EXAMPLE.replace("\"enforce\"", "\"Enforce\"").replace("\"public\"", "\"PUBLIC\""),
        EXAMPLE.replace("trial42", "Trial42").replace("\"secure\"", "\" secure \""),
        EXAMPLE.replace("/data/phi", "/data//phi/").replace("\"2-00:00:00\"", "2880"),
    ];
    for text in variants {
        let mut policy = parse(&text).unwrap_or_else(|error| panic!("{error}\n{text}"));
        assert_ne!(policy.digest, clean.digest);
        policy.digest.clone_from(&clean.digest);
        assert_eq!(policy, clean, "{text}");
    }
}

#[test]
fn a_typo_gives_file_line_and_the_nearest_key() {
    assert_eq!(
        problem_after("partitions = [\"secure\"]", "partitons = [\"secure\"]"),
        "site.toml:14: unknown key \"partitons\" in [class.phi]; \
         the nearest known key is \"partitions\""
    );
    assert_eq!(
        problem_after("[store.trial]", "[stroe.trial]"),
        "site.toml:20: unknown key \"stroe\" at the top of the file; \
         the nearest known key is \"store\""
    );
}

#[test]
fn all_problems_come_at_once_in_the_order_of_the_file() {
    let text = EXAMPLE.replace("groups =", "grups =").replace("\"enforce\"", "\"on\"");
    let lines: Vec<_> = parse(&text).unwrap_err().problems.iter().map(|p| p.line).collect();
    assert_eq!(lines, [Some(4), Some(15)]);
}

#[test]
fn each_mistake_is_named_with_its_remedy() {
    for (from, to, message) in [
        ("version = 1", "version = 2", ":3: version: this sguard reads version 1, not 2"),
        ("version = 1", "", "add `version = 1`"),
        ("[\"clinical\"]", "[]", "leave the key out to admit everyone"),
        ("[\"secure\"]", "[]", "name at least one partition"),
        ("[\"secure\"]", "\"secure\"", "expected a list like"),
        ("[\"secure\"]", "[\"secure,gpu\"]", "give each name its own quotes"),
        ("= true", "= \"yes\"", "expected true or false, without quotes"),
        ("\"Patient data\"", "“Patient data”", "curly quotes"),
        ("\"2-00:00:00\"", "\"2 days\"", "is not a time limit"),
        ("class = \"public\"", "class = \"pubic\"", "the nearest is \"public\""),
        ("reads = [\"public\"]", "reads = [\"open\"]", "there is no class \"open\""),
        ("\"/data/phi\"", "\"data/phi\"", "must be a full path"),
        ("\"/data/phi\"", "\"/data/public/\"", "store \"reference\" has it too"),
        (
            "sensitive = true",
            "sensitive = true\nSENSITIVE = false",
            ":14: \"sensitive\" is given twice",
        ),
        ("[class.public]", "[class.public]\nreads = [\"phi\"]", "only a confined class"),
        (
            "[class.public]",
            "[class.public]\naccounts = [\"TRIAL42\"]",
            "also belongs to class \"phi\"",
        ),
        ("[class.public]", "[class.public]\negress = []", "cannot share nodes"),
        ("[store.trial]", "[class.\"a b\"]\n[store.trial]", "cannot name a class"),
        ("[store.trial]", "[health]\nmax_celsius = 900\n[store.trial]", "must be from 40 to 120"),
    ] {
        let problem = problem_after(from, to);
        assert!(problem.contains(message), "{to}: {problem}");
    }
}

#[test]
fn an_empty_file_is_no_policy() {
    let found = problems("");
    assert!(found[0].contains("\"class\" is missing"), "{found:?}");
}

#[test]
fn a_file_of_nothing_but_mistakes_gets_a_bounded_answer() {
    let text: String = (0..10_000).map(|n| format!("key{n} = 1\n")).collect();
    assert_eq!(problems(&text).len(), 50);
}

#[test]
fn what_is_not_enforced_is_said() {
    assert_eq!(
        parse(EXAMPLE).unwrap().shortfalls(),
        [
            "class \"phi\": this release does not enforce confine, egress",
            "this release does not hide or guard stores (reference, trial)"
        ]
    );
}
