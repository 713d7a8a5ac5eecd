//! Which jobs get onto shell nodes, write to a lasting home, and count as peers.

use std::collections::BTreeSet;

use sguard_policy::{Owner, Paths, PeerGroup, Policy, PolicyText, Request, decide};
use sguard_types::{ClassName, Isolation, Layout, SHELL_PARTITION};

const EXAMPLE: &str = include_str!("../../../slurm-conf/sguard.toml");

fn with_keys(keys: &str) -> Policy {
    let text = EXAMPLE.replace("[class.phi]", &format!("[class.phi]\n{keys}"));
    PolicyText::new("site.toml", &text).parse().unwrap()
}

/// The partition on which a job of class `phi` runs; `None` if it is refused.
fn placed(policy: &Policy, request: Request) -> Option<String> {
    let groups = BTreeSet::from(["clinical".into()]);
    let owner = Owner::Known { name: Some("clinician"), groups: &groups };
    let admission = decide(policy, &Request { class: Some("phi"), owner, ..request }).ok()?;
    admission.defaults.partition.or(request.partition).map(String::from)
}

fn layout(shell_node_is_in: &[&str]) -> Layout {
    let mut layout = Layout { default_partition: Some("open".into()), ..Layout::default() };
    layout.add("o1", "open");
    layout.add("s1", "secure");
    for partition in shell_node_is_in {
        layout.add("shell1", partition);
    }
    layout
}

#[test]
fn a_session_runs_on_its_classs_own_nodes_unless_the_shell_nodes_suit_it() {
    for (keys, partitions, is_part, expected) in [
        ("", &[SHELL_PARTITION][..], false, SHELL_PARTITION),
        ("", &[], false, "secure"),
        ("", &[SHELL_PARTITION, "open"], false, "secure"),
        ("", &[SHELL_PARTITION], true, "secure"),
        ("egress = \"any\"", &[SHELL_PARTITION], false, "secure"),
        ("nodes = \"s1\"", &[SHELL_PARTITION], false, "secure"),
    ] {
        let (partition, layout) = (Some(SHELL_PARTITION), Some(&layout(partitions)));
        let request = Request { partition, layout, is_part, ..Request::default() };
        assert_eq!(placed(&with_keys(keys), request).unwrap(), expected, "{keys} {partitions:?}");
    }
}

#[test]
fn slurms_default_partition_stands_for_the_classs_own_only_inside_a_job() {
    let (policy, phi) = (with_keys(""), ClassName::new("phi").unwrap());
    let outside =
        Request { partition: Some("open"), layout: Some(&layout(&[])), ..Request::default() };
    assert_eq!(placed(&policy, outside), None);
    assert_eq!(placed(&policy, Request { parent: Some(&phi), ..outside }).unwrap(), "secure");
}

#[test]
fn output_may_go_to_the_owners_home_and_to_no_other_directory() {
    for (home, output, is_admitted) in [
        ("/home/a", "/home/a/logs/out", true),
        ("/home/a", "out", true),
        ("/home/a", "../b/out", false),
        ("/home/a", "/home/ab/out", false),
        ("/", "/home/a/out", false),
        ("/data", "/data/public/out", false),
    ] {
        let (work_dir, homes) = (Some("/home/a"), [Some(home), None]);
        let paths = Paths { work_dir, output: Some(output), error: None, homes };
        let found = placed(&with_keys(""), Request { paths, ..Request::default() });
        assert_eq!(found.is_some(), is_admitted, "{home} {output}");
    }
}

#[test]
fn a_label_differs_with_each_of_user_class_studies_and_key() {
    let label = |uid, class, studies: &[&str], key| {
        let studies = Vec::from_iter(studies.iter().map(|it| it.to_string()));
        PeerGroup { uid, class: &ClassName::new(class).unwrap(), studies: &studies }.label(key)
    };
    let labels = [
        label(1, "phi", &["ab"], "key"),
        label(2, "phi", &["ab"], "key"),
        label(1, "cui", &["ab"], "key"),
        label(1, "phi", &["a", "b"], "key"),
        label(1, "phia", &["b"], "key"),
        label(1, "phi", &[], "key"),
        label(1, "phi", &["ab"], "other"),
    ];
    assert_eq!(BTreeSet::from_iter(&labels).len(), labels.len());
    assert_eq!(labels[0], label(1, "phi", &["ab"], "key"));
}

#[test]
fn the_example_and_the_starters_let_one_users_jobs_share_nodes() {
    for text in [
        EXAMPLE,
        include_str!("../../../slurm-conf/starters/cui.toml"),
        include_str!("../../../slurm-conf/starters/financial.toml"),
        include_str!("../../../slurm-conf/starters/hipaa.toml"),
    ] {
        let sensitive = PolicyText::new("site.toml", text)
            .parse()
            .unwrap()
            .classes
            .into_values()
            .filter(|class| class.sensitive);
        let isolations = Vec::from_iter(sensitive.map(|class| class.protections.isolation));
        assert_eq!(isolations, [Isolation::User]);
    }
}
