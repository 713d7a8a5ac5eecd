//! The policy's keys for grants, a store's stewardship, and the scan.

use sguard_policy::{Policy, PolicyError, PolicyText};

const EXAMPLE: &str = include_str!("../../../slurm-conf/sguard.toml");
const STORE: &str = "[store.old]\npath = \"/data/old\"\nclass = \"phi\"\n";

fn with(tables: &str) -> Result<Policy, PolicyError> {
    PolicyText::new("site.toml", format!("{EXAMPLE}{tables}")).parse()
}

#[test]
fn each_key_arrives_however_it_was_saved() {
    let tables = format!(
        "{STORE}stewards = [\"imaging\"]\nretention_days = 30\nlegal_hold = \"matter 7\"\n\
         [grants]\nmax_days = 3\nmax_override_hours = 2\n[pattern.mrn]\nregex = ' MRN\\d+'\n"
    );
    for tables in [tables.replace('\n', "\r\n"), tables.replace("legal_hold", "Legal_Hold"), tables]
    {
        let policy = with(&tables).unwrap();
        let stewardship = &policy.stores["old"].stewardship;
        assert_eq!(stewardship.stewards, Some(vec!["imaging".into()]));
        assert_eq!(
            (stewardship.retention_days, stewardship.legal_hold.as_deref()),
            (Some(30), Some("matter 7"))
        );
        assert_eq!((policy.grants.max_days, policy.grants.max_override_hours), (3, 2));
        // A space counts in a pattern.
        assert_eq!(policy.patterns["mrn"], " MRN\\d+");
    }
}

#[test]
fn what_could_be_read_two_ways_is_refused_with_the_cause() {
    let many = String::from_iter((0..33).map(|it| format!("[pattern.p{it}]\nregex = 'a'\n")));
    for (tables, cause) in [
        (format!("{STORE}legal_hold = false"), "leave the key out for no hold"),
        (format!("{STORE}legal_hold = true"), "name the matter"),
        (format!("{STORE}legal_hold = \" \""), "legal_hold"),
        (format!("{STORE}retention_days = 0"), "retention_days"),
        (format!("{STORE}stewards = []"), "leave the key out for every steward"),
        ("[grants]\nmax_days = 1000".into(), "max_days"),
        ("[data]\nscan_roots = [\"home\"]".into(), "scan_roots"),
        ("[pattern.mrn]\nregex = 'MRN-(7'".into(), "unclosed group"),
        ("[pattern.mrn]\nregex = '[0-9]*'".into(), "matches empty text"),
        ("[pattern.mrn]\nregex = \"\\bMRN\"".into(), "single quotes"),
        ("[pattern.mrn]".into(), "regex"),
        (many, "32 patterns"),
    ] {
        let problems = Vec::from_iter(with(&tables).expect_err(&tables).lines());
        assert!(matches!(&problems[..], [one] if one.contains(cause)), "{tables}\n{problems:?}");
    }
}
