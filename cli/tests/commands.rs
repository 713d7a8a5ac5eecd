//! The commands that need no cluster.

use std::fs;
use std::process::Command;

const EXAMPLE: &str = include_str!("../../slurm-conf/sguard.toml");

/// Runs `sguard` beside a file `site.toml`; gives its exit status and all that it printed.
fn sguard(policy: impl AsRef<[u8]>, arguments: &[&str]) -> (i32, String) {
    let dir = tempfile::tempdir().unwrap();
    fs::write(dir.path().join("site.toml"), policy).unwrap();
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
fn a_valid_policy_passes_and_is_shown_with_its_defaults() {
    let (status, text) = sguard(EXAMPLE, &["policy", "check", "site.toml"]);
    assert!(status == 0 && text.contains("does not enforce confine, egress"), "{text}");

    let (_, text) = sguard(EXAMPLE, &["policy", "show", "site.toml"]);
    assert!(text.contains("scratch        encrypted\n"), "{text}");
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
