//! What holds for every policy and request, and parsers fed with noise.

use std::collections::BTreeSet;

use proptest::prelude::*;
use proptest::sample::subsequence;
use proptest::test_runner::RngSeed;
use sguard_policy::{Owner, Policy, PolicyText, Request, decide};
use sguard_types::{ClassName, Mode, TimeLimit, host_list};

const EXAMPLE: &str = include_str!("../../../slurm-conf/sguard.toml");
const PARTITIONS: [&str; 4] = ["p0", "p1", "p2", "p3"];

/// The tables of a policy with classes `c0` to `c3`, each with the account of the same number.
fn tables() -> impl Strategy<Value = Vec<String>> {
    let keys = [
        "sensitive = true",
        "mode = \"observe\"",
        "groups = [\"g\"]",
        "max_time = 60",
        "regions = [\"eu\"]",
    ];
    let class =
        (subsequence(PARTITIONS.to_vec(), 1..4).prop_shuffle(), subsequence(keys.to_vec(), 0..3));
    proptest::collection::vec(class, 4).prop_map(|classes| {
        let classes = classes.iter().enumerate().map(|(at, (partitions, keys))| {
            format!(
                "[class.c{at}]\npartitions = {partitions:?}\naccounts = [\"a{at}\"]\n{}\n",
                keys.join("\n")
            )
        });
        classes
            .chain(["p0", "p1"].map(|name| format!("[partition.{name}]\nregion = \"eu\"\n")))
            .collect()
    })
}

fn policy(tables: &[String]) -> Policy {
    PolicyText::new(
        "site.toml",
        format!("version = 1\ndefault_class = \"c0\"\n{}", tables.concat()),
    )
    .parse()
    .unwrap()
}

#[derive(Debug)]
struct Job {
    class: Option<String>,
    account: Option<String>,
    parent: Option<ClassName>,
    partition: Option<String>,
    minutes: Option<u32>,
    groups: BTreeSet<String>,
}

prop_compose! {
    fn job()(
        class in proptest::option::of("[cC][0-4]|.{0,3}"),
        account in proptest::option::weighted(0.3, "[aA][0-4]"),
        parent in proptest::option::weighted(0.1, "c[0-3]"),
        partition in proptest::option::of("(p[0-3],?){0,2}|(p0|P1|,| ){0,4}"),
        minutes in proptest::option::of(1..90u32),
        groups in proptest::collection::btree_set("g|h", 0..3),
    ) -> Job {
        Job { class, account, parent: parent.map(|name| ClassName::new(&name).unwrap()), partition, minutes, groups }
    }
}

impl Job {
    fn request(&self) -> Request<'_> {
        Request {
            class: self.class.as_deref(),
            account: self.account.as_deref(),
            parent: self.parent.as_ref(),
            partition: self.partition.as_deref(),
            time_limit: self.minutes.map(TimeLimit::Minutes),
            owner: Owner::Known { name: None, groups: &self.groups },
            ..Request::default()
        }
    }
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        cases: 1500,
        ..ProptestConfig::default()
    })]

    #[test]
    fn no_request_is_granted_a_partition_outside_its_class(tables in tables(), job in job()) {
        let (policy, request) = (policy(&tables), job.request());
        let admission = match decide(&policy, &request) {
            Ok(admission) => admission,
            Err(refusal) => {
                let message = refusal.message(None);
                prop_assert!(message.lines().all(|line| line.starts_with("sguard: ")));
                prop_assert_eq!(message.lines().count(), 2 * refusal.reasons.len());
                return Ok(());
            }
        };
        let (name, class) = admission.class.unwrap();
        let granted: Vec<_> = request.partitions().chain(admission.defaults.partition).map(String::from).collect();
        prop_assert!(!granted.is_empty());
        for partition in &granted {
            let is_own = class.partitions.contains(partition);
            if class.mode == Mode::Enforce {
                prop_assert!(is_own && (class.regions.is_none() || ["p0", "p1"].contains(&partition.as_str())));
                prop_assert!(class.groups.is_none() || job.groups.contains("g"));
                prop_assert!(job.parent.as_ref().is_none_or(|parent| parent == name));
            } else {
                let mut enforced = policy.classes.values().filter(|other| other.mode == Mode::Enforce);
                prop_assert!(is_own || !enforced.any(|other| other.partitions.contains(partition)));
            }
        }
    }

    #[test]
    fn the_order_of_tables_never_changes_a_decision(
        (tables, shuffled) in tables().prop_flat_map(|tables| (Just(tables.clone()), Just(tables).prop_shuffle())),
        job in job(),
    ) {
        let (one, other) = (policy(&tables), policy(&shuffled));
        prop_assert_eq!(decide(&one, &job.request()), decide(&other, &job.request()));
    }

    #[test]
    fn a_time_limit_is_refused_or_reads_back(text in "[0-9]{0,11}([-:][0-9]{0,3}){0,4}|[-+:0-9 é]{0,12}|.{0,8}") {
        if let Ok(limit) = text.parse::<TimeLimit>() {
            prop_assert_eq!(limit.to_string().parse(), Ok(limit));
        }
    }

    #[test]
    fn a_host_list_is_refused_or_stays_within_bounds(text in r"([a-cé]|\[|\]|[0-9]{1,20}|,|-| |\[[0-9]{1,2}-[0-9]{1,2}\]){0,12}") {
        if let Ok(names) = host_list::expand_up_to(&text, 500) {
            prop_assert!(names.len() <= 500);
            prop_assert!(names.iter().all(|name| !name.is_empty() && !name.contains(['[', ']', ',', ' '])));
            prop_assert_eq!(host_list::expand(&names.join(",")), Ok(names));
        }
    }

    #[test]
    fn a_look_up_in_a_host_list_agrees_with_its_names(
        text in r"([né01]{0,2}(\[0?[01](-1?[1-2])?(,[0-2]{1,2})?\][n0]?){0,2},){1,4}",
        others in prop::collection::vec("[né01]?[0-2]{0,3}n?[0-2]?", 50),
    ) {
        let list: host_list::HostList = text.parse().unwrap();
        let names = Vec::from_iter(list.names());
        prop_assert_eq!((list.len(), list.get(names.len())), (names.len(), None));
        for name in names.iter().chain(&others) {
            let found = list.position(name).map(|at| (names[at].clone(), list.get(at).unwrap()));
            prop_assert_eq!(found, names.contains(name).then(|| (name.clone(), name.clone())));
        }
        prop_assert_eq!(Vec::from_iter(list.patterns()).join(",").parse(), Ok(list));
    }

    #[test]
    fn ranges_count_up_and_keep_their_zeros(from in 0..120u32, count in 1..20u32, width in 1..5usize) {
        let numbers = (from..from + count).map(|number| format!("{number:0width$}"));
        let expected: Vec<_> = ["r1", "r3"].iter().flat_map(|rack| numbers.clone().map(move |n| format!("{rack}n{n}x"))).collect();
        prop_assert_eq!(host_list::expand(&format!("r[1,3]n[{from:0width$}-{}]x", from + count - 1)), Ok(expected));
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
        if let Err(error) = PolicyText::new("site.toml", text).parse() {
            prop_assert!(!error.problems.is_empty());
            prop_assert!(error.problems.iter().all(|p| p.line.is_some_and(|line| line <= lines)));
        }
    }
}
