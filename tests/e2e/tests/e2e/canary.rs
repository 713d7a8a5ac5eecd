//! `sguard doctor --canary`, on a sound cluster and with each protection broken.

use serde_json::Value;
use sguard_e2e::{Cluster, EXAMPLE_POLICY, without_source};

/// Each of the canary's findings, as `LEVEL CHECK: MESSAGE`.
fn canary(cluster: &Cluster, options: &str) -> String {
    let run = cluster.on("controller", &format!("sguard doctor --json --canary {options}"));
    let report: Value = serde_json::from_str(&run.stdout).unwrap_or_else(|_| panic!("{run:#?}"));
    let rows = report["findings"]
        .as_array()
        .unwrap()
        .iter()
        .map(|row| ["level", "check", "message"].map(|key| row[key].as_str().unwrap()));
    let shown = rows
        .filter(|[_, check, _]| check.starts_with("canary"))
        .map(|[level, check, message]| format!("{level} {check}: {message}\n"));
    let shown = String::from_iter(shown);
    assert!(!shown.contains("error") || run.status == 1, "{run:#?}");
    shown
}

#[track_caller]
fn assert_has(shown: String, parts: &[&str]) {
    assert!(parts.iter().all(|part| shown.contains(part)), "{shown}");
}

#[test]
fn a_canary_that_passes_is_on_record() {
    let cluster = Cluster::start();
    let shown = canary(&cluster, "");
    assert!(shown.lines().map(|line| &line[..2]).eq(["ok"; 3]), "{shown}");
    assert_has(
        shown,
        &[
            "write to its home, connect to the controller, see store \"trial\"",
            "scratch key destroyed; 1 GPU",
        ],
    );
    assert_eq!(cluster.record("doctor", "passed")["sguard.details"]["canary"], true);
    assert_has(
        cluster.admin(
            "sguard report --from 2020-01-01 --to 2100-01-01 -o /tmp/r.html; cat /tmp/r.html",
        ),
        &["with canary jobs"],
    );
    assert_eq!(
        cluster
            .admin("ls -A /home/clinician; find /vault/trial -name '*canary*'; squeue --noheader"),
        ""
    );
}

#[test]
fn a_canary_says_what_it_could_not_prove() {
    let cluster = Cluster::start();
    assert_has(
        canary(&cluster, "--canary-user=student"),
        &["error canary: student may use no sensitive class"],
    );
    cluster.admin("chmod 555 /home/clinician");
    cluster.edit_policy(r#"printf '[class.fin]\nsensitive = true\npartitions = ["secure"]\ngroups = ["finance"]' >>sguard.toml"#);
    assert_has(
        canary(&cluster, ""),
        &[
            "class fin is not proven",
            "warning canary-confinement",
            "not proven that no job could write to its home",
        ],
    );
}

#[test]
fn a_wipe_that_fails_fails_the_canary() {
    let cluster = Cluster::start();
    cluster.admin("for node in secure{1,2}; do sguard-sandbox inject $node stuck-bit; done");
    assert_has(canary(&cluster, ""), &["error canary-wipe", "failed"]);
    assert_eq!(cluster.record("doctor", "failed: canary-wipe")["event.outcome"], "failure");
}

#[test]
fn it_finds_a_job_that_is_not_refused_or_not_confined() {
    // Without its view a job would not find a store that has a source.
    let cluster = Cluster::with_policy(&without_source(EXAMPLE_POLICY, "closed_by_server = true"));
    ["secure1", "secure2"].iter().for_each(|node| cluster.stop_healthd(node));
    let undo =
        "sed -i 's/,\"view\":{[^}]*}//; s/,\"has_firewall\":true//' /var/lib/sguard/jobs/*.json";
    cluster.wrap("prolog", &format!("$real; {undo}"));
    let leaks = [
        "a job could write to its home",
        "a job could connect to the controller",
        "a job could see store \"trial\"",
    ];
    assert_has(
        canary(&cluster, "--canary-wait=5s"),
        &[&leaks[..], &["has sent no receipt"]].concat(),
    );

    cluster.admin("sed -i /^JobSubmitPlugins/d $SLURM_CONF");
    cluster.restart_slurmctld();
    assert_has(canary(&cluster, "--canary-wait=2s"), &["error canary-refusal", "was NOT refused"]);
    cluster.until("test -z \"$(squeue --noheader)\"");
}

#[test]
fn it_proves_a_class_without_a_console_by_a_batch_job() {
    let cluster = Cluster::with_phi("console = \"none\"", "");
    let shown = canary(&cluster, "");
    assert!(shown.lines().map(|line| &line[..2]).eq(["ok"; 3]), "{shown}");
    assert_eq!(cluster.admin("ls -A /vault/trial"), "sguard-home");
}
