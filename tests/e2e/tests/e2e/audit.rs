//! The audit log, as rsyslog gathers it on the controller.

use sguard_e2e::Cluster;

const LOG: &str = "/var/log/sguard/secure1/audit.jsonl";

fn cluster_after_one_job() -> Cluster {
    let cluster = Cluster::unconfined("", "");
    cluster.user("clinician", "srun --data-class=phi true").succeeds();
    cluster.record("wipe", "scratch key destroyed");
    cluster.record("submit", "admitted");
    cluster
}

#[test]
fn the_log_verifies_until_a_record_is_changed_removed_or_moved() {
    let cluster = cluster_after_one_job();
    let verified = cluster.admin("sguard audit verify");
    assert!(
        verified.contains("controller: ok, 2 record(s)")
            && verified.contains("secure1: ok, 3 record(s)"),
        "{verified}"
    );
    let own_copy =
        cluster.on("secure1", "cat /var/lib/sguard/audit/secure1/audit.jsonl").succeeds();
    assert_eq!(cluster.admin(&format!("cp {LOG} /tmp/intact; cat {LOG}")), own_copy);

    for (edit, finding) in [
        (
            "2s/clinician/clinicias/",
            format!("secure1: record 2 was changed: it does not match its hash ({LOG}:2)"),
        ),
        ("2d", "secure1: record 2 is missing".into()),
        ("2{h;d};3G", "secure1: record 2 is out of order".into()),
    ] {
        let damaged = cluster
            .on("controller", &format!("sed '{edit}' /tmp/intact >{LOG}; sguard audit verify"));
        assert_eq!(damaged.status, 1);
        damaged.fails_with(&[&finding, "does NOT verify", "controller: ok"]);
    }
    let report = cluster.on("controller", "sguard audit verify --json").stdout;
    let report: serde_json::Value = serde_json::from_str(&report).unwrap();
    assert_eq!(
        (&report["intact"], &report["hosts"][3]["findings"][0]["fault"]),
        (&false.into(), &"out_of_order".into())
    );
}

#[test]
fn show_tells_one_jobs_story_and_holds_nothing_that_the_user_named() {
    let cluster = Cluster::unconfined("", "");
    cluster.submit("student", "--wrap=true");
    let job = cluster.submit(
        "clinician",
        "--hold --data-class=phi -J MRN-4711 --comment=MRN-4711 -o MRN-4711 --wrap='true MRN-4711'",
    );
    cluster
        .user("clinician", &format!("scontrol update JobId={job} Partition=open"))
        .fails_with(&["denied"]);
    cluster.admin(&format!("scontrol release {job}"));
    cluster.record("wipe", "scratch key destroyed");
    cluster.record("modify", "refused");

    let story =
        cluster.admin(&format!("sguard audit show --job {job} | awk '{{print $2, $3, $4}}'"));
    assert_eq!(
        story,
        "controller submit ok\ncontroller modify FAIL\nsecure1 start ok\nsecure1 wipe ok"
    );
    cluster.on("controller", "sguard audit show --job 99").fails_with(&["no record of job 99"]);
    assert_eq!(cluster.on("controller", "grep -r MRN /var/log/sguard").status, 1);
}

#[test]
fn records_from_an_outage_of_rsyslog_arrive_afterwards() {
    let cluster = Cluster::unconfined("", "");
    for host in ["secure1", "controller"] {
        cluster.stop(host, "/run/rsyslogd.pid");
    }
    cluster.user("clinician", "srun --data-class=phi -w secure1 true").succeeds();
    cluster
        .until("sguard-sandbox on secure1 -- sguard audit show /var/lib/sguard/audit | grep wipe");
    for host in ["secure1", "controller"] {
        cluster.on(host, "rsyslogd -f /run/rsyslog.conf").succeeds();
    }
    cluster.record("wipe", "scratch key destroyed");
    cluster.record("submit", "admitted");
    cluster.admin("sguard audit verify");
}

#[test]
fn a_long_record_arrives_whole_and_a_users_line_does_not_arrive() {
    let cluster = Cluster::unconfined("", "");
    let forge = r#"logger --socket /run/sguard/audit.sock -t sguard-audit '{"host.name":"open1"}'"#;
    cluster.user("student", &format!("srun -w open1 {forge}")).succeeds();
    cluster.record("end", "nothing to wipe");

    cluster.admin("for n in $(seq 50); do printf 'é%063d = 1\\n' $n; done | sed 's/^[^ ]*/\"&\"/' >>/etc/slurm/sguard.toml");
    assert!(cluster.record("policy", "rejected").to_string().len() > 8192);
    cluster.until("test $(sguard audit show | grep -c rejected) = 5");
    cluster.admin("sguard audit verify");
}
