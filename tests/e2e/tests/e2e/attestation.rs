//! The shipped verifier on swtpm, and what `sguard-controld` makes of a verifier's word.

use sguard_e2e::{Cluster, PHI, QUICK_HEALTH, VERIFIER, phi_with};

const ATTESTED: &str = "node_requires = [\"attested\"]";
const JOB: &str = "--data-class=phi --chdir=/data/phi --wrap='touch ran'";

/// Has `filter` stand between the verifier and each node, as a hostile node could.
fn filter_answers(cluster: &Cluster, filter: &str) {
    cluster.write(
        "/usr/local/sbin/ssh",
        &format!("#!/bin/bash\nask() {{ /usr/sbin/ssh \"$@\"; }}\n{filter}\n"),
    );
}

#[test]
fn a_quote_that_is_not_the_enrolled_nodes_fresh_one_is_refused() {
    let cluster = Cluster::start();
    let verify = |node: &str| {
        cluster.on("controller", &format!("PATH=/usr/local/sbin:$PATH sguard attest {node}"))
    };
    verify("secure1").fails_with(&["not enrolled", "--enroll secure1"]);
    verify("--enroll secure1").fails_with(&["it has no TPM 2.0"]);
    cluster.enroll_tpms();
    verify("--enroll --pcrs 15 --reason none secure1").fails_with(&["nothing was measured"]);
    filter_answers(&cluster, r#"ask "$@" | tee /run/answer"#);
    assert!(verify("secure1").succeeds().contains("PCR 0, 2, 4, 7, 9 as enrolled"));

    cluster.inject("secure1", &["pcr=7"]);
    filter_answers(&cluster, r#"ask "$@""#);
    verify("secure[1-2]").fails_with(&["secure1: PCR 7 changed", "secure2: its quote is fresh"]);
    let old = |field: &str| format!("$(grep '\"{field}\"' /run/answer)");
    let with_old = |field: &str| format!("sed \"s|.*\\\"{field}\\\".*|{}|\"", old(field));
    let other_node = r#"ask "${@/#secure1/secure2}""#;
    let nonce_of = "nonce=$(grep -o '[0-9a-f]\\{64\\}')";
    for (filter, cause) in [
        ("cat /run/answer".into(), "may be a replay"),
        (
            format!("{nonce_of}; sed -E \"/quote/s/(: .{{89}}).{{64}}/\\1$nonce/\" /run/answer"),
            "tpm2_checkquote failed",
        ),
        (format!("ask \"$@\" | {}", with_old("values")), "not those that its TPM has quoted"),
        (r#"sed 's/,7,/,8,/' | ask "$@""#.into(), "other PCRs than those asked for"),
        (other_node.into(), "another TPM than the enrolled one"),
        (
            format!(
                "grep '\"key\"' /run/answer >/run/key; {other_node} | sed -e '/\"key\"/{{r /run/key' -e 'd}}'"
            ),
            "tpm2_checkquote failed",
        ),
        ("yes".into(), "no quote"),
    ] {
        filter_answers(&cluster, &filter);
        verify("secure1").fails_with(&[cause]);
    }
}

#[test]
fn enrolling_changed_pcrs_takes_an_admin_with_a_reason() {
    let cluster = Cluster::start();
    cluster.enroll_tpms();
    cluster.inject("secure1", &["pcr=7"]);
    cluster.sudo("technician", "attest --enroll secure1").fails_with(&["sguard-admin"]);
    cluster.sudo("manager", "attest --enroll secure1").fails_with(&["PCRs differ", "--reason"]);
    cluster.sudo("manager", "attest --enroll secure1 --reason 'new kernel'").succeeds();
    assert_eq!(cluster.record("attest", "new kernel")["user.name"], "manager");
    cluster.sudo("technician", "attest secure1").succeeds();
}

#[test]
fn a_class_runs_only_on_nodes_that_are_still_attested() {
    let cluster =
        Cluster::with_phi(ATTESTED, &format!("{VERIFIER}every_seconds = 2\n{QUICK_HEALTH}"));
    cluster.record("attest", "secure1 is not attested: secure1: it is not enrolled");
    cluster.admin("scontrol update NodeName=secure[1-2] Comment=sguard-meets=attested");
    let job = cluster.submit("clinician", JOB);
    assert!(cluster.waiting(job).contains("does not meet \"attested\""));
    cluster.enroll_tpms();
    assert_eq!(cluster.finish(job), "COMPLETED");

    cluster.inject("secure1", &["pcr=4"]);
    cluster.record("attest", "secure1 is not attested: secure1: PCR 4 changed");
    cluster.until_unfit("secure1");
    assert_eq!(cluster.srun("clinician", PHI, "hostname").succeeds(), "secure2");
    assert!(cluster.admin("sguard doctor --only trusted-nodes").contains("PCR 4 changed"));
    assert_eq!(cluster.reason("secure1"), "none");
    let (report, page) = cluster.report();
    let verdicts = report["trust"]["nodes"].as_array().unwrap().iter().map(|it| &it["attestation"]);
    assert_eq!(Vec::from_iter(verdicts), ["fail", "pass"]);
    assert!(page.contains("Failed attestations: 3"), "{page}");
}

#[test]
fn no_job_runs_without_the_controllers_word_that_its_nodes_are_attested() {
    let cluster =
        Cluster::with_phi(ATTESTED, &format!("{VERIFIER}every_seconds = 2\n{QUICK_HEALTH}"));
    cluster.enroll_tpms();
    cluster.until("test $(sguard audit show --event attest | grep -c 'is attested') -ge 2");
    cluster.until_unfit("");
    // Slurm takes a PrologSlurmctld that crashed for a success.
    cluster.admin("cd /usr/local/sbin; rm sguard-prolog-ctld; ln -s /bin/true sguard-prolog-ctld");
    cluster.pending_with(
        cluster.submit("clinician", JOB),
        "has not confirmed that its nodes are attested",
    );
    cluster.assert_nothing_ran_or_drained();
}

fn all_attested() -> Cluster {
    let verifier = "[attestation]\ncommand = [\"/usr/bin/true\"]\n";
    let cluster = Cluster::with_phi(ATTESTED, &format!("{verifier}{QUICK_HEALTH}"));
    cluster.record("attest", "secure2 is attested");
    cluster.until_unfit("");
    cluster
}

#[test]
fn a_pass_ends_with_a_reboot_though_the_daemon_is_down() {
    let cluster = all_attested();
    let run_on = |node: &str| cluster.user("clinician", &format!("srun {PHI} -w {node} true"));
    let controld = "/run/sguard/sguard-controld.pid";
    run_on("secure1").succeeds();

    cluster.stop("controller", controld);
    cluster.until_all_idle();
    cluster.stop("secure1", "/run/slurmd.pid");
    let before = cluster.admin("echo $EPOCHSECONDS");
    cluster.on("secure1", "slurmd -b").succeeds();
    let booted = "SLURM_TIME_FORMAT=%s scontrol show node secure1 | grep -Po 'BootTime=\\K[0-9]+'";
    cluster.until(&format!("test $({booted}) -ge $(({before} - 2))"));
    cluster.until_all_idle();
    run_on("secure1").fails_with(&["\"secure1\", which does not meet \"attested\""]);
    run_on("secure2").succeeds();

    cluster.start_daemon("controller", "sguard-controld");
    cluster.record("attest", "the attestation of secure1 has expired: the node has rebooted");
    cluster.until("test $(sguard audit show --event attest | grep -c 'secure1 is attested') = 2");
    cluster.until_unfit("");
    run_on("secure1").succeeds();
}

#[test]
fn a_pass_ends_with_its_time_though_the_daemon_is_down() {
    let cluster = all_attested();
    let run = format!("srun {PHI} true");
    cluster.user("clinician", &run).succeeds();
    cluster.stop("controller", "/run/sguard/sguard-controld.pid");
    cluster
        .admin("sed -i '/^command/a every_seconds = 1\\nvalid_seconds = 2' /etc/slurm/sguard.toml");
    let now = cluster.admin("echo $EPOCHSECONDS");
    cluster.until(&format!("test $EPOCHSECONDS -gt $(({now} + 2))"));
    cluster.user("clinician", &run).fails_with(&["does not meet \"attested\""]);
}

#[test]
fn a_backup_controller_attests_only_once_the_primary_is_gone() {
    let script = "hostname >>/data/verifiers; test ! -e /data/tampered.$SGUARD_NODE";
    let verifier = format!(
        "[attestation]\ncommand = [\"/bin/sh\", \"-c\", \"{script}\"]\nevery_seconds = 1\n"
    );
    let cluster =
        Cluster::with("--backup", &phi_with(ATTESTED, &format!("{verifier}{QUICK_HEALTH}")));
    cluster.until("test $(wc -l </data/verifiers) -ge 6");
    assert_eq!(cluster.admin("sort -u /data/verifiers"), "controller");

    cluster.stop("controller", "/run/slurmctld.pid");
    cluster.stop("controller", "/run/sguard/sguard-controld.pid");
    cluster.admin("touch /data/tampered.secure1");
    assert_eq!(cluster.record("attest", "secure1 is not attested")["host.name"], "backup");
    let job = cluster.submit("clinician", &format!("{JOB} --nodelist=secure1"));
    assert!(cluster.waiting(job).contains("does not meet \"attested\""));
    cluster.admin("test ! -e /vault/trial/ran; rm /data/tampered.secure1");
    assert_eq!(cluster.finish(job), "COMPLETED");
}
