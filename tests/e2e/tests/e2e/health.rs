//! How faults are seen: by the daemon, and by `sguard health`.

use serde_json::Value;
use sguard_e2e::{Cluster, wait_for};

#[test]
fn with_no_settings_a_faulty_gpu_drains_a_node_that_runs_the_daemon() {
    let cluster = Cluster::start();
    cluster.stop_healthd("open1");
    assert_eq!(
        cluster.on("open1", "sguard health check --nagios").succeeds(),
        "SGUARD OK - open1 is healthy, with 2 GPUs"
    );
    [("secure1", "hot"), ("secure2", "ecc"), ("open1", "ecc")]
        .iter()
        .for_each(|(node, fault)| cluster.inject(node, &[fault]));
    let hot = cluster.wait_for_reason("secure1", "sguard: GPU0 hot 97C");
    let ecc = cluster.wait_for_reason("secure2", "sguard: GPU0 ECC: 2 uncorrectable");
    assert!(hot.contains("limit is 89C (GPU-") && ecc.contains("(GPU-"), "{hot}\n{ecc}");
    assert_eq!(cluster.record("drain", "GPU0 hot")["host.name"], "secure1");

    let nagios = |node| cluster.on(node, "runuser -u student -- sguard health check --nagios");
    assert_eq!(
        ["open2", "secure2", "open1", "login"].map(|node| nagios(node).status),
        [0, 2, 3, 3]
    );
    cluster.on("open1", "sguard health check").fails_with(&["open1 has 1 fault", "GPU0 ECC"]);
    // Even cut to sinfo's 20 characters, and the other nodes stay in service.
    let listed = cluster.admin("sinfo -R --noheader | awk '{print $2, $3, $4, $NF}' | sort");
    assert_eq!(listed, "GPU0 ECC: 2 secure2\nGPU0 hot 97C secure1");
    cluster.user("student", "sguard status").fails_with(&[
        "4 nodes: 2 in service, 1 with a temporary fault, 1 faulty",
        "secure2: faulty since 20",
        "next: reset the GPU, then resume the node",
    ]);
}

#[test]
fn without_the_daemon_slurms_health_check_drains_a_node() {
    let cluster = Cluster::start();
    cluster.stop_healthd("open1");
    cluster.inject("open1", &["ecc"]);
    cluster.write(
        "/etc/slurm/health-check.sh",
        include_str!("../../../../slurm-conf/health-check.sh"),
    );
    cluster.stop("open1", "/run/slurmd.pid");
    cluster.admin("printf 'HealthCheckProgram=/etc/slurm/health-check.sh\\nHealthCheckInterval=300\\n' >>$SLURM_CONF");
    cluster.on("open1", "slurmd").succeeds();
    cluster.wait_for_reason("open1", "sguard: GPU0 ECC");
}

#[test]
fn each_signal_gets_from_the_driver_to_its_verdict() {
    let cluster = Cluster::with_health("");
    let signals = [
        ("open1", "memory-hot", "memory hot 101C"),
        ("open1", "slowdown", "slowed"),
        ("open1", "sram", "SRAM"),
        ("open1", "remap-pending", "repair pending"),
        ("open1", "remap-failed", "repair failed"),
        ("open1", "needs-reboot", "recovery"),
        ("open1", "nvlink-down", "NVLink down: 3 active"),
        ("open1", "fabric", "fabric"),
        ("open1", "unreadable", "unreadable"),
        ("open2", "lost", "lost"),
        ("secure1", "missing", "missing: 1 of 2"),
    ];
    cluster.inject("secure2", &["dram-remapped", "throttled", "pcie-narrow", "event=13"]);
    signals
        .iter()
        .for_each(|(node, fault, _)| cluster.inject(node, &[&format!("{fault} --gpu=1")]));
    for (node, _, text) in signals {
        cluster.wait_for_reason(node, &format!("GPU1 {text}"));
    }
    cluster.record("health", "secure2 has a warning: GPU0 throttled");
    cluster.record("health", "secure2 has a warning: GPU0 PCIe narrow: x8 of x16");
    cluster.metric("secure2", &["sguard_xids_total", "Xid 13", "nvml"]);
    assert_eq!(cluster.reason("secure2"), "none");
    let nagios = cluster.on("secure2", "sguard health check --nagios");
    assert!(nagios.status == 1 && nagios.stdout.starts_with("SGUARD WARNING"), "{nagios:?}");
    let shown: Value =
        serde_json::from_str(&cluster.on("open1", "sguard status --json").stdout).unwrap();
    assert_eq!(shown["faults"].as_array().unwrap().len(), 9, "{shown:#}");

    cluster.inject("secure2", &["event=79 --gpu=1"]);
    cluster.wait_for_reason("secure2", "Xid 79 at 0000:3c:00");
}

/// The processes that have the driver's library loaded.
fn with_driver(cluster: &Cluster, node: &str) -> String {
    cluster.on(node, "grep -l libnvidia-ml /proc/[0-9]*/maps").stdout
}

#[test]
fn a_driver_that_hangs_is_gone_or_does_not_match_is_a_finding() {
    let cluster = Cluster::with_health("driver_timeout_seconds = 6");
    cluster.inject("open1", &["mismatch"]);
    cluster.inject("open2", &["no-driver"]);
    cluster.inject("secure1", &["hang"]);

    cluster.wait_for_reason("open1", "sguard: driver mismatch");
    cluster.wait_for_reason("open2", "sguard: driver lost");
    cluster.wait_for_reason("secure1", "sguard: driver hangs");
    let stuck = with_driver(&cluster, "secure1");
    // It goes on answering and reading the log, with the one child.
    cluster.metric("secure1", &["sguard_node_fault", "driver-hang"]);
    cluster.inject("secure1", &["xid=119"]);
    cluster.wait_for_reason("secure1", "Xid 119");
    assert!(stuck.lines().count() == 1 && with_driver(&cluster, "secure1") == stuck, "{stuck}");

    cluster.inject("open2", &["none"]);
    cluster.record("resume", "open2 is back in service");
}

#[test]
fn released_gpus_are_not_watched_until_they_are_reopened() {
    let cluster = Cluster::with_health("");
    wait_for("an open driver", || (!with_driver(&cluster, "secure2").is_empty()).then_some(()));
    cluster
        .on("secure2", "runuser -u student -- sguard health release")
        .fails_with(&["needs root"]);
    cluster.on("secure2", "sguard health release --for 1h").succeeds();
    assert_eq!(with_driver(&cluster, "secure2"), "");
    assert_eq!(
        cluster.record("health", "unwatched for 3600 s")["sguard.details"]["event"],
        "release"
    );
    cluster.inject("secure2", &["ecc"]);
    // Once another node has drained for a later fault, this one has had time to do so.
    cluster.inject("open1", &["ecc"]);
    cluster.wait_for_reason("open1", "GPU0 ECC");
    assert_eq!(cluster.reason("secure2"), "none");
    cluster.on("secure2", "sguard health reopen").succeeds();
    cluster.wait_for_reason("secure2", "GPU0 ECC");
}

#[test]
fn a_jobs_own_xids_never_drain_a_node() {
    let cluster =
        Cluster::with_phi("", "[health]\npoll_seconds = 60\nwarn_xids = [74]\ndrain_xids = [94]");
    cluster.until_watched();
    // The last lines come from a program, and from a job's name.
    let harmless = r#"for xid in 13 31 43 74; do sguard-sandbox inject open1 xid=$xid; done
        seq 4 3000 | sed 's/.*/4,&,1,-;NVRM: Xid (PCI:0000:3b:00): 45, pid=7, name=a, Ch 1/' >>/dev/kmsg
        echo '12,3001,1,-;NVRM: Xid (PCI:0000:3b:00): 79, forged' >>/dev/kmsg
        echo '4,3002,1,-;NVRM: Xid (PCI:0000:3b:00): 31, pid=7, name=): 79, Fatal, x' >>/dev/kmsg
        sguard-sandbox inject open1 xid=94; sguard-sandbox inject open1 xid=45"#;
    cluster.on("open1", harmless).succeeds();
    let contained = "Xid 94 at 0000:3b:00: a contained memory error";
    assert_eq!(cluster.wait_for_reason("open1", "Xid"), format!("sguard: {contained}"));
    cluster.record("health", "open1 has a warning: Xid 74");
    cluster.metric("open1", &["sguard_xids_total", "Xid 45", " 2998\n"]);
    cluster.record("drain", "Xid 94");
    assert_eq!(cluster.messages("drain").len(), 1, "{:#?}", cluster.messages("drain"));
}

#[test]
fn a_flood_of_fatal_xids_drains_once_for_each_code() {
    let cluster = Cluster::with_phi("", "[health]\npoll_seconds = 60");
    cluster.until_watched();
    let flood = "seq 1 100000 | sed 's/.*/4,&,1,-;NVRM: Xid (PCI:0000:3b:00): 95, pid=7, Uncontained/' >>/dev/kmsg
        echo '4,100001,1,-;NVRM: Xid (PCI:0000:3b:00): 79, x' >>/dev/kmsg
        echo '4,100002,1,-;NVRM: GPU 0000:3b:00.0: GPU has fallen off the bus.' >>/dev/kmsg";
    cluster.on("open2", flood).succeeds();
    cluster.metric("open2", &["sguard_xids_total", "Xid 79", " 2\n"]);
    cluster.record("drain", "reboot the node");
    assert_eq!(cluster.messages("drain").len(), 2, "{:#?}", cluster.messages("drain"));
    cluster
        .on("open2", "sguard health replay /dev/kmsg")
        .fails_with(&["line 1: drain  Xid 95", "100002 would drain"]);
}

#[test]
fn after_a_gap_in_the_kernel_log_the_driver_is_asked_at_once() {
    let cluster = Cluster::with_phi("", "[health]\npoll_seconds = 60");
    cluster.until_watched();
    // Records were overwritten, so the driver is asked out of turn.
    cluster.inject("secure1", &["xid=13", "needs-reboot"]);
    cluster.on("secure1", "echo '4,900,1,-;text' >>/dev/kmsg").succeeds();
    cluster.wait_for_reason("secure1", "GPU0 recovery");
    cluster.metric("secure1", &["sguard_kernel_log_gaps_total", " 1\n"]);
}

#[test]
fn an_xid_from_before_the_daemon_counts_and_one_that_was_dealt_with_does_not_count_again() {
    let cluster = Cluster::start();
    cluster.stop_healthd("open1");
    cluster.inject("open1", &["xid=79"]);
    assert_eq!(cluster.reason("open1"), "none");

    // As systemd starts it.
    let under_systemd = "rm -f /run/sguard/health.json
        setsid --fork socat -u UNIX-RECV:/run/notify CREATE:/run/notified &>/dev/null
        until test -e /run/notify; do sleep 0.02; done
        NOTIFY_SOCKET=/run/notify WATCHDOG_USEC=300000 setsid --fork sh -c 'WATCHDOG_PID=$$ exec sguard-healthd' &>/dev/null
        until grep -qs READY=1 /run/notified && test $(grep -c WATCHDOG=1 /run/notified) -gt 2; do sleep 0.05; done";
    cluster.on("open1", under_systemd).succeeds();
    cluster.record(
        "drain",
        "open1 drained: Xid 79 at 0000:3b:00: fallen off the bus, reboot the node",
    );

    cluster.stop_healthd("open1");
    cluster.undrain("open1");
    cluster.inject("open1", &["xid=48"]);
    cluster.start_daemon("open1", "sguard-healthd");
    assert!(!cluster.wait_for_reason("open1", "Xid 48").contains("Xid 79"));
}
