//! The audit log, as rsyslog gathers it on the controller.

use std::path::Path;

use jiff::{SignedDuration, Timestamp};
use sguard_audit_chain::{Chain, Rotate};
use sguard_e2e::DiskFault::ReadOnly;
use sguard_e2e::{Cluster, PHI, blocks, wait_for};
use sguard_policy::AuditSettings;

const OWN: &str = "/var/lib/sguard/audit";

fn cluster_after_one_job(tables: &str) -> Cluster {
    let cluster = Cluster::unconfined("console = \"any\"\negress = \"any\"", tables);
    cluster.user("clinician", "srun --data-class=phi -w secure1 true").succeeds();
    cluster.record("wipe", "scratch key destroyed");
    cluster.record("submit", "admitted");
    cluster
}

#[test]
fn the_log_verifies_until_a_record_is_changed_removed_moved_forged_or_cut() {
    let cluster = cluster_after_one_job("");
    let verified = cluster.admin("sguard audit verify");
    assert!(
        verified.contains("controller: ok, 3 records")
            && verified.contains("secure1: ok, 4 records"),
        "{verified}"
    );
    let log = cluster.admin("echo /var/log/sguard/secure1/*");
    cluster.on("secure1", &format!("sguard audit verify {OWN}; cp -r {OWN} /data/own")).succeeds();
    cluster.admin(&format!("cmp {log} /data/own/secure1/*.jsonl; cp {log} /tmp/intact"));
    cluster.admin("sguard audit verify --json >/tmp/noted.json; cp -r /var/log/sguard /tmp/copy");

    let manual = blocks("docs/records.md", "bash").remove(0);
    let by_hand = format!(
        "cd /tmp; key=$(grep secure1 /etc/slurm/sguard.keys | cut -d' ' -f4); line=$(sed -n $edit intact); {manual}"
    );
    assert!(
        cluster.admin(&format!("edit=3p; {by_hand}")).ends_with("Signature Verified Successfully")
    );
    cluster.on("controller", &format!("edit=3s/phi/pho/p; {by_hand}")).fails_with(&["Failure"]);

    let rehash = r#"line=$(sed '4!d; s/success/failure/; s/,"event.hash".*//' /tmp/intact); head -3 /tmp/intact
        echo "$line,\"event.hash\":\"$(printf %s "$line" | sha256sum | cut -c -64)\"}""#;
    for (edit, finding) in [
        (
            "sed 3s/clinician/clinicias/ /tmp/intact",
            format!("record 3 was changed: it does not match its hash ({log}:3)"),
        ),
        ("sed 3d /tmp/intact", "record 3 is missing".into()),
        (rehash, "record 4 is not signed with the enrolled key".into()),
        ("sed '2{h;d};3G' /tmp/intact", "record 2 is out of order".into()),
    ] {
        let damaged =
            cluster.on("controller", &format!("{{ {edit}; }} >{log}; sguard audit verify"));
        assert_eq!(damaged.status, 1);
        damaged.fails_with(&[&format!("secure1: {finding}"), "does NOT verify", "controller: ok"]);
    }
    let report = cluster.on("controller", "sguard audit verify --json").stdout;
    let report: serde_json::Value = serde_json::from_str(&report).unwrap();
    assert_eq!(
        (&report["intact"], &report["hosts"][3]["findings"][0]["fault"]),
        (&false.into(), &"out_of_order".into())
    );

    // An auditor has the copy and the public keys, and nothing of the cluster.
    cluster.admin(
        "sed -i 4d /tmp/copy/secure1/*; chown -R student /tmp/copy; chmod -R a+rX /data/own",
    );
    let verify = "runuser -u student -- env SLURM_CONF=/none sguard audit verify /tmp/copy";
    cluster.on("controller", verify).fails_with(&["no keys are enrolled", "--keys"]);
    let verify = format!("{verify} --keys /etc/slurm/sguard.keys");
    cluster.admin(&verify);
    for other in ["/data/own", "/tmp/noted.json"] {
        let against = cluster.on("controller", &format!("{verify} --against {other}"));
        against.fails_with(&["secure1: the chain is truncated: record 4 is missing"]);
    }
    cluster
        .on("controller", &format!("rm -r /tmp/copy/open2; {verify}"))
        .fails_with(&["open2 holds no records"]);
}

#[test]
fn the_controller_raises_an_alarm_for_a_silent_host() {
    let cluster = cluster_after_one_job("[audit]\nsilent_seconds = 6");
    cluster.stop_healthd("secure1");
    cluster.metric("controller", &["sguard_audit_silent{host=\"secure1\"} 1"]);
    cluster.metric("controller", &["sguard_audit_silent{host=\"open1\"} 0"]);
    cluster.on("controller", "sguard audit verify").fails_with(&["secure1: silent since record"]);
}

#[test]
fn the_controller_raises_an_alarm_for_a_cut_tail() {
    let cluster = cluster_after_one_job("[audit]\nsilent_seconds = 6");
    cluster.stop_healthd("secure1");
    cluster.metric("controller", &["sguard_audit_silent{host=\"secure1\"} 1"]);
    let log = "/var/log/sguard/secure1/*";
    cluster.until(&format!(
        "grep $(tail -n 1 {log} | tail -c 67 | head -c 64) /var/lib/sguard/anchors.json"
    ));
    cluster.metric("controller", &["sguard_audit_findings{host=\"secure1\"} 0"]);
    cluster.admin(&format!("head -n -1 {log} >/tmp/cut; cp /tmp/cut {log}"));
    cluster.metric("controller", &["sguard_audit_findings{host=\"secure1\"} 1"]);
    cluster
        .on("controller", "sguard audit verify")
        .fails_with(&["secure1: the chain is truncated"]);

    // As the runbook has it.
    cluster.admin(&format!("sguard-sandbox on secure1 -- tar -cC {OWN} --exclude=forwarded secure1 | tar -xC /var/log/sguard"));
    cluster.start_daemon("secure1", "sguard-healthd");
    cluster.metric("controller", &["sguard_audit_findings{host=\"secure1\"} 0"]);
    cluster.until("sguard audit verify");
}

/// A host whose four files began 200, 150, 100 and 50 days ago. Gives its key.
fn make_old_host(central: &Path) -> String {
    let own = tempfile::tempdir().unwrap();
    let (chain, days) = (Chain::new(&own.path().join("log"), "old"), |count: i64| {
        SignedDuration::from_hours(24 * count)
    });
    let settings = AuditSettings { retention_days: Some(30), ..AuditSettings::default() };
    let at = |ago| {
        let mut open = chain.open(Timestamp::now() - days(ago)).unwrap();
        open.keep_up(&settings, Rotate::IfDue).unwrap();
        open.signer.public.to_string()
    };
    let [key, ..] = [200, 150, 100, 50].map(at);
    let mut copy = std::process::Command::new("cp");
    assert!(
        copy.arg("-a").arg(own.path().join("log/old")).arg(central).status().unwrap().success()
    );
    key
}

#[test]
fn the_log_verifies_after_files_and_keys_rotate() {
    let cluster = cluster_after_one_job("[audit]\nretention_days = 30");
    cluster.on("secure1", "sguard audit rotate; sguard audit key --rotate >/data/key").succeeds();
    cluster.until("sguard audit verify | grep 'secure1: .* the host has a new key'");
    assert!(cluster.admin("sguard audit enroll </data/key").contains("1 new key in"));
    assert!(cluster.admin("sguard audit enroll /data/key").contains("0 new keys"));
    cluster.record("command", "enrolled keys of secure1");
    cluster.admin("sguard audit verify");

    let file = cluster.admin("cd /var/log/sguard/secure1; set -- *; test $# = 3; rm $2; echo $2");
    cluster
        .on("controller", "sguard audit verify")
        .fails_with(&[&format!("secure1: the file {file} is missing")]);
}

#[test]
fn the_log_verifies_after_old_files_expire() {
    let cluster = cluster_after_one_job("[audit]\nretention_days = 30");
    let key = make_old_host(&cluster.path("/var/log/sguard"));
    cluster.admin(&format!(
        "echo retired old >>/etc/slurm/sguard.keys; echo {key} | sguard audit enroll"
    ));
    cluster.until(
        "sguard audit show --event checkpoint | grep 'deleted 2 files of old after the retention period'",
    );
    assert_eq!(
        cluster.admin("sguard audit verify >/dev/null; ls /var/log/sguard/old | wc -l"),
        "2"
    );
}

fn fill(dir: &str) -> String {
    format!("mount -o remount,size=1m {dir}; cat /dev/zero >{dir}/filler || true")
}

#[test]
fn a_full_disk_on_the_controller_stops_sensitive_jobs_with_an_alarm() {
    let cluster = Cluster::unconfined("", "");

    let try_phi = format!("runuser -u clinician -- sbatch --test-only {PHI} --wrap=true 2>&1");
    for dir in ["/var/spool/sguard", "/var/lib/sguard", "/var/log/sguard"] {
        cluster.admin(&fill(dir));
        cluster.until(&format!("{try_phi} | grep 'the audit log cannot be written'"));
        cluster.metric("controller", &["sguard_audit_disk_full 1"]);
        cluster.submit("student", "--hold --wrap=true");
        cluster.admin(&format!("rm {dir}/filler"));
        cluster.until(&try_phi);
    }
    cluster.until("test $(sguard audit show --user student --event submit | wc -l) = 3");

    cluster.admin(&format!("{}; {}", fill("/var/spool/sguard"), fill("/var/log/sguard")));
    let said = ["the disk of /var/spool/sguard is full", "the disk of /var/log/sguard is full"];
    cluster.on("controller", "sguard doctor --only audit-disk").fails_with(&said);
}

#[test]
fn a_full_disk_on_a_node_stops_sensitive_jobs_unless_the_policy_lets_them_run() {
    let cluster = Cluster::unconfined("", "");
    cluster.on("secure1", "mount -t tmpfs -o size=1m,mode=700 none /var/spool/sguard; fallocate -l 1000k /var/spool/sguard/filler").succeeds();
    cluster.assert_cannot_start_on("secure1", &["the disk of /var/spool/sguard is full"]);
    cluster.edit_policy("printf '[audit]\\nwhen_full = \"run\"' >>sguard.toml");
    cluster.until("scontrol show node secure1 | grep 'a fault that stops no job here: audit log'");
    cluster.until_all_answer("secure1");
    cluster.srun("clinician", &format!("{PHI} -w secure1"), "true").succeeds();

    // One disk's fault does not hide another's.
    cluster.receipt(cluster.admin("squeue -h -t all -o %i | sort -n | tail -1").parse().unwrap());
    cluster.break_dir("secure1", "/var/lib/sguard", ReadOnly);
    let said = ["the disk of /var/spool/sguard is full", "cannot be written: Read-only"];
    cluster.on("secure1", "sguard doctor --only audit-disk").fails_with(&said);
}

#[test]
fn a_node_with_full_disks_runs_ordinary_jobs_and_keeps_or_counts_each_record() {
    let cluster = Cluster::unconfined("", "");
    let run = |count| {
        let jobs = format!("for _ in {{1..{count}}}; do srun -w open1 true; done");
        cluster.user("student", &jobs).succeeds();
        cluster.until("test -z \"$(squeue -h)\"");
    };
    let lost = |count| format!("sguard_audit_lost_records_total {count}");
    let disks = ["/var/spool/sguard", "/var/lib/sguard/audit"];
    // The chain gets a disk of its own, so that the job records still have room.
    let own_disk = format!(
        "cp -a {OWN} /tmp; mount -t tmpfs -o mode=700 none {OWN}; cp -a /tmp/audit/. {OWN}"
    );
    cluster.stop_healthd("open1");
    cluster.on("open1", &format!("{own_disk}; {}", disks.map(fill).join("; "))).succeeds();
    cluster.start_daemon("open1", "sguard-healthd");
    run(3);
    cluster.on("open1", "grep -q '\"start\"' /run/sguard/spool/*").succeeds();
    wait_for("the count of the records in memory", || {
        let line = cluster.metric("open1", &["sguard_audit_records_at_risk "]);
        line.split_once(' ')?.1.parse::<u64>().ok().filter(|&count| count > 0)
    });
    cluster.on("open1", &format!("rm {OWN}/filler")).succeeds();
    cluster.until("test $(sguard audit show --node open1 --event start,end | wc -l) = 6");
    cluster.metric("open1", &[&lost(0)]);
    cluster.admin("sguard audit verify");

    // Memory is full too.
    cluster
        .on("open1", "mount -o remount,size=8m /run; cat /dev/zero >/run/filler || true")
        .succeeds();
    cluster.on("open1", "truncate -s -200K /run/filler").succeeds();
    run(2);
    cluster.metric("open1", &[&lost(4)]);
    cluster.on("open1", "rm /run/filler /var/spool/sguard/filler").succeeds();
    cluster.until("{ sguard audit verify || true; } | grep 'open1: lost 4 records'");
    cluster.on("controller", "sguard audit verify").fails_with(&["does NOT verify"]);
    assert_eq!(
        cluster.on("controller", "cd /tmp; sguard report --from 2020-01-01 --to 2100-01-01").status,
        1
    );
    let report: serde_json::Value =
        serde_json::from_str(&cluster.admin("cat /tmp/sguard-report.json")).unwrap();
    // The daemon records losses as it learns of them, so in one record or in several.
    let lost_in = |gap: &serde_json::Value| {
        assert!(gap["kind"] == "record_gap" && gap["time"].is_string(), "{gap}");
        gap["text"].as_str().unwrap().split(' ').nth(1).unwrap().parse::<u64>().unwrap()
    };
    assert_eq!(report["exceptions"].as_array().unwrap().iter().map(lost_in).sum::<u64>(), 4);
}

#[test]
fn records_that_a_reboot_takes_from_a_host_with_a_read_only_disk_are_a_finding() {
    let cluster = Cluster::unconfined("", "");
    let disks = ["/var/spool/sguard", "/var/lib/sguard"];
    let in_slurm =
        "sinfo -Nh -n open1 -O Comment:999 | sed -n 's/.*sguard-at-risk=\\([0-9]*\\).*/\\1/p'";
    let in_file = "stat -c %s /var/spool/slurmctld/sguard/controller.at-risk 2>/dev/null || true";
    // The controller comes first: after a submission, slurmctld has the spool open for writing.
    for (host, daemon, note) in
        [("controller", "sguard-controld", in_file), ("open1", "sguard-healthd", in_slurm)]
    {
        let pid_file = format!("/run/sguard/{daemon}.pid");
        disks.iter().for_each(|dir| cluster.break_dir(host, dir, ReadOnly));
        // The controller records the submission, and the node its start fault.
        cluster.submit("student", "--hold --wrap=true");
        let waiting = || {
            let counted = cluster.on(host, "cat /run/sguard/spool/*.jsonl | grep -c .").stdout;
            counted.trim().parse::<u64>().unwrap()
        };
        let noted = wait_for("the note off the host", || {
            cluster.admin(note).parse().ok().filter(|&count| count == waiting())
        });

        let said = ["/var/spool/sguard cannot be written: Read-only", "a reboot would take"];
        cluster.on(host, "sguard doctor --only audit-disk").fails_with(&said);

        // A restart of the daemon alone loses nothing.
        cluster.kill(host, &pid_file);
        let shown = cluster.admin("sguard doctor --only faulty-nodes");
        assert_eq!(shown.contains("not checked"), host == "controller", "{shown}");
        cluster.start_daemon(host, daemon);
        cluster.metric(host, &["sguard_audit_lost_records_total 0"]);

        cluster.kill(host, &pid_file);
        // The daemon may not have noted the records of its own last moments.
        let in_memory = waiting();
        cluster.on(host, "rm /run/sguard/spool/*").succeeds();
        disks.iter().for_each(|dir| cluster.repair_dir(host, dir, ReadOnly));
        cluster.start_daemon(host, daemon);
        let lost = wait_for("the finding", || {
            let shown = cluster.on("controller", "sguard audit verify").stdout;
            shown.split_once(&format!("{host}: lost "))?.1.split(' ').next()?.parse().ok()
        });
        assert!((noted..=in_memory).contains(&lost), "{lost} of {noted} to {in_memory}");
        cluster.until(&format!("test -z \"$({note})\""));
    }
}

#[test]
fn a_full_disk_stops_all_jobs_where_the_policy_says_so() {
    let cluster = Cluster::unconfined("", "[audit]\nwhen_full = \"refuse-all\"");
    cluster.admin(&fill("/var/log/sguard"));
    let try_public = "runuser -u student -- sbatch --test-only --wrap=true 2>&1";
    cluster.until(&format!(
        "for _ in {{1..20}}; do {try_public} || true; done | grep 'its disk is full'"
    ));
    cluster.admin(&format!(
        "for _ in {{1..20}}; do {try_public} || true; done; rm /var/log/sguard/filler"
    ));
    cluster.metric("controller", &["sguard_audit_disk_full 0"]);
    cluster.until(&format!("sguard audit verify --against {OWN}"));
    let most = cluster.metric("controller", &["sguard_refusals_of_one_user"]);
    assert!(most.split_once(' ').unwrap().1.parse::<u32>().unwrap() > 20, "{most}");
}

#[test]
fn show_answers_each_question_and_holds_nothing_that_the_user_named() {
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

    cluster.record("end", "nothing to wipe");
    let sudo = "gpasswd -a analyst sguard-auditor
        runuser -u analyst -- sudo sguard explain --account=MRN-4711 || true
        runuser -u analyst -- sudo sguard audit verify
        SUDO_UID=20004 sguard shell -- grep MRN-4711 || true";
    cluster.admin(sudo);
    assert_eq!(cluster.record("command", "ran: sguard audit verify")["user.name"], "analyst");
    assert_eq!(cluster.on("controller", "grep -r MRN /var/log/sguard").status, 1);

    for (filter, actions) in [
        ("--user student", "submit start end"),
        ("--user 20002", "command command"),
        ("--class PHI", "submit modify start wipe"),
        ("--store trial", "start"),
        ("--node secure1", "policy start wipe"),
        ("--event Wipe,modify", "modify wipe"),
        (&format!("--job {job} --event submit"), "submit"),
        (
            "--user student --from 2020-01-01 --to $(date -ud tomorrow +%F) --node controller",
            "submit",
        ),
        ("--to 2020-01-01", ""),
        ("--from $(date -ud '1 hour' +%FT%T)", ""),
    ] {
        let shown =
            cluster.admin(&format!("sguard audit show {filter} | awk '{{print $3}}' | xargs"));
        assert_eq!(shown, actions, "{filter}");
    }
}
