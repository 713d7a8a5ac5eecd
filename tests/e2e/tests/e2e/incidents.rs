//! What follows a drain, and the quarantine.

use sguard_e2e::{Cluster, MARKER, PHI};

const HOOK: &str =
    r#"hook = ["/bin/sh", "-c", "echo $SGUARD_EVENT $SGUARD_NODE $SGUARD_SIGNAL >>/data/hook"]"#;

#[test]
fn the_job_on_the_failed_gpu_is_requeued_one_spare_comes_in_and_the_hook_hears_of_it() {
    let cluster =
        Cluster::with_health(&format!("[incident]\nrequeue = true\nspares = [\"open2\"]\n{HOOK}"));
    cluster.wait_for_reason("open2", "sguard: spare");
    // The spare is of another partition.
    cluster.inject("secure1", &["ecc"]);
    cluster.metric("controller", &["sguard_nodes{standing=\"faulty\"} 1"]);
    assert_eq!(cluster.reason("open2"), "sguard: spare");

    let script =
        "--gpus=1 --wrap='echo $SLURMD_NODENAME >>/data/public/ran.$SLURM_JOB_ID; exec sleep 500'";
    let [spared, hit] = [0, 1].map(|gpu| {
        let job = cluster.submit("student", script);
        cluster.metric("open1", &[&format!("gpu=\"{gpu}\""), &format!("hpc_job=\"{job}\"")]);
        cluster.until(&format!("test -s /data/public/ran.{job}"));
        job
    });
    cluster.inject("open1", &["xid=79 --gpu=1"]);
    assert_eq!(cluster.record("incident", "was requeued: Xid 79")["sguard.job"], hit);
    cluster.record("incident", "open2 is in service, as the spare for open1");
    cluster.bring_back(hit, &format!("grep open2 /data/public/ran.{hit}"));
    assert!(cluster.job(hit, "admin_comment").contains("a GPU that it had on open1 has failed"));
    assert_eq!(["State", "RestartCnt"].map(|field| cluster.job(spared, field)), ["RUNNING", "0"]);
    for line in ["drain open1 xid", "requeue open1 xid", "spare open2", "drain secure1 ecc"] {
        cluster.until(&format!("grep -x '{line}' /data/hook"));
    }
    cluster.record("incident", "the hook for \"requeue\" has run");

    cluster.undrain("open1");
    cluster.wait_for_reason("open2", "sguard: spare");
}

#[test]
fn a_hook_that_leaves_a_child_behind_costs_the_daemon_no_thread() {
    const CALLS: usize = 20;
    let hook =
        r#"hook = ["/bin/sh", "-c", "ls /proc/$PPID/task | wc -l >>/data/threads; sleep 500 &"]"#;
    let cluster = Cluster::with_health(&format!("[incident]\n{hook}"));
    // Each unknown Xid is a warning of its own, and so calls the hook.
    for code in 200..200 + CALLS {
        cluster.inject("open1", &[&format!("xid={code}")]);
    }
    cluster.until(&format!("test $(wc -l </data/threads) -ge {CALLS}"));
    let counts = cluster.admin("cat /data/threads");
    let counts = Vec::from_iter(counts.lines().map(|line| line.parse::<usize>().unwrap()));
    // The pool for blocking calls may grow by a few threads.
    assert!(counts[CALLS - 1] < counts[0] + CALLS / 2, "{counts:?}");
}

#[test]
fn a_quarantine_stops_jobs_cuts_users_off_and_keeps_the_evidence_until_it_is_released() {
    let cluster = Cluster::with_health(&format!("[incident]\n{HOOK}"));
    let job = cluster.marked_job("phi", "secure1");
    let reaches_out = || {
        let connect = "runuser -u student -- timeout 2 bash -c ': </dev/tcp/controller/6817'";
        cluster.on("secure1", connect).status == 0
    };
    assert!(reaches_out());
    cluster.user("student", "sguard quarantine secure1").fails_with(&["needs root"]);
    cluster.on("controller", "sguard quarantine nowhere").fails_with(&["nowhere"]);
    cluster
        .on("controller", "sguard quarantine --release secure1")
        .fails_with(&["is not quarantined"]);

    cluster.on("secure1", "sguard quarantine secure1 --reason 'odd logins'").succeeds();
    assert_eq!(cluster.reason("secure1"), "sguard: quarantined: cut off, evidence kept");
    assert_eq!(cluster.job(job, "State"), "SUSPENDED");
    assert!(!reaches_out());
    let details = &cluster.record("quarantine", "the evidence is in")["sguard.details"];
    let [dir, digest] = ["dir", "sha256"].map(|key| details["evidence"][key].as_str().unwrap());
    assert_eq!(details["reason"], "odd logins");
    let check = format!(
        "cd {dir}; sha256sum --quiet -c SHA256SUMS; sha256sum SHA256SUMS | grep {digest}; grep -q slurmstepd processes.jsonl"
    );
    cluster.on("secure1", &check).succeeds();

    // Neither the job's end, nor an admin's wipe or resume, destroys anything.
    cluster.cancel(job);
    cluster.on("secure1", "sguard wipe").fails_with(&["would destroy evidence"]);
    cluster.undrain("secure1");
    cluster.wait_for_reason("secure1", "quarantined");
    cluster.admin("scontrol update NodeName=secure1 State=DRAIN Reason=SEC-42");
    cluster.wait_for_reason("secure1", "SEC-42; sguard: quarantined");
    assert!(cluster.holds_raw("secure1", "gpu*.memory", MARKER));

    cluster.admin("sguard quarantine --release secure1");
    cluster.receipt(job);
    cluster.until("test \"$(sinfo --noheader --nodes=secure1 --format=%E)\" = SEC-42");
    cluster.undrain("secure1");
    cluster.assert_clean("secure1");
    assert!(reaches_out() && cluster.leaks("secure1") == [false; 2]);
}

#[test]
fn a_node_can_be_quarantined_from_another_host() {
    let cluster = Cluster::with_health(&format!("[incident]\n{HOOK}"));
    // From another host: the node follows when it next asks Slurm, as a daemon does at its start.
    let job = cluster.allocate("clinician", &format!("{PHI} -w secure2"));
    cluster.step(job, "true").succeeds();
    cluster.admin("sguard quarantine secure2; grep -x 'quarantine secure2' /data/hook");
    assert_eq!(cluster.job(job, "State"), "SUSPENDED");
    cluster.stop_healthd("secure2");
    cluster.start_daemon("secure2", "sguard-healthd");
    cluster.wait_for_reason("secure2", "evidence kept");
    cluster.on("secure2", "sguard quarantine --release secure2").succeeds();
    assert_eq!([cluster.job(job, "State"), cluster.reason("secure2")], ["RUNNING", "none"]);
}

#[test]
fn a_job_that_ends_just_before_its_quarantine_is_not_said_to_run_on() {
    let cluster = Cluster::start();
    let job = cluster.submit("student", "-w open1 --wrap='exec sleep 500'");
    cluster.until(&format!("squeue -h -t running -j {job} | grep ."));
    // The real scontrol, but only once the job has ended.
    cluster.admin(
        r#"cp /usr/bin/scontrol /tmp/real; cat >/tmp/late <<'END'
#!/bin/sh
[ "$1" != suspend ] || scancel "$2"
exec /tmp/real "$@"
END
        chmod 755 /tmp/late; mount --bind /tmp/late /usr/bin/scontrol"#,
    );
    let said = cluster.admin("sguard quarantine open1 --reason logins");
    assert!(said.contains("is quarantined") && !said.contains("runs on"), "{said}");
    assert_eq!(cluster.finish(job), "CANCELLED");
}
