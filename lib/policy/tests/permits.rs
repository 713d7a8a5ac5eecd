//! The decision for somebody who has a grant or an override.

use std::collections::BTreeSet;

use jiff::{SignedDuration, Timestamp};
use proptest::prelude::*;
use proptest::sample::{select, subsequence};
use proptest::test_runner::RngSeed;
use sguard_policy::{Owner, Policy, PolicyText, Reason, Request, Stage, decide};
use sguard_types::{ClassName, Permit, TimeLimit, Waivable};

const POLICY: &str = r#"version = 1
[class.public]
partitions = ["open"]
[class.phi]
sensitive = true
confine = false
partitions = ["secure", "abroad"]
groups = ["clinical"]
accounts = ["trial"]
require_account = true
regions = ["eu"]
qos = ["normal"]
max_time = 120
max_gpus = 1
[partition.secure]
region = "eu"
[partition.open]
region = "eu"
"#;
const NOW: Timestamp = Timestamp::UNIX_EPOCH;
/// The rules that `request` can break, one at a time.
const RULES: [Waivable; 6] = {
    use Waivable::*;
    [Members, RequireAccount, Partitions, Qos, MaxTime, MaxGpus]
};

fn policy() -> Policy {
    PolicyText::new("site.toml", POLICY).parse().unwrap()
}

fn permit(class: &str, rule: Waivable, seconds: i64) -> Permit {
    let (class, until) = (ClassName::new(class).unwrap(), NOW + SignedDuration::from_secs(seconds));
    Permit { id: format!("{}-{seconds}", rule.key()), class, rule, until }
}

fn request<'a>(
    breaks: &[Waivable],
    groups: &'a BTreeSet<String>,
    permits: &'a [Permit],
) -> Request<'a> {
    static NONE: BTreeSet<String> = BTreeSet::new();
    let pick = |rule, wrong, right| Some(if breaks.contains(&rule) { wrong } else { right });
    Request {
        class: Some("phi"),
        owner: Owner::Known {
            name: None,
            groups: if breaks.contains(&Waivable::Members) { &NONE } else { groups },
        },
        account: pick(Waivable::RequireAccount, "other", "trial"),
        partition: pick(Waivable::Partitions, "open", "secure"),
        qos: pick(Waivable::Qos, "high", "normal"),
        time_limit: Some(TimeLimit::Minutes(if breaks.contains(&Waivable::MaxTime) {
            180
        } else {
            60
        })),
        gpus: 1 + u64::from(breaks.contains(&Waivable::MaxGpus)),
        starts_at: Some(NOW),
        permits,
        ..Request::default()
    }
}

#[test]
fn a_job_ends_before_its_permit_or_gets_a_limit_that_does() {
    let (policy, groups) = (policy(), BTreeSet::new());
    let judge = |seconds: &[i64], minutes: Option<u32>, stage, is_open_ended| {
        let permits =
            Vec::from_iter(seconds.iter().map(|&it| permit("phi", Waivable::Members, it)));
        let (time_limit, usual) =
            (minutes.map(TimeLimit::Minutes), request(&[Waivable::Members], &groups, &permits));
        decide(&policy, &Request { time_limit, stage, is_open_ended, ..usual })
            .ok()
            .map(|it| it.defaults.time_limit)
    };
    assert_eq!(judge(&[3600], Some(60), Stage::New, false), Some(None));
    assert_eq!(judge(&[3599], Some(60), Stage::New, false), None);
    assert_eq!(judge(&[-5, 3600, 70], Some(60), Stage::New, false), Some(None));
    assert_eq!(judge(&[70], None, Stage::New, false), Some(Some(TimeLimit::Minutes(1))));
    assert_eq!(judge(&[86_400], None, Stage::New, false), Some(Some(TimeLimit::Minutes(120))));
    assert_eq!(judge(&[59], None, Stage::New, false), None);
    assert_eq!(judge(&[59], Some(1), Stage::Existing, false), None);
    assert!(judge(&[59], Some(1), Stage::Existing, true).is_none());
    assert!(judge(&[60], Some(90), Stage::Existing, true).is_some());
    assert_eq!(judge(&[0], Some(1), Stage::Existing, true), None);
}

#[test]
fn another_partition_has_to_lie_in_the_class_s_regions_too() {
    let (policy, groups) = (policy(), BTreeSet::from(["clinical".into()]));
    let broken = |partition, rules: &[Waivable]| {
        let permits = Vec::from_iter(rules.iter().map(|&rule| permit("phi", rule, 7200)));
        let request = Request { partition: Some(partition), ..request(&[], &groups, &permits) };
        decide(&policy, &request)
            .err()
            .map(|refusal| Reason::rules(&refusal.reasons))
            .unwrap_or_default()
    };
    assert_eq!(broken("far", &[Waivable::Partitions]), ["class.phi.regions"]);
    assert_eq!(broken("far", &[Waivable::Regions]), ["class.phi.partitions"]);
    assert!(broken("far", &[Waivable::Regions, Waivable::Partitions]).is_empty());
    assert!(broken("abroad", &[Waivable::Regions]).is_empty());
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, cases: 1000, ..ProptestConfig::default() })]

    #[test]
    fn a_permit_sets_aside_its_own_rule_of_its_own_class_while_it_lasts(
        breaks in subsequence(RULES.to_vec(), 0..3),
        given in proptest::collection::vec((select(vec!["phi", "phi", "public"]), select(RULES.to_vec()), select(vec![-1, 600, 86_400, 86_400])), 0..12),
    ) {
        let permits = Vec::from_iter(given.iter().map(|&(class, rule, seconds)| permit(class, rule, seconds)));
        let (policy, groups) = (policy(), BTreeSet::from(["clinical".into()]));
        let keys = |rules: Vec<Waivable>| BTreeSet::from_iter(rules.iter().map(|it| format!("class.phi.{}", it.key())));
        let left = keys(breaks.iter().copied().filter(|&rule| !given.contains(&("phi", rule, 86_400))).collect());
        match decide(&policy, &request(&breaks, &groups, &permits)) {
            Ok(admission) => {
                prop_assert!(left.is_empty());
                prop_assert_eq!(keys(admission.permits.iter().map(|it| it.rule).collect()), keys(breaks));
            }
            Err(refusal) => prop_assert_eq!(BTreeSet::from_iter(Reason::rules(&refusal.reasons)), left),
        }
    }
}

#[test]
fn an_override_of_max_time_never_asks_for_less_than_the_class_allows() {
    let (policy, groups) = (policy(), BTreeSet::from(["clinical".to_owned()]));
    let remedy = |minutes: i64| {
        let permits = [permit("phi", Waivable::MaxTime, minutes * 60)];
        let refusal = decide(&policy, &request(&[Waivable::MaxTime], &groups, &permits)).err();
        refusal.unwrap().reasons[0].remedy.clone()
    };
    assert!(remedy(150).contains("--time=02:30:00"), "{}", remedy(150));
    assert!(remedy(30).contains("--time=02:00:00"), "{}", remedy(30));
}
