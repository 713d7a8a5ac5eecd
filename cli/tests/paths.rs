//! A path that is not UTF-8 is printed in JSON with a replacement character.

use std::ffi::OsStr;
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::process::Command;

use serde_json::Value;

const KEYS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../tests/formats/sguard.keys");

fn odd_name() -> &'static OsStr {
    OsStr::from_bytes(b"odd\xff")
}

/// Runs sguard in `dir`, with the odd name as its last argument.
fn json_of(dir: &Path, arguments: &[&str]) -> Value {
    let mut command = Command::new(env!("CARGO_BIN_EXE_sguard"));
    command.arg("--json").args(arguments).arg(odd_name());
    let output = command.current_dir(dir).env("SLURM_CONF", "/nonexistent").output().unwrap();
    serde_json::from_slice(&output.stdout).unwrap_or_else(|_| panic!("{output:?}"))
}

#[test]
fn the_file_that_keys_are_enrolled_in() {
    let dir = tempfile::tempdir().unwrap();
    let shown = json_of(dir.path(), &["audit", "enroll", KEYS, "--keys"]);
    assert!(shown["file"].as_str().unwrap().ends_with("/odd\u{fffd}"), "{shown}");
}

#[test]
fn the_file_of_a_finding() {
    let dir = tempfile::tempdir().unwrap();
    fs::create_dir_all(dir.path().join(odd_name()).join("empty")).unwrap();
    let shown = json_of(dir.path(), &["audit", "verify", "--keys", KEYS]);
    assert_eq!(shown["hosts"][0]["findings"][0]["file"], "odd\u{fffd}/empty");
}

#[test]
fn the_file_of_a_policy_that_does_not_load() {
    let dir = tempfile::tempdir().unwrap();
    let shown = json_of(dir.path(), &["policy", "check", "--offline"]);
    assert_eq!(shown["file"], "odd\u{fffd}");
    assert_eq!(shown["problems"][0]["file"], "odd\u{fffd}");
}
