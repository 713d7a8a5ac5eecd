//! The decision, by example and by property.

use std::collections::BTreeSet;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use sguard_policy::{Policy, PolicyText, Protections, Request, TimeLimit, decide};

const EXAMPLE: &str = include_str!("../../slurm-conf/sguard.toml");

fn policy(text: &str) -> Policy {
    PolicyText { file: "site.toml".into(), text: text.into() }.parse().unwrap()
}

fn clinical() -> BTreeSet<String> {
    ["clinical".to_owned()].into()
}

fn refusal(request: Request) -> String {
    decide(&policy(EXAMPLE), &request).unwrap_err().message(Some("help@example.org"))
}

#[test]
fn the_class_comes_from_the_account_then_the_option_then_the_default() {
    let (policy, groups) = (policy(EXAMPLE), clinical());
    for (class, account, expected) in [
        (None, None, ("public", "open")),
        (None, Some("general"), ("public", "open")),
        (Some("PHI"), None, ("phi", "secure")),
        (None, Some("Trial42"), ("phi", "secure")),
        (Some("phi"), Some("trial42"), ("phi", "secure")),
    ] {
        let request = Request { class, account, groups: Some(&groups), ..Request::default() };
        let admission = decide(&policy, &request).unwrap();
        assert_eq!((admission.name.as_str(), admission.route_to.unwrap()), expected);
    }
}

#[test]
fn a_refusal_says_what_why_and_what_would_work() {
    let (member, nobody) = (clinical(), BTreeSet::new());
    let phi = Request { class: Some("phi"), groups: Some(&member), ..Request::default() };
    assert_eq!(
        refusal(Request { partition: Some("secure,open"), ..phi }),
        "sguard: job refused: class \"phi\" may not run on partition \"open\".\n\
         sguard: use --partition=secure, or leave the partition out. Help: help@example.org"
    );
    for (request, text) in [
        (Request { groups: Some(&nobody), ..phi }, "or use --data-class=public"),
        (Request { groups: None, ..phi }, "try again"),
        (Request { class: Some("phii"), ..phi }, "one of your classes: phi, public"),
        (Request { class: Some(""), ..phi }, "there is no class \"\""),
        (Request { class: Some("public"), account: Some("trial42"), ..phi }, "--data-class=phi"),
        (Request { time_limit: Some(TimeLimit::Minutes(2881)), ..phi }, "--time=2-00:00:00"),
        (Request { time_limit: Some(TimeLimit::Unlimited), ..phi }, "is UNLIMITED"),
    ] {
        assert!(refusal(request).contains(text), "{}", refusal(request));
    }
}

#[test]
fn every_reason_is_given_and_an_account_is_no_membership() {
    let request = Request {
        account: Some("trial42"),
        partition: Some("open"),
        groups: Some(&BTreeSet::new()),
        ..Request::default()
    };
    let rules = decide(&policy(EXAMPLE), &request).unwrap_err().rules();
    assert_eq!(rules, ["class.phi.groups", "class.phi.partitions"]);
}

#[test]
fn without_a_default_a_job_must_have_a_class() {
    let policy = policy(&EXAMPLE.replace("default_class", "# default_class"));
    assert_eq!(decide(&policy, &Request::default()).unwrap_err().rules(), ["default_class"]);
}

#[test]
fn the_stricter_of_two_sets_of_protections_is_taken_key_by_key() {
    let wipes = Protections { gpu_wipe: true, ..Protections::ORDINARY };
    let does_not = Protections { gpu_wipe: false, ..Protections::SENSITIVE };
    assert_eq!(wipes.stricter(&does_not), Protections::SENSITIVE);
    assert_eq!(does_not.stricter(&wipes), Protections::SENSITIVE);
    assert_eq!(wipes.stricter(&Protections::ORDINARY), wipes);
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        cases: 2000,
        ..ProptestConfig::default()
    })]

    #[test]
    fn nobody_is_admitted_outside_their_class(
        class in proptest::option::of("phi|PHI|public|.{0,4}"),
        account in proptest::option::of("trial42|general"),
        partition in proptest::option::of("(open|secure|Secure|,| ){0,4}"),
        member: bool,
    ) {
        let policy = policy(EXAMPLE);
        let groups = if member { clinical() } else { BTreeSet::new() };
        let request = Request {
            class: class.as_deref(),
            account: account.as_deref(),
            partition: partition.as_deref(),
            time_limit: None,
            groups: Some(&groups),
        };
        match decide(&policy, &request) {
            Ok(admission) => {
                let is_phi = admission.name.as_str() == "phi";
                let runs_on: BTreeSet<_> = request.partitions().chain(admission.route_to).collect();
                prop_assert_eq!(runs_on, [if is_phi { "secure" } else { "open" }].into());
                prop_assert!(member || !is_phi);
                prop_assert!(is_phi || request.account != Some("trial42"));
            }
            Err(refusal) => {
                let message = refusal.message(None);
                prop_assert!(message.lines().all(|line| line.starts_with("sguard: ")));
                prop_assert_eq!(message.lines().count(), 2 * refusal.reasons.len());
            }
        }
    }

    #[test]
    fn a_damaged_policy_is_read_or_refused_with_a_line(
        at in 0..EXAMPLE.len(),
        removed in 0..20usize,
        inserted in "[\\[\\]\"=.\n a-zé0-9]{0,6}",
    ) {
        let mut text = EXAMPLE.to_owned();
        text.replace_range(at..EXAMPLE.len().min(at + removed), &inserted);
        let lines = text.lines().count() + 1;
        if let Err(error) = (PolicyText { file: "site.toml".into(), text }).parse() {
            prop_assert!(!error.problems.is_empty());
            prop_assert!(error.problems.iter().all(|p| p.line.is_some_and(|line| line <= lines)));
        }
    }
}
