//! What classes require of nodes and of images.

use std::collections::BTreeSet;

use jiff::{SignedDuration, Timestamp};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use sguard_policy::{Demand, Policy, PolicyText};
use sguard_types::{Container, Image, ImageFault, Layout, Postures, Requirement, host_list};

const POLICY: &str = r#"version = 1
[class.phi]
partitions = ["a", "b"]
node_requires = ["Secure_Boot"]
images = { registries = ["Images.example.org#ok/", "mirror:5000"], folders = ["/srv/images/"] }
[attestation]
command = ["/bin/true"]
"#;

fn parse(text: &str) -> Result<Policy, String> {
    PolicyText::new("site.toml", text).parse().map_err(|error| error.to_string())
}

fn config() -> ProptestConfig {
    ProptestConfig {
        rng_seed: RngSeed::Fixed(10),
        failure_persistence: None,
        ..ProptestConfig::default()
    }
}

#[test]
fn a_rule_that_nothing_could_meet_is_an_error_with_its_remedy() {
    for (from, to, said) in [
        ("Secure_Boot", "secureboot", "is not one of \"secure-boot\""),
        ("Secure_Boot", "approved-driver", "add `drivers` under [posture]"),
        ("Secure_Boot", "approved-vbios", "add `vbios` under [posture]"),
        ("mirror:5000", "https://mirror.example.org", "is not like"),
        ("mirror:5000", "library", "is not like"),
        ("\"/srv/images/\"", "", "the list is empty"),
        ("true\"]", "true\"]\nvalid_seconds = 600", "use more than 600"),
        ("images = {", "images = {}\n#", "add it, or `folders`"),
    ] {
        let error = parse(&POLICY.replace(from, to)).unwrap_err();
        assert!(error.contains(said), "{error}");
    }
    let unverified = POLICY.replace("Secure_Boot", "attested");
    assert!(parse(&unverified).is_ok());
    let error = parse(unverified.split("[attestation]").next().unwrap()).unwrap_err();
    assert!(error.contains("add `command` under [attestation]"), "{error}");
}

#[test]
fn an_image_passes_only_in_a_spelling_that_means_one_thing() {
    use ImageFault::{NotPinned, OtherFolder, OtherRegistry};
    let (policy, hex) = (parse(POLICY).unwrap(), "0f".repeat(32));
    let rules = policy.classes["phi"].images.as_ref().unwrap();
    let judge = |typed: &str| {
        rules.judge(&Container::Image(typed.replace("HEX", &hex))).map(|image| match image {
            Image::InRegistry { name, digest, .. } => {
                format!("{name}@{digest}").replace(&hex, "HEX")
            }
            Image::OnDisk(path) => path.display().to_string(),
        })
    };
    for typed in [
        "images.example.org#ok/a@sha256:HEX",
        "images.example.org#ok/a:sha256:HEX",
        "docker://$token@IMAGES.example.org/ok/a:1.2@sha256:HEX",
    ] {
        assert_eq!(judge(typed).as_deref(), Ok("images.example.org/ok/a@sha256:HEX"), "{typed}");
    }
    assert_eq!(judge("mirror:5000#a/b@sha256:HEX").as_deref(), Ok("mirror:5000/a/b@sha256:HEX"));
    assert_eq!(judge("/srv/images/a b.sqsh").as_deref(), Ok("/srv/images/a b.sqsh"));
    for (typed, fault) in [
        ("images.example.org#ok/a", NotPinned),
        ("images.example.org#ok/a:HEX", NotPinned),
        ("images.example.org#ok/a@sha256:HEX0", NotPinned),
        ("images.example.org#ok/a@sha256:HEX#other/b", NotPinned),
        ("images.example.org#okay/a@sha256:HEX", OtherRegistry),
        ("images.example.org#ok/../b@sha256:HEX", OtherRegistry),
        ("images.example.org#ok//a@sha256:HEX", OtherRegistry),
        ("images.example.org.other.example#ok/a@sha256:HEX", OtherRegistry),
        ("images.example.org@other.example#ok/a@sha256:HEX", OtherRegistry),
        ("images.example.org/ok/a@other.example#b@sha256:HEX", OtherRegistry),
        ("images.example.org/ok/a:x@other.example#b@sha256:HEX", OtherRegistry),
        ("dockerd://images.example.org/ok/a@sha256:HEX", OtherRegistry),
        ("mirror:50001#a@sha256:HEX", OtherRegistry),
        ("ubuntu@sha256:HEX", OtherRegistry),
        ("./a.sqsh", OtherFolder),
        ("/srv/images2/a.sqsh", OtherFolder),
        ("/srv/images/../a.sqsh", OtherFolder),
        ("/srv/images/\u{fffd}", OtherFolder),
    ] {
        assert_eq!(judge(typed), Err(fault), "{typed}");
    }
}

#[test]
fn a_pass_counts_from_after_the_boot_until_it_is_old() {
    let settings = parse(POLICY).unwrap().attestation.unwrap();
    let at = |second| Timestamp::UNIX_EPOCH + SignedDuration::from_secs(second);
    let trusts = |booted: Option<i64>, now| settings.trusts(at(100), booted.map(at), at(now));
    assert!(trusts(Some(97), 100) && trusts(Some(97), 1899));
    assert!(!trusts(Some(97), 1900) && !trusts(Some(97), 99));
    assert!(!trusts(Some(98), 101) && !trusts(Some(500), 600) && !trusts(None, 101));
}

proptest! {
    #![proptest_config(config())]

    #[test]
    fn a_job_is_left_no_unfit_node_and_waits_only_for_want_of_fit_ones(
        is_fit: [bool; 6], is_excluded: [bool; 6], count in 0..4_u64, partition in "a|b|a,b",
    ) {
        let (policy, mut layout, name) = (parse(POLICY).unwrap(), Layout::default(), |n| format!("n{n}"));
        (0..6).for_each(|n| _ = layout.add(&name(n), if n < 3 { "a" } else { "b" }));
        let fit = (0..6).filter(|&n| is_fit[n]);
        let postures = Postures::from_iter(fit.map(|n| (name(n), [Requirement::SecureBoot].into())));
        let excluded = BTreeSet::from_iter((0..6).filter(|&n| is_excluded[n]).map(name));
        let class = policy.classes.first_key_value().unwrap();
        let fitness = policy.fitness(class, ["a", "b"], &layout, &postures);

        let open = |partition| &layout.partitions[partition].nodes - &excluded;
        let unfit = partition.split(',').flat_map(open).filter(|node| !postures.contains_key(node));
        let unfit = BTreeSet::from_iter(unfit);
        let has_enough = partition.split(',').any(|it| (&open(it) - &unfit).len() as u64 >= count.max(1));
        let steered = fitness.nodes_to_avoid(Demand { partition: &partition, count, named: &[], excluded: &excluded });
        prop_assert_eq!(steered.ok(), (has_enough || unfit.is_empty()).then_some(unfit));
    }

    #[test]
    fn a_compressed_list_names_the_same_nodes(
        names in prop::collection::btree_set("(gpu|a-|r1n)(0?[0-9]{0,2}|[0-9]{12})", 0..60),
    ) {
        let expanded = host_list::expand(&host_list::compress(&names)).unwrap();
        prop_assert_eq!((expanded.len(), BTreeSet::from_iter(expanded)), (names.len(), names));
    }
}
