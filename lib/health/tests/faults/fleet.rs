use sguard_health::fleet::{Assignments, Breaker, Fleet, SpareAction, plan_spares};
use sguard_policy::HealthSettings;
use sguard_types::drain::NodeState;

use crate::test_node::state;

/// Nodes `n0` and up, drained in that order.
fn fleet(reasons: &[&str]) -> Fleet {
    let node = |(at, reason): (i64, &&str)| {
        let flags = if reason.is_empty() { "idle" } else { "idle+drain" };
        (format!("n{at}"), NodeState { since: Some(at), ..state(flags, reason) })
    };
    (0..).zip(reasons).map(node).collect()
}

const HOT: &str = "sguard: GPU0 hot 97C [may pass]";
const HELD: &str = "sguard: GPU0 hot [held: seen under load]";
const ECC: &str = "sguard: GPU0 ECC: reset the GPU";
const SPARE: &str = "sguard: spare";

fn breaker(reasons: &[&str]) -> Breaker {
    Breaker::of(&fleet(reasons), &HealthSettings::default())
}

#[test]
fn the_breaker_counts_only_nodes_that_are_out_for_nothing_worse() {
    let dirty = format!("{HOT}; wipe failed for job 1");
    let mut reasons = vec![""; 288];
    reasons[..4].copy_from_slice(&[ECC, "new fans", &dirty, SPARE]);
    reasons[4..31].fill(HOT);
    assert!(!breaker(&reasons).is_open());
    reasons[31] = HELD;
    assert!(breaker(&reasons).is_open() && breaker(&reasons).excess().is_empty());
}

#[test]
fn the_breaker_lifts_the_last_drains() {
    let mut reasons = vec![""; 288];
    reasons[4..31].fill(HOT);
    reasons[31] = HELD;
    reasons[200..202].fill(HOT);
    assert_eq!(breaker(&reasons).excess(), ["n200", "n201"]);
}

#[test]
fn a_spare_stands_in_for_one_node_that_it_fits_and_goes_back_afterwards() {
    let (spares, mut assignments) = (["n3".to_owned()], Assignments::new());
    let mut plan = |reasons: &[&str]| {
        plan_spares(&fleet(reasons), &spares, &mut assignments, |_, node| node != "n0")
    };
    let bring_in = |node: &str| [SpareAction::BringIn { spare: "n3".into(), node: node.into() }];
    assert_eq!(plan(&["", "", "", ""]), [SpareAction::Park("n3".into())]);
    assert_eq!(plan(&[ECC, HOT, "new fans", SPARE]), []);
    assert_eq!(plan(&[ECC, ECC, ECC, "new fans"]), []);
    assert_eq!(plan(&[ECC, ECC, ECC, SPARE]), bring_in("n1"));
    assert_eq!(plan(&[ECC, "ticket 12", ECC, ""]), []);
    assert_eq!(plan(&[ECC, "", ECC, ""]), [SpareAction::Park("n3".into())]);
    assert_eq!(plan(&[ECC, "", ECC, SPARE]), bring_in("n2"));
}
