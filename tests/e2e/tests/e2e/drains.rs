//! What a fault does to a node's state in Slurm, and when the node returns.

use sguard_e2e::{Cluster, PHI, wait_for};

#[test]
fn an_admins_reason_is_never_replaced_or_lifted() {
    let cluster = Cluster::with_health("");
    cluster.admin(
        "scontrol update NodeName=open[1-2] State=DRAIN Reason='new fans'
         scontrol update NodeName=secure1 State=DOWN Reason='no power'
         scontrol update NodeName=secure2 State=FAIL Reason='old disk'",
    );
    ["open1", "secure1", "secure2"].iter().for_each(|node| cluster.inject(node, &["ecc"]));
    cluster.inject("open2", &["hot"]);
    cluster.wait_for_reason("secure1", "no power; sguard: GPU0 ECC");
    cluster.admin("scontrol show node secure1 | grep 'State=DOWN.*DRAIN'");
    for node in ["open1", "open2", "secure2"] {
        cluster.record("drain", &format!("{node} was drained already: GPU0"));
    }
    cluster.inject("open2", &["none"]);
    cluster.until("sguard-sandbox on open2 -- sguard health check");
    assert_eq!(cluster.reason("open1"), "new fans");

    cluster.admin("scontrol update NodeName=open1 State=RESUME");
    cluster.wait_for_reason("open1", "sguard: GPU0 ECC");
    cluster.inject("open1", &["hot"]);
    assert!(cluster.wait_for_reason("open1", "; GPU0 hot").starts_with("sguard: GPU0 ECC"));
    assert_eq!(["open2", "secure2"].map(|node| cluster.reason(node)), ["new fans", "old disk"]);
}

#[test]
fn a_drained_node_returns_unless_its_fault_was_seen_under_load() {
    let cluster = Cluster::with_health("");
    let job = cluster.allocate("student", "-w open1 --gpus=1 --account=JaneDoe");
    cluster.srun("student", &format!("--jobid={job}"), "true").succeeds();
    cluster.metric("open1", &[&format!("hpc_job=\"{job}\",account=\"\"")]);
    cluster.admin("scontrol create reservation Nodes=open2 Users=root StartTime=now Duration=60");
    cluster.until("sinfo --noheader --nodes=open2 --format=%t | grep resv");
    ["open1", "open2"].iter().for_each(|node| cluster.inject(node, &["hot"]));
    cluster.wait_for_reason("open1", "[held: seen under load]");
    cluster.wait_for_reason("open2", "[may pass]");
    assert_eq!(cluster.job(job, "State"), "RUNNING");
    cluster.cancel(job);
    ["open1", "open2"].iter().for_each(|node| cluster.inject(node, &["none"]));
    cluster.record("resume", "open2 is back in service; this has cleared: GPU0 hot");
    assert_eq!(cluster.reason("open2"), "none");
    // The daemon has seen the fault clear, and has had its chance to resume the node.
    let polls = || cluster.metric("open1", &["sguard_health_polls_total"]);
    for _ in 0..3 {
        let before = polls();
        wait_for("another poll", || (polls() != before).then_some(()));
    }
    assert!(cluster.reason("open1").contains("held"));
}

#[test]
fn a_node_drains_again_after_a_reboot_that_has_not_helped() {
    let cluster = Cluster::with_health("");
    // Slurm lifts the drain after a reboot that has not helped.
    cluster.inject("secure1", &["sram"]);
    cluster.wait_for_reason("secure1", "SRAM");
    cluster.stop("secure1", "/run/slurmd.pid");
    cluster.admin("echo RebootProgram=/bin/true >>$SLURM_CONF");
    cluster.restart_slurmctld();
    cluster.admin("scontrol reboot ASAP nextstate=RESUME secure1");
    cluster.on("secure1", "slurmd").succeeds();
    cluster.until("scontrol show node secure1 | grep REBOOT_ISSUED");
    cluster.until(&format!("test $EPOCHSECONDS -gt {}", cluster.admin("echo $EPOCHSECONDS")));
    cluster.stop("secure1", "/run/slurmd.pid");
    cluster.on("secure1", "slurmd -b").succeeds();
    let drains =
        || cluster.messages("drain").iter().filter(|it| it.contains("secure1 drained")).count();
    wait_for("the second drain", || (drains() > 1).then_some(()));
    cluster.wait_for_reason("secure1", "SRAM");
}

#[test]
fn a_node_that_is_returned_runs_a_step_as_soon_as_it_has_answered() {
    let cluster = Cluster::start();
    for _ in 0..3 {
        cluster.admin("scontrol update NodeName=open1 State=DRAIN Reason=fans");
        cluster.undrain("open1");
        assert!(!cluster.admin("scontrol show node open1").contains("NOT_RESPONDING"));
        cluster.srun("student", "-w open1", "true").succeeds();
    }
}

#[test]
fn a_fault_is_kept_while_slurmctld_does_not_know_the_node() {
    let cluster = Cluster::with_health("");
    cluster.stop_healthd("secure1");
    cluster.inject("secure1", &["xid=48"]);
    cluster.start_daemon("secure1", "sguard-healthd --node=misnamed");
    cluster.record("drain", "misnamed could not be drained");
    cluster.metric("secure1", &["sguard_node_fault", "drain=\"failed\""]);
    cluster.stop_healthd("secure1");
    cluster.start_daemon("secure1", "sguard-healthd");
    cluster.wait_for_reason("secure1", "Xid 48");
}

#[test]
fn a_fault_is_kept_while_slurmctld_is_away() {
    let cluster = Cluster::with_health("");
    cluster.stop("controller", "/run/slurmctld.pid");
    cluster.inject("open1", &["ecc"]);
    cluster.inject("open2", &["xid=79"]);
    assert_eq!(cluster.record("drain", "open1 could not be drained")["event.outcome"], "failure");
    cluster.record("drain", "open2 could not be drained");
    cluster.start_slurmctld();
    cluster.wait_for_reason("open2", "sguard: Xid 79");
    cluster.wait_for_reason("open1", "sguard: GPU0 ECC");
}

#[test]
fn a_check_that_hangs_on_every_node_stops_at_the_breaker_and_a_dirty_node_still_drains() {
    let check = r#"[check.probe]
        command = ["/bin/sh", "-c", "test ! -e /data/stuck || exec sleep 100"]
        every_seconds = 1
        timeout_seconds = 3"#;
    let cluster = Cluster::with_health(&format!("max_drained_percent = 50\n{check}"));
    cluster.edit_policy("sed -i '/^.class.public/a gpu_wipe = true' sguard.toml");
    cluster.admin("touch /data/stuck");
    cluster.record("health", "the fleet breaker is open");
    let blocked = || {
        let is_blocked = |node: &&str| {
            cluster.on(node, "grep '\"blocked\"' /run/sguard/health.json").status == 0
        };
        Vec::from_iter(["secure1", "secure2", "open1", "open2"].into_iter().filter(is_blocked))
    };
    let spared =
        wait_for("two nodes in service", || Some(blocked()).filter(|nodes| nodes.len() == 2));
    cluster.record("drain", "check probe: it did not end within 3 s");
    cluster
        .on("controller", "sguard status")
        .fails_with(&["2 in service, 2 with a temporary fault", "breaker is open"]);
    cluster.metric("controller", &["sguard_breaker_open 1"]);

    cluster.inject(spared[0], &["ecc"]);
    cluster.wait_for_reason(spared[0], "GPU0 ECC");
    cluster.inject(spared[1], &["stuck-bit"]);
    let class = if spared[1].starts_with("secure") { PHI } else { "" };
    cluster.srun("clinician", &format!("{class} -w {} --gpus=2", spared[1]), "true").succeeds();
    cluster.wait_for_reason(spared[1], "wipe failed");

    cluster.admin("rm /data/stuck");
    cluster.record("health", "the fleet breaker is closed");
    cluster.until("sguard status | grep '2 in service'");
}

#[test]
fn a_fault_that_observe_mode_has_only_recorded_stops_jobs_in_the_prolog_once_it_is_enforced() {
    let cluster = Cluster::with_health("mode = \"observe\"");
    cluster.inject("open1", &["ecc"]);
    cluster.record("health", "open1 would be drained: GPU0 ECC");
    cluster.srun("student", "-w open1", "true").succeeds();
    assert_eq!(cluster.reason("open1"), "none");

    // The daemon is in no state to drain the node, so only the prolog can keep a job off it.
    cluster.stop_healthd("open1");
    cluster.edit_policy("sed -i /observe.$/d sguard.toml");
    cluster.srun("student", "-w open1", "touch ran").fails_with(&["GPU0 ECC"]);
    cluster.wait_for_reason("open1", "sguard: GPU0 ECC");
    cluster.finish(cluster.admin("squeue -h -t all -o %i | sort -n | tail -1").parse().unwrap());
    cluster.undrain("open1");
    let job = cluster.submit("student", "--exclude=open2 --wrap='touch ran'");
    cluster.wait_for_reason("open1", "sguard: GPU0 ECC");
    cluster.until(&format!(
        "squeue -h -j {job} -O State,RestartCnt | grep 'PENDING *1'; test ! -e ran"
    ));
    assert_ne!(cluster.job(job, "PriorityLong"), "0", "it is not held");
}

#[test]
fn a_bad_threshold_changes_nothing() {
    let cluster = Cluster::with_health("max_celsius = 120");
    cluster.admin("sed -i 's/^max_celsius.*/max_celsius = 9/' /etc/slurm/sguard.toml");
    cluster.metric("open2", &["sguard_policy_valid 0"]);
    cluster.admin("grep 'must be from 40 to 120' /var/log/slurm/open2.sguard-healthd.log");
    cluster.inject("open2", &["hot", "nvlink-down"]);
    assert!(!cluster.wait_for_reason("open2", "NVLink").contains("hot"));
}
