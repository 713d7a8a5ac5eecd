//! Policy files as people type and save them.

use sguard_policy::{Class, Policy, PolicyError, PolicyText, Source};
use sguard_types::{Isolation, Protections, Scratch, TimeLimit};

const EXAMPLE: &str = include_str!("../../../slurm-conf/sguard.toml");

fn parse(text: &str) -> Result<Policy, PolicyError> {
    PolicyText::new("site.toml", text).parse()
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
    assert_eq!(
        phi.protections,
        Protections { isolation: Isolation::User, ..Protections::SENSITIVE }
    );
    assert_eq!(phi.max_time, Some(TimeLimit::Minutes(2880)));
    assert_eq!(phi.groups, Some(vec!["clinical".into()]));
    assert_eq!(policy.classes["public"].protections, Protections::ORDINARY);
    assert_eq!(policy.stores["trial"].class.as_str(), "phi");
}

#[test]
fn each_protection_can_be_set_alone() {
    let text = EXAMPLE
        .replace("isolation = \"user\"", "scratch = \"plain\"")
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
        "site.toml:21: unknown key \"stroe\" at the top of the file; \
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
        ("sensitive = true", "users = []", "leave the key out to go by groups alone"),
        ("sensitive = true", "qos = []", "leave the key out to allow any"),
        ("sensitive = true", "regions = []", "leave the key out to allow any"),
        ("sensitive = true", "nodes = []", "the list is empty"),
        ("sensitive = true", "nodes = \"gpu[8-1]\"", "is not a list of nodes"),
        ("sensitive = true", "nodes = \"gpu[1-9999999]\"", "more than 65536 nodes"),
        ("sensitive = true", "max_gpus = \"64G\"", "expected a whole number"),
        ("sensitive = true", "max_gpus = 64G", "in `max_gpus = 64G`"),
        ("sensitive = true", "features = [\"a|b\"]", "is not one feature"),
        ("sensitive = true", "users = [007]", "in `users = [007]`"),
        ("sensitive = true", "agreement = { id = \"a\" }", "\"expires\" is missing"),
        (
            "sensitive = true",
            "agreement = { id = \"a\", expires = \"06/30/27\" }",
            "is not a date like",
        ),
        (
            "sensitive = true",
            "agreement = { id = \"a\", expires = 2027-06-30T17:00:00 }",
            "is not a date like",
        ),
        ("[class.public]", "[class.public]\nrequire_account = true", "has no accounts"),
        ("[store.trial]", "[health]\nmax_celsius = 900\n[store.trial]", "must be from 40 to 120"),
        ("[store.trial]", "[health]\npoll_seconds = 0\n[store.trial]", "must be from 1 to 60"),
        (
            "[store.trial]",
            "[health]\nwarn_signals = [\"gpu-hott\"]\n[store.trial]",
            "the nearest is \"gpu-hot\"",
        ),
        (
            "[store.trial]",
            "[health]\nwarn_xids = [9]\ndrain_xids = [9]\n[store.trial]",
            "also in warn_xids",
        ),
        (
            "[store.trial]",
            "[check.a]\ncommand = \"/bin/a -b\"\n[store.trial]",
            "a list of the program and its arguments",
        ),
        (
            "[store.trial]",
            "[check.\"a; b\"]\ncommand = [\"/a\"]\n[store.trial]",
            "cannot name a check",
        ),
        ("[store.trial]", "[metrics]\nnode = \"9466\"\n[store.trial]", "is not like"),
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
fn scratch_is_made_by_the_first_method_that_meets_the_class() {
    let methods = |keys: &str, table: &str| {
        let text = EXAMPLE.replace("sensitive = true", &format!("sensitive = true\n{keys}"));
        let policy = parse(&format!("{text}[scratch]\n{table}")).unwrap();
        let (name, class) = policy.classes.iter().find(|(_, class)| class.sensitive).unwrap();
        let limit = policy.scratch_limit(Some(name));
        let found = policy.scratch.methods_for(class.protections.scratch, limit);
        assert_eq!(policy.scratch_warnings().len(), usize::from(found.is_empty()));
        Vec::from_iter(found.iter().map(|method| method.name())).join(" ")
    };
    assert_eq!(methods("", ""), "fscrypt fscrypt-image dm-crypt memory");
    assert_eq!(methods("scratch = \"memory\"", ""), "memory");
    assert_eq!(methods("max_scratch = \"1g\"", ""), "fscrypt-image dm-crypt memory");
    let listed = "methods = [\"Overwrite\", \"dm-crypt\"]";
    assert_eq!(methods("", listed), "dm-crypt");
    assert_eq!(methods("scratch = \"overwrite\"", listed), "overwrite dm-crypt");
    assert_eq!(methods("", "methods = [\"fscrypt\"]\nmax_size = \"1T\""), "");
}

#[test]
fn a_repeated_class_does_not_hide_the_other_problems() {
    let found = problems(&(EXAMPLE.replace("groups =", "grups =") + "[class.public]\n"));
    assert!(found[0].starts_with("site.toml:15: unknown key"), "{found:#?}");
    assert!(
        found
            .iter()
            .any(|line| line.starts_with("site.toml:29: duplicate key, in `[class.public]`")),
        "{found:#?}"
    );
}

fn with_class(keys: &str) -> Class {
    let text = format!("version = 1\n[class.a]\npartitions = [\"p\"]\n{keys}");
    parse(&text).unwrap().classes["a"].clone()
}

#[test]
fn names_that_look_like_values_stay_names() {
    let text =
        "version = 1\n[class.no]\npartitions = [\"007\"]\n[class.007]\npartitions = [\"no\"]";
    let classes = parse(text).unwrap().classes;
    assert_eq!([&classes["no"].partitions[0], &classes["007"].partitions[0]], ["007", "no"]);
}

#[test]
fn nodes_are_read_in_slurms_notation() {
    let nodes = with_class("nodes = [\"gpu[08-10]\", \"big\"]").nodes.unwrap();
    assert_eq!(Vec::from_iter(nodes.names()), ["gpu08", "gpu09", "gpu10", "big"]);
}

#[test]
fn nodes_are_shown_by_name_unless_there_are_too_many() {
    let shown = |classes, nodes: &str| {
        let class = |n| format!("[class.c{n}]\npartitions = ['p']\nnodes = '{nodes}'\n");
        let text = format!("version = 1\n{}", String::from_iter((0..classes).map(class)));
        let policy = sguard_policy::PolicyText::new("sguard.toml", text).parse().unwrap();
        serde_json::to_value(policy.with_nodes_expanded()).unwrap()["class"]["c0"]["nodes"].take()
    };
    assert_eq!(shown(2, "n[09-10],a,n10"), serde_json::json!(["a", "n09", "n10"]));
    assert_eq!(shown(1000, "n[1-65000]"), serde_json::json!(["n[1-65000]"]));
}

#[test]
fn too_many_tables_are_refused_but_dots_in_text_do_not_count() {
    let parse = |more: String| {
        let text = format!("version = 1\n{more}\n[class.a]\npartitions = ['p']\n");
        sguard_policy::PolicyText::new("sguard.toml", text).parse()
    };
    let keys = String::from_iter((0..4000).map(|n| format!("k{n}{} = 1\n", ".a".repeat(60))));
    assert!(parse(keys.replace('k', "# k")).is_ok());
    assert!(parse(keys).unwrap_err().to_string().contains("limit of 200000 tables and lists"));
}

#[test]
fn a_date_stands_for_its_first_instant() {
    let class = with_class("[class.a.agreement]\nid = \"1\"\nexpires = 2027-06-30");
    assert_eq!(class.agreement.unwrap().expires.to_string(), "2027-06-30T00:00:00Z");
}

fn including(files: &[&str]) -> PolicyText {
    let mut text =
        PolicyText::new("/etc/site.toml", format!("\u{feff}Include = \"d\"\r\n{EXAMPLE}"));
    assert_eq!(text.included_folder(), Some("/etc/d".into()));
    let source = |(at, text): (usize, &&str)| Source {
        file: format!("{at}.toml").into(),
        text: (*text).into(),
    };
    text.included = Some(files.iter().enumerate().map(source).collect());
    text
}

#[test]
fn included_files_add_tables() {
    let text = including(&[
        "",
        "[store.s]\npath = \"/s\"\nclass = \"x\"",
        "\n[Class.X]\npartitions = [\"p\"]",
    ]);
    assert_eq!(text.parse().unwrap().stores["s"].class.as_str(), "x");
    let places =
        text.locate(["class.x.partitions", "class.x.mail", "class.phi.groups", "class.y.mail"]);
    let places: Vec<_> = places
        .iter()
        .map(|place| place.as_ref().map_or("none".into(), ToString::to_string))
        .collect();
    assert_eq!(places, ["2.toml:3", "2.toml:2", "/etc/site.toml:16", "none"]);
}

#[test]
fn included_files_cannot_change_the_rest() {
    for (file, problem) in [
        ("mode = \"observe\"", "0.toml:1: unknown key \"mode\" in an included file"),
        (
            "[class.phi]\npartitions = [\"open\"]",
            "0.toml:1: [class.phi] is also at /etc/site.toml:12",
        ),
        ("\n[class", "0.toml:2: "),
    ] {
        let error = including(&[file]).parse().unwrap_err().to_string();
        assert!(error.starts_with(problem), "{error}");
    }
}

#[test]
fn an_xid_has_one_response() {
    let with = |keys: &str| format!("{EXAMPLE}[health]\n{keys}");
    assert_eq!(
        parse(&with("warn_xids = [74, 74]\ndrain_xids = [94]")).unwrap().health.xids.len(),
        2
    );
    assert!(
        problems(&with("warn_xids = [74]\ndrain_xids = [74]"))[0]
            .contains("74 is also in warn_xids")
    );
    assert!(problems(&with("drain_xids = [\"74\"]"))[0].contains("without quotes"));
}
