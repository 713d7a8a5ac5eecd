//! The commands that need no cluster.

use std::fs;
use std::path::Path;
use std::process::Command;

const EXAMPLE: &str = include_str!("../../slurm-conf/sguard.toml");

const CASES: &str = include_str!("../../slurm-conf/sguard-tests.toml");

/// Runs `sguard` beside a file `site.toml`; gives its exit status and all that it printed.
fn sguard(policy: impl AsRef<[u8]>, arguments: &[&str]) -> (i32, String) {
    beside(&[("site.toml", policy.as_ref())], arguments)
}

fn beside(files: &[(&str, &[u8])], arguments: &[&str]) -> (i32, String) {
    let dir = tempfile::tempdir().unwrap();
    for (file, content) in files.iter().map(|(name, content)| (dir.path().join(name), content)) {
        fs::create_dir_all(file.parent().unwrap()).unwrap();
        fs::write(file, content).unwrap();
    }
    let mut command = Command::new(env!("CARGO_BIN_EXE_sguard"));
    command.args(arguments).current_dir(&dir).env("SLURM_CONF", dir.path().join("slurm.conf"));
    let output = command.output().unwrap();
    (
        output.status.code().unwrap(),
        String::from_utf8([output.stdout, output.stderr].concat()).unwrap(),
    )
}

fn json(text: &str) -> serde_json::Value {
    serde_json::from_str(text).unwrap()
}

#[test]
fn a_typo_is_a_finding_with_file_line_and_nearest_key() {
    let typo = EXAMPLE.replace("groups =", "grups =");
    let message = "unknown key \"grups\" in [class.phi]; the nearest known key is \"groups\"";
    assert_eq!(
        sguard(&typo, &["policy", "check", "site.toml"]),
        (1, format!("sguard: site.toml:15: {message}\n"))
    );

    let (status, text) = sguard(&typo, &["policy", "check", "--json", "site.toml"]);
    assert_eq!((status, &json(&text)["problems"][0]["line"]), (1, &15.into()));
}

#[test]
fn a_valid_policy_passes() {
    let (status, text) = sguard(EXAMPLE, &["policy", "check", "site.toml"]);
    assert!(status == 0 && text.contains("is valid: 2 classes, 2 stores"), "{text}");
}

#[test]
fn a_policy_is_shown_with_its_defaults() {
    let (_, text) = sguard(EXAMPLE, &["policy", "show", "site.toml"]);
    let is_scratch = |line: &str| line.split_whitespace().eq(["scratch", "encrypted"]);
    assert!(text.lines().any(is_scratch), "{text}");
    let (_, text) = sguard(EXAMPLE, &["--json", "policy", "show", "site.toml"]);
    assert_eq!(json(&text)["class"]["phi"]["gpu_wipe"], true);
    assert_eq!(json(&text)["class"]["public"]["egress"], "any");
}

#[test]
fn files_that_cannot_be_used_are_named_with_the_cause() {
    for (arguments, cause) in [
        (&["policy", "check", "site.toml"][..], "site.toml: is not UTF-8"),
        (&["policy", "show"], "sguard.toml: cannot be read: No such file"),
        (&["audit", "verify", "."], "no audit records in ."),
        (&["audit", "show", "site.toml"], "name the directory"),
        (&["doctor"], "or set SLURM_CONF"),
    ] {
        let (status, text) = sguard(b"\xff\xfev\0", arguments);
        assert!(status == 1 && text.contains(cause), "{arguments:?}: {text}");
    }
}

#[test]
fn wrong_usage_exits_with_2() {
    for arguments in [&[][..], &["polcy"], &["audit", "show", "--job", "12_3"]] {
        assert_eq!(sguard("", arguments).0, 2, "{arguments:?}");
    }
}

#[test]
fn a_contradiction_is_a_finding_with_its_line_and_needs_no_cluster() {
    let (status, text) =
        sguard(EXAMPLE.replace("/data/phi", "/data/public/phi"), &["policy", "check", "site.toml"]);
    assert!(status == 1 && text.contains("site.toml:22: store \"trial\""), "{text}");
    assert!(text.contains("partitions, nodes and groups were not checked"), "{text}");
}

#[test]
fn only_the_toml_files_of_an_included_folder_count() {
    let main = format!("include = \"d\"\n{EXAMPLE}");
    let project = b"[class.x]\npartitions = [\"p\"]";
    let files = [
        ("site.toml", main.as_bytes()),
        ("d/X.TOML", project),
        ("d/x.toml~", project),
        ("d/.#x.toml", project),
    ];
    let (status, text) = beside(&files, &["policy", "check", "site.toml"]);
    assert!(status == 0 && text.contains("3 classes"), "{text}");
}

#[test]
fn an_included_folder_must_exist() {
    let main = format!("include = \"d\"\n{EXAMPLE}");
    let (status, text) = sguard(main, &["policy", "check", "site.toml"]);
    assert!(status == 1 && text.contains("include: d: No such file"), "{text}");
}

fn policy_test(policy: &str, cases: &str) -> (i32, String) {
    beside(
        &[("sguard.toml", policy.as_bytes()), ("cases", cases.as_bytes())],
        &["policy", "test", "cases"],
    )
}

#[test]
fn a_table_of_expected_decisions_passes() {
    assert_eq!(policy_test(EXAMPLE, CASES), (0, "sguard: 3 cases passed, 0 failed\n".into()));
    assert_eq!(
        policy_test(&EXAMPLE.replace("\"enforce\"", "\"observe\""), &CASES.replace('\n', "\r\n")).0,
        0
    );
}

#[test]
fn each_kind_of_difference_from_an_expected_decision_fails() {
    for (policy, cases, said) in [
        (
            EXAMPLE.replace("groups =", "#"),
            CASES.into(),
            "\"a-student-is-refused\": admitted, and was expected",
        ),
        (
            EXAMPLE.replace("\"clinical\"", "\"other\""),
            CASES.into(),
            "refused: class \"phi\" is only for",
        ),
        (
            EXAMPLE.replace("\"trial42\"", "\"other\""),
            CASES.into(),
            "the class is public, not \"phi\"",
        ),
        (
            EXAMPLE.replace("\"secure\"", "\"other\""),
            CASES.into(),
            "the partition is other, not \"secure\"",
        ),
        (EXAMPLE.into(), CASES.replace("phi.groups", "phi.qos"), "the rule is class.phi.groups"),
        (EXAMPLE.into(), CASES.replace("expect_rule", "expect_rul"), "cases:20: unknown key"),
        (EXAMPLE.into(), "version = 1".into(), "a table such as [case.first]"),
    ] {
        let (status, text) = policy_test(&policy, &cases);
        assert!(status == 1 && text.contains(said), "{text}");
    }
}

fn replay(jobs: &str) -> (i32, String) {
    beside(
        &[("sguard.toml", EXAMPLE.as_bytes()), ("jobs", jobs.as_bytes())],
        &["--json", "policy", "replay", "jobs"],
    )
}

#[test]
fn replay_reads_sacct_as_it_is_saved() {
    let clean = "JobID|User|Account|Partition\n1|root|lab|open\n1.batch||lab|\n2|root|lab|secure\n3_1|root|trial42|secure\n";
    let (status, text) = replay(clean);
    assert_eq!((status, &json(&text)["jobs"], &json(&text)["refused"]), (1, &3.into(), &2.into()));
    assert_eq!(
        json(&text)["refusals"][0],
        serde_json::json!({ "rule": "class.phi.groups", "user": "root", "account": "trial42", "count": 1, "jobs": ["3_1"] })
    );
    for saved in [
        format!("\u{feff}\n{}", clean.replace('\n', "\r\n\r\n")),
        clean.replace('\n', "|\n"),
        clean.to_lowercase(),
    ] {
        assert_eq!(replay(&saved), (status, text.clone()), "{saved}");
    }
}

#[test]
fn replay_names_what_it_cannot_read() {
    for (jobs, cause) in [
        ("", "there is no header"),
        ("1|root|open\n", "line 1: the header has no column User"),
        ("User|Partition\nroot|a|b\n", "line 2: it has 3 fields"),
        ("User Partition\n---- ---------\nroo+ open\n", "line 3: sacct has cut User short"),
        (&"x".repeat(2 << 20), "longer than 1 MiB"),
    ] {
        let (status, text) = replay(jobs);
        assert!(status == 1 && text.contains(cause), "{text}");
    }
}

const KERNEL_LOG: &[u8] = b"\xef\xbb\xbf[1.0] NVRM: Xid (PCI:0000:3B:00): 79, x\r\n\r\n\xff\n\
                       [2.0] nvidia-nvswitch0: SXid (PCI:0000:05:00.0): 22013, Non-fatal, x";

#[test]
fn a_kernel_log_is_replayed_as_it_was_saved() {
    let (status, shown) = beside(&[("log", KERNEL_LOG)], &["health", "replay", "--json", "log"]);
    let expected = r#"{"line": 1, "xid": 79, "pci": "0000:3b:00", "action": "drain"}
{"line": 4, "sxid": 22013, "pci": "0000:05:00", "action": "warn"}
"#;
    assert_eq!((status, shown.as_str()), (1, expected));
}

#[test]
fn a_kernel_log_is_judged_by_the_policy() {
    let lenient = format!("{EXAMPLE}[health]\nwarn_xids = [79]");
    let files = [("log", KERNEL_LOG), ("site.toml", lenient.as_bytes())];
    let (status, shown) = beside(&files, &["health", "replay", "--policy=site.toml", "log"]);
    assert!(status == 0 && shown.ends_with("2 faults, of which 0 would drain the node\n"));
}

#[test]
fn a_packed_kernel_log_is_refused() {
    let files = [("log.gz", &b"\x1f\x8b\x08\0"[..])];
    assert!(beside(&files, &["health", "replay", "log.gz"]).1.contains("unpack it"));
}

#[test]
fn a_scan_ends_quietly_when_its_reader_has_gone() {
    let dir = tempfile::tempdir().unwrap();
    // More findings than the output's buffer holds, so that a write fails during the scan.
    (0..500).for_each(|name| fs::write(dir.path().join(name.to_string()), "123-45-6789").unwrap());
    let (_, closed_pipe) = std::io::pipe().unwrap();
    let mut command = Command::new(env!("CARGO_BIN_EXE_sguard"));
    command.args(["data", "scan"]).arg(dir.path()).env("SLURM_CONF", dir.path().join("slurm.conf"));
    let output = command.stdout(closed_pipe).output().unwrap();
    assert_eq!((output.status.code(), &output.stderr[..]), (Some(1), &b""[..]));
}

const WITH_SOURCE: &str = "source = '/vault/trial'";

/// A folder with the empty folder `trial` in it, and a policy that has that as a store with `keys`.
fn with_store(keys: &str) -> (tempfile::TempDir, String) {
    let dir = tempfile::tempdir().unwrap();
    let store = dir.path().join("trial");
    fs::create_dir(&store).unwrap();
    let policy = format!(
        "version = 1\n[class.c]\npartitions = ['p']\n[store.trial]\nclass = 'c'\npath = '{}'\n{keys}\n",
        store.display()
    );
    (dir, policy)
}

fn scan_on_host(policy: &str, path: &Path) -> (i32, String) {
    beside(&[("sguard.toml", policy.as_bytes())], &["data", "scan", path.to_str().unwrap()])
}

fn assert_not_read((status, shown): (i32, String)) {
    let parts = ["trial: not read: store \"trial\" is closed", "with sudo", "1 not read"];
    assert!(status == 1 && parts.iter().all(|it| shown.contains(it)), "{shown}");
}

#[test]
fn a_closed_store_that_looks_empty_does_not_pass_a_scan() {
    for keys in [WITH_SOURCE, "closed_by_server = true"] {
        let (dir, policy) = with_store(keys);
        assert_not_read(scan_on_host(&policy, dir.path()));
        assert_not_read(scan_on_host(&policy, &dir.path().join("trial")));
    }
    // An open store can really be empty.
    let (dir, policy) = with_store("");
    assert_eq!(scan_on_host(&policy, dir.path()).0, 0);
}

#[test]
fn a_stray_file_does_not_pass_for_the_files_of_a_source() {
    let scan = |keys| {
        let (dir, policy) = with_store(keys);
        fs::write(dir.path().join("trial/notes"), "fine").unwrap();
        scan_on_host(&policy, dir.path())
    };
    assert_not_read(scan(WITH_SOURCE));
    // Without a source, the files are the store's own.
    assert_eq!(scan("closed_by_server = true").0, 0);
}

#[test]
fn a_scans_policy_option_gives_only_the_patterns() {
    let (dir, closed) = with_store(WITH_SOURCE);
    fs::write(dir.path().join("notes"), "MRN-123456").unwrap();
    let open = closed.replace(WITH_SOURCE, "");
    let scan = |host: &str, draft: &str| {
        let draft = format!("{draft}[pattern.mrn]\nregex = 'MRN-[0-9]+'\n");
        let files = [("sguard.toml", host.as_bytes()), ("draft.toml", draft.as_bytes())];
        beside(&files, &["data", "scan", "--policy=draft.toml", dir.path().to_str().unwrap()])
    };
    assert_not_read(scan(&closed, &open));
    let (_, shown) = scan(&open, &closed);
    assert!(shown.contains("notes: 1 pattern.mrn") && shown.contains("0 not read"), "{shown}");
}
