//! Access to stores, and where output may go.

use std::collections::BTreeSet;

use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};
use sguard_policy::{Owner, Paths, Policy, PolicyText, Reason, Request, StoreUser, decide};
use sguard_types::{Access, ClassName, Mode};

const EXAMPLE: &str = include_str!("../../../slurm-conf/sguard.toml");

fn parse(tables: &str) -> Result<Policy, String> {
    let parsed = PolicyText::new("site.toml", format!("{EXAMPLE}\n{tables}")).parse();
    parsed.map_err(|error| Vec::from_iter(error.lines()).join("\n"))
}

fn store(name: &str, keys: &str) -> String {
    format!("[store.{name}]\npath = \"/data/{name}\"\nclass = \"phi\"\n{keys}\n")
}

#[test]
fn keys_that_cannot_work_are_errors_with_a_remedy() {
    let inner = "[store.b]\npath = \"/data/a/b\"\nclass = \"phi\"";
    for (tables, said) in [
        (store("a", "accounts = []"), "leave the key out for the whole class"),
        (store("a", "groups = [\"g\"]").replace("phi", "public"), "set confine = true"),
        (store("a", "source = \"vault\""), "must be a full path"),
        (store("a", "source = \"/data\""), "one within the other"),
        (store("a", "source = \"/vault/trial/\""), "has it too"),
        (store("a", "source = \"/vault/a\"\nclosed_by_server = true"), "needs no exception"),
        (store("a", "mount_point = \"/data/a2\""), "does not lie under it"),
        (store("a", "source = \"/vault/a\"") + inner, "give it one too"),
        (
            "[class.c]\npartitions = [\"p\"]\ningress = [\"10.0.0.1\"]".into(),
            "set egress to a list",
        ),
    ] {
        let error = parse(&tables).unwrap_err();
        assert!(error.contains(said) && error.lines().count() == 1, "{tables}: {error}");
    }
}

/// The study of a job whose owner is in `groups` too, or the remedy if the job is refused.
fn verdict(groups: &[&str], output: &str) -> Result<Option<String>, String> {
    let store = |name, keys| store(name, &format!("source = \"/vault/{name}\"\n{keys}"));
    let policy = parse(
        &(store("clinician", "")
            + &store("a", "groups = [\"a\"]")
            + &store("b", "groups = [\"b\"]")),
    )
    .unwrap();
    let groups = &BTreeSet::from_iter(groups.iter().chain(&["clinical"]).map(|it| it.to_string()));
    let request = Request {
        class: Some("phi"),
        owner: Owner::Known { name: Some("clinician"), groups },
        paths: Paths {
            work_dir: Some("/home//clinician/"),
            output: Some(output),
            ..Paths::default()
        },
        ..Request::default()
    };
    decide(&policy, &request)
        .map(|it| it.defaults.study.map(String::from))
        .map_err(|it| it.reasons[0].remedy.clone())
}

#[test]
fn output_is_judged_by_whole_parts_of_its_path() {
    for output in
        ["/data/phi/%j", "//data/./phi/x/../y", "../../../data/phi/x", "/data/%u/x", "/dev/null"]
    {
        assert_eq!(verdict(&[], output), Ok(None), "{output}");
    }
    for output in
        ["/home/x", "/data/phi%j/x", "/data/phi/../x", "/data/PHI/x", "/data/a/x", "/data/public/x"]
    {
        assert_eq!(
            verdict(&[], output),
            Err("use --output=/data/clinician/slurm-%j.out".into()),
            "{output}"
        );
    }
}

#[test]
fn output_picks_the_study() {
    assert_eq!(verdict(&["a", "b"], "/data/b/x"), Ok(Some("b".into())));
    assert_eq!(
        verdict(&["a", "b"], "/data/phi/x"),
        Err("use --output=/data/a/slurm-%j.out, or a file in another of your studies".into())
    );
}

#[test]
fn a_store_without_a_source_refuses_only_the_enforced_jobs_that_could_use_it() {
    let reader = "[class.audit]\nsensitive = true\npartitions = [\"secure\"]\nreads = [\"phi\"]\n";
    let observed = format!("{reader}mode = \"observe\"\n");
    let inner = "[store.a]\npath = \"/data/z/a\"\nclass = \"phi\"\n";
    for (tables, class, rule) in [
        (store("a", ""), "phi", "store.a.source"),
        (store("a", ""), "public", ""),
        (store("a", "closed_by_server = true"), "phi", ""),
        (store("a", "") + reader, "audit", "store.a.source"),
        (store("a", "") + &observed, "audit", ""),
        (store("a", "groups = [\"clinical\"]"), "phi", "store.a.source"),
        (store("a", "groups = [\"other\"]"), "phi", ""),
        (store("z", "") + inner, "phi", "store.z.source"),
    ] {
        let groups = &BTreeSet::from(["clinical".to_owned()]);
        let owner = Owner::Known { name: None, groups };
        let request = Request { class: Some(class), owner, ..Request::default() };
        let refusal = decide(&parse(&tables).unwrap(), &request).err();
        assert_eq!(
            refusal.map(|it| Reason::rules(&it.reasons).concat()).unwrap_or_default(),
            rule,
            "{tables}"
        );
    }
}

const CLASSES: [&str; 3] = ["x", "y", "z"];

fn subset(names: &'static [&'static str]) -> impl Strategy<Value = Vec<&'static str>> {
    proptest::sample::subsequence(names, 0..=names.len())
}

proptest! {
    #![proptest_config(Config { cases: 200, rng_seed: RngSeed::Fixed(4), failure_persistence: None, ..Config::default() })]

    /// Over every job that could exist, and with no regard to how `access` gets there.
    #[test]
    fn whoever_reads_what_a_job_writes_could_read_each_limited_store_that_it_sees(
        reads in [subset(&CLASSES), subset(&CLASSES), subset(&CLASSES)],
        stores in prop::collection::vec((0..3_usize, subset(&["a", "b"]), subset(&["g", "h"])), 1..5),
    ) {
        let mut text = String::new();
        for (name, reads) in CLASSES.iter().zip(&reads) {
            text += &format!("[class.{name}]\nsensitive = true\npartitions = [\"p\"]\nreads = {reads:?}\n");
        }
        for (n, (class, accounts, groups)) in stores.iter().enumerate() {
            let lists = [("accounts", accounts), ("groups", groups)].into_iter().filter(|(_, it)| !it.is_empty());
            let keys = String::from_iter(lists.map(|(key, list)| format!("{key} = {list:?}\n")));
            text += &store(&format!("s{n}"), &keys).replace("phi", CLASSES[*class]);
        }
        let policy = parse(&text).unwrap();
        let classes = CLASSES.map(|name| ClassName::new(name).unwrap());
        let memberships = [&[][..], &["g"], &["h"], &["g", "h"]].map(|it| BTreeSet::from_iter(it.iter().map(|g| g.to_string())));
        let mut jobs = Vec::new();
        for (class, groups) in classes.iter().flat_map(|class| memberships.iter().map(move |groups| (class, groups))) {
            jobs.extend([None, Some("a"), Some("B")].map(|account| {
                StoreUser { class: Some(class), mode: Mode::Enforce, is_confined: true, account, groups, study: None }
            }));
        }
        let can = |job: &StoreUser, least| BTreeSet::from_iter(policy.access(job).filter(|it| it.2 >= least).map(|it| it.0));
        let readable = Vec::from_iter(jobs.iter().map(|job| can(job, Access::Read)));
        for job in jobs.iter().flat_map(|job| [None, Some("s0")].map(|study| StoreUser { study, ..*job })) {
            let (mut secrets, written) = (can(&job, Access::Read), can(&job, Access::Write));
            secrets.retain(|name| policy.stores[*name].members.is_limited());
            for other in readable.iter().filter(|other| !other.is_disjoint(&written)) {
                prop_assert!(secrets.is_subset(other), "{job:?} in\n{text}");
            }
        }
    }
}
