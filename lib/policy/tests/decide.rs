//! The decision, by example.

use std::collections::BTreeSet;
use std::sync::LazyLock;

use sguard_policy::{Owner, Policy, PolicyText, Reason, Request, Stage, decide};
use sguard_types::{ClassName, JobOptions, Layout, Mode, Protections, TimeLimit};

const EXAMPLE: &str = include_str!("../../../slurm-conf/sguard.toml");

static CLINICAL: LazyLock<BTreeSet<String>> = LazyLock::new(|| ["clinical".into()].into());
static NONE: BTreeSet<String> = BTreeSet::new();

fn policy(text: &str) -> Policy {
    PolicyText::new("site.toml", text).parse().unwrap()
}

/// With the default isolation, unless `keys` have another.
fn with_keys(class: &str, keys: &str) -> Policy {
    let example = EXAMPLE.replace("\nisolation", "\n# isolation");
    policy(&example.replace(&format!("[class.{class}]"), &format!("[class.{class}]\n{keys}")))
}

fn member() -> Request<'static> {
    Request {
        owner: Owner::Known { name: Some("clinician"), groups: &CLINICAL },
        ..Request::default()
    }
}

fn phi() -> Request<'static> {
    Request { class: Some("phi"), ..member() }
}

const STUDENT: Owner = Owner::Known { name: Some("student"), groups: &NONE };

fn refusal(request: Request) -> String {
    decide(&policy(EXAMPLE), &request).unwrap_err().message(Some("help@example.org"))
}

fn broken(policy: &Policy, request: Request) -> Vec<String> {
    decide(policy, &request)
        .err()
        .map(|refusal| Reason::rules(&refusal.reasons))
        .unwrap_or_default()
}

#[test]
fn the_class_comes_from_parent_account_option_first_part_and_default_in_that_order() {
    let (policy, name) = (policy(EXAMPLE), ClassName::new("phi").unwrap());
    for (request, expected) in [
        (member(), ("public", "open")),
        (Request { account: Some("general"), ..member() }, ("public", "open")),
        (Request { class: Some("PHI"), ..member() }, ("phi", "secure")),
        (Request { account: Some("Trial42"), ..member() }, ("phi", "secure")),
        (Request { account: Some("trial42"), ..phi() }, ("phi", "secure")),
        (Request { parent: Some(&name), account: Some("general"), ..member() }, ("phi", "secure")),
        (Request { first_part: Some(&name), ..member() }, ("phi", "secure")),
    ] {
        let admission = decide(&policy, &request).unwrap();
        assert_eq!(
            (admission.name().unwrap().as_str(), admission.defaults.partition.unwrap()),
            expected
        );
    }
}

#[test]
fn a_refusal_says_what_why_and_what_would_work() {
    assert_eq!(
        refusal(Request { partition: Some("secure,open"), ..phi() }),
        "sguard: job refused: class \"phi\" may not run on partition \"open\".\n\
         sguard: use --partition=secure, or leave the partition out. Help: help@example.org"
    );
    for (request, text) in [
        (Request { owner: STUDENT, ..phi() }, "or use --data-class=public"),
        (Request { owner: Owner::Unknown, ..phi() }, "try again"),
        (Request { class: Some("phii"), ..phi() }, "one of your classes: phi, public"),
        (Request { class: Some(""), ..phi() }, "there is no class \"\""),
        (Request { class: Some("public"), account: Some("trial42"), ..phi() }, "--data-class=phi"),
        (Request { time_limit: Some(TimeLimit::Minutes(2881)), ..phi() }, "--time=2-00:00:00"),
        (Request { time_limit: Some(TimeLimit::Unlimited), ..phi() }, "is UNLIMITED"),
    ] {
        assert!(refusal(request).contains(text), "{}", refusal(request));
    }
}

#[test]
fn every_reason_is_given_and_an_account_is_no_membership() {
    let request =
        Request { account: Some("trial42"), partition: Some("open"), owner: STUDENT, ..member() };
    assert_eq!(broken(&policy(EXAMPLE), request), ["class.phi.groups", "class.phi.partitions"]);
}

#[test]
fn without_a_default_a_job_must_have_a_class() {
    let policy = policy(&EXAMPLE.replace("default_class", "# default_class"));
    assert_eq!(broken(&policy, member()), ["default_class"]);
}

#[test]
fn a_job_may_end_at_the_very_moment_that_its_agreement_expires_and_no_later() {
    let policy =
        with_keys("public", "agreement = { id = \"A\", expires = 2027-06-30T02:00:00+02:00 }");
    let starts_at = Some("2027-06-29T23:00:00Z".parse().unwrap());
    let lasting = |time_limit| broken(&policy, Request { starts_at, time_limit, ..member() });
    assert_eq!(lasting(Some(TimeLimit::Minutes(60))), [""; 0]);
    for limit in [Some(TimeLimit::Minutes(61)), Some(TimeLimit::Unlimited), None] {
        assert_eq!(lasting(limit), ["class.public.agreement"]);
    }
}

#[test]
fn an_observed_class_waives_only_its_own_rules() {
    let policy = with_keys("phi", "mode = \"observe\"");
    let admission = decide(&policy, &Request { owner: STUDENT, ..phi() }).unwrap();
    assert_eq!(
        (admission.mode, Reason::rules(&admission.waived)),
        (Mode::Observe, vec!["class.phi.groups".into()])
    );
    assert_eq!(
        (admission.protections(), admission.defaults.time_limit),
        (Protections::ORDINARY, None)
    );
    // Slurm's default would be the partition of an enforced class.
    assert_eq!(admission.defaults.partition, Some("secure"));

    assert_eq!(
        broken(&policy, Request { partition: Some("open"), ..phi() }),
        ["class.public.partitions"]
    );
    let public = Request { class: Some("public"), account: Some("trial42"), ..member() };
    let admission = decide(&policy, &public).unwrap();
    assert_eq!(
        (admission.name().unwrap().as_str(), admission.mode, Reason::rules(&admission.waived)),
        ("public", Mode::Enforce, vec!["class.phi.accounts".into()])
    );
    assert_eq!(broken(&policy, Request { is_strict: true, ..public }), ["class.phi.accounts"]);
    assert_eq!(
        broken(&policy, Request { owner: STUDENT, was_enforced: true, ..phi() }),
        ["class.phi.groups"]
    );
}

#[test]
fn a_job_without_a_class_is_kept_out_of_a_class_that_is_enforced_ahead_of_the_rest() {
    let text = EXAMPLE
        .replace("\"enforce\"", "\"observe\"")
        .replace("[class.phi]", "[class.phi]\nmode = \"enforce\"");
    let (policy, typo) = (policy(&text), Request { class: Some("phii"), ..member() });
    assert_eq!(decide(&policy, &typo).unwrap().name(), None);
    assert_eq!(
        broken(&policy, Request { partition: Some("open,secure"), ..typo }),
        ["class.phi.partitions"]
    );
}

fn overlapping() -> Layout {
    let mut layout = Layout::default();
    for (node, partition) in
        [("o1", "open"), ("both", "open"), ("both", "secure"), ("s1", "secure")]
    {
        layout.add(node, partition);
    }
    layout
}

fn broken_on(policy: &Policy, node: &str) -> Vec<String> {
    let (nodes, layout) = (&[node.into()], &overlapping());
    broken(policy, Request { stage: Stage::Existing, nodes, layout: Some(layout), ..phi() })
}

#[test]
fn real_nodes_are_judged() {
    let policy = policy(EXAMPLE);
    let found = ["s1", "both", "o1"].map(|node| broken_on(&policy, node)).concat();
    assert_eq!(found, ["class.phi.sensitive", "class.phi.partitions"]);
    let (name, class) = policy.classes.get_key_value("phi").unwrap();
    assert_eq!(policy.placement(name, class, &overlapping()).barred, ["both"]);
}

#[test]
fn a_node_that_the_class_names_is_meant() {
    let policy = with_keys("phi", "nodes = \"both\"");
    assert_eq!(broken_on(&policy, "both"), [""; 0]);
    assert_eq!(broken_on(&policy, "s1"), ["class.phi.nodes"]);
}

#[test]
fn rules_that_defeat_each_other_are_found() {
    let found = |from: &str, to: &str| {
        let found = policy(&EXAMPLE.replace("\nisolation", "\n#").replacen(from, to, 1))
            .contradictions(None);
        Vec::from_iter(found.into_iter().map(|it| format!("{}: {}", it.rule, it.problem)))
            .join("\n")
    };
    assert_eq!(found("", ""), "");
    assert_eq!(found("/data/public", "/data/phi2"), "");
    let reader = "[class.audit]\nsensitive = true\npartitions = [\"secure\"]\nreads = [\"phi\"]\n";
    assert_eq!(
        found("[store.trial]", &format!("{reader}groups = [\"clinical\"]\n[store.trial]")),
        ""
    );
    for (from, to, text) in [
        (
            "[store.trial]",
            &*format!("{reader}gpu_wipe = false\n[store.trial]"),
            "weaker in groups or users, gpu_wipe",
        ),
        (
            "[class.public]",
            "[class.public]\nconfine = true\nreads = [\"phi\"]",
            "class.public.reads: class \"public\" reads the stores of \"phi\", and is weaker in sensitive",
        ),
        (
            "[\"secure\"]",
            "[\"open\"]\nisolation = \"shared\"\negress = \"any\"",
            "can run beside those of \"public\"",
        ),
        (
            "/data/phi",
            "/data/public/phi/",
            "store \"trial\" of class \"phi\" lies inside store \"reference\"",
        ),
        ("sensitive = true", "regions = [\"eu\"]", "partitions outside its regions: secure"),
        ("sensitive = true", "regions = [\"eu\"]", "store.trial.region"),
    ] {
        assert!(found(from, to).contains(text), "{}", found(from, to));
    }
    let sharing = with_keys("phi", "isolation = \"shared\"\negress = \"any\"\nnodes = \"both\"");
    assert_eq!(sharing.contradictions(None), []);
    assert_eq!(sharing.contradictions(Some(&overlapping()))[0].rule, "class.phi.isolation");
}

#[test]
fn a_reader_with_a_more_open_console_is_a_contradiction() {
    let reader = "[class.audit]\nsensitive = true\npartitions = [\"secure\"]\nreads = [\"phi\"]\n\
                  groups = [\"clinical\"]\nconsole = \"any\"\n";
    let found = policy(&format!("{EXAMPLE}\n{reader}")).contradictions(None);
    assert!(found[0].problem.ends_with("is weaker in console"), "{found:?}");
}

#[test]
fn the_prolog_looks_at_the_queue_only_for_a_class_whose_rules_need_it() {
    let is_plain = |keys| with_keys("public", keys).classes["public"].is_plain();
    for keys in ["", "groups = [\"a\"]", "regions = [\"eu\"]", "gpu_wipe = true", "mail = true"] {
        assert!(is_plain(keys), "{keys}");
    }
    for keys in [
        "sensitive = true\nisolation = \"shared\"\negress = \"any\"\nmail = true",
        "nodes = \"a\"",
        "features = [\"a\"]",
        "node_requires = [\"fips\"]",
        "isolation = \"class\"",
        "mail = false",
        "qos = [\"a\"]",
        "max_time = 5",
        "max_gpus = 1",
        "agreement = { id = \"A\", expires = 2030-01-01 }",
    ] {
        assert!(!is_plain(keys), "{keys}");
    }
}

#[test]
fn the_stricter_of_two_sets_of_protections_is_taken_key_by_key() {
    let wipes = Protections { gpu_wipe: true, ..Protections::ORDINARY };
    let does_not = Protections { gpu_wipe: false, ..Protections::SENSITIVE };
    assert_eq!(wipes.stricter(&does_not), Protections::SENSITIVE);
    assert_eq!(does_not.stricter(&wipes), Protections::SENSITIVE);
    assert_eq!(wipes.stricter(&Protections::ORDINARY), wipes);
}

#[test]
fn named_nodes_count_as_a_made_up_jobs_nodes() {
    let job = JobOptions { nodes: vec!["a".into(), "b".into()], ..JobOptions::default() };
    assert_eq!(Request::of(&job, STUDENT, jiff::Timestamp::UNIX_EPOCH).node_count, 2);
}
