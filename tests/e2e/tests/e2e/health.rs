//! GPU faults, and the drains that follow.

use sguard_e2e::Cluster;

#[test]
fn heat_and_ecc_each_drain_their_node_and_sinfo_says_why() {
    let cluster = Cluster::start();
    cluster.admin("sguard-sandbox inject secure1 hot; sguard-sandbox inject secure2 ecc");
    let hot = cluster.wait_for_reason("secure1", "sguard: GPU0 hot 97C");
    let ecc = cluster.wait_for_reason("secure2", "sguard: GPU0 ECC: 2 uncorrectable");
    assert!(hot.contains("limit is 89C (GPU-") && ecc.contains("(GPU-"), "{hot}\n{ecc}");

    // Even cut to sinfo's 20 characters, and the healthy nodes stay in service.
    let listed = cluster.admin("sinfo -R --noheader | awk '{print $2, $3, $4, $NF}' | sort");
    assert_eq!(listed, "GPU0 ECC: 2 secure2\nGPU0 hot 97C secure1");
    assert_eq!(cluster.record("drain", "GPU0 hot")["host.name"], "secure1");
    assert_eq!(cluster.record("drain", "GPU0 ECC")["host.name"], "secure2");
}

#[test]
fn without_the_daemon_the_same_fault_leaves_the_node_in_service() {
    let cluster = Cluster::start();
    cluster.stop("secure1", "/run/sguard/sguard-healthd.pid");
    cluster.admin("sguard-sandbox inject secure1 ecc; sguard-sandbox inject secure2 hot");
    cluster.wait_for_reason("secure2", "hot");
    assert_eq!(cluster.reason("secure1"), "none");
}

#[test]
fn a_lost_gpu_and_a_hung_driver_drain_too() {
    let cluster = Cluster::with_phi("", "[health]\ndriver_timeout_seconds = 6");
    cluster.admin("sguard-sandbox inject open1 lost; sguard-sandbox inject open2 hang");
    cluster.wait_for_reason("open1", "sguard: GPU0 lost");
    cluster.wait_for_reason("open2", "sguard: driver hangs");
    cluster.record("drain", "driver hangs");
}

#[test]
fn an_admins_reason_stays_and_a_node_resumed_with_its_fault_drains_again() {
    let cluster = Cluster::start();
    cluster.admin("scontrol update NodeName=open1 State=DRAIN Reason='new fans'; sguard-sandbox inject open1 ecc");
    cluster.record("drain", "open1 was drained already: GPU0 ECC");
    assert_eq!(cluster.reason("open1"), "new fans");

    cluster.admin("scontrol update NodeName=open1 State=RESUME");
    cluster.wait_for_reason("open1", "sguard: GPU0 ECC");
    cluster.admin("sguard-sandbox inject open1 hot");
    assert!(cluster.wait_for_reason("open1", "; GPU0 hot").starts_with("sguard: GPU0 ECC"));
}

#[test]
fn a_fault_while_slurmctld_is_away_drains_when_it_is_back() {
    let cluster = Cluster::start();
    cluster.stop("controller", "/run/slurmctld.pid");
    cluster.admin("sguard-sandbox inject open1 ecc; sguard-sandbox inject open2 xid=79");
    assert_eq!(cluster.record("drain", "open1 could not be drained")["event.outcome"], "failure");
    cluster.record("drain", "open2 could not be drained");
    cluster.start_slurmctld();
    cluster.wait_for_reason("open2", "sguard: Xid 79");
    cluster.wait_for_reason("open1", "sguard: GPU0 ECC");
}

#[test]
fn the_reason_of_a_node_that_is_down_or_failing_stays_too() {
    let cluster = Cluster::start();
    cluster.admin(
        "scontrol update NodeName=open1 State=DOWN Reason='no power'
         scontrol update NodeName=open2 State=FAIL Reason='old disk'
         sguard-sandbox inject open1 ecc; sguard-sandbox inject open2 ecc",
    );
    cluster.wait_for_reason("open1", "no power; sguard: GPU0 ECC");
    cluster.admin("scontrol show node open1 | grep 'State=DOWN.*DRAIN'");
    cluster.record("drain", "open2 was drained already");
    assert_eq!(cluster.reason("open2"), "old disk");
}

fn drains(cluster: &Cluster) -> Vec<String> {
    let drains = cluster.audit("").into_iter().filter(|record| record["event.action"] == "drain");
    drains.map(|record| record["message"].as_str().unwrap().to_owned()).collect()
}

#[test]
fn a_fatal_xid_drains_once_and_a_jobs_own_faults_never_do() {
    let cluster = Cluster::with_phi("", "[health]\nwarn_xids = [74]\ndrain_xids = [94]");
    // The last lines come from a program, and from a job's name.
    let harmless = r#"for xid in 13 31 43 74; do sguard-sandbox inject open1 xid=$xid; done
        seq 4 3000 | sed 's/.*/4,&,1,-;NVRM: Xid (PCI:0000:3b:00): 45, pid=7, name=a, Ch 1/' >>/dev/kmsg
        echo '12,3001,1,-;NVRM: Xid (PCI:0000:3b:00): 79, forged' >>/dev/kmsg
        echo '4,3002,1,-;NVRM: Xid (PCI:0000:3b:00): 31, pid=7, name=): 79, Fatal, x' >>/dev/kmsg
        sguard-sandbox inject open1 xid=94; sguard-sandbox inject open1 xid=45"#;
    cluster.on("open1", harmless).succeeds();
    let contained = "Xid 94 at 0000:3b:00: a contained memory error";
    assert_eq!(cluster.wait_for_reason("open1", "Xid"), format!("sguard: {contained}"));
    cluster.admin("grep 'WARN Xid 74' /var/log/slurm/open1.sguard-healthd.log");

    let flood = "seq 1 100000 | sed 's/.*/4,&,1,-;NVRM: Xid (PCI:0000:3b:00): 95, pid=7, Uncontained/' >>/dev/kmsg
        echo '4,100001,1,-;NVRM: Xid (PCI:0000:3b:00): 79, x' >>/dev/kmsg
        echo '4,100002,1,-;NVRM: GPU 0000:3b:00.0: GPU has fallen off the bus.' >>/dev/kmsg
        until grep -qs 100002 /run/sguard/kernel-log.1; do sleep 0.05; done";
    cluster.on("open2", flood).succeeds();
    cluster.record("drain", "reboot the node");
    assert_eq!(drains(&cluster).len(), 3, "{:#?}", drains(&cluster));
    cluster
        .on("open2", "sguard health replay /dev/kmsg")
        .fails_with(&["line 1: drain  Xid 95", "100002 would drain"]);
}

#[test]
fn an_xid_from_before_the_daemon_counts_and_one_that_was_dealt_with_does_not_count_again() {
    let cluster = Cluster::start();
    cluster.stop_healthd("open1");
    cluster.admin("sguard-sandbox inject open1 xid=79");
    assert_eq!(cluster.reason("open1"), "none");
    cluster.start_daemon("open1", "sguard-healthd");
    cluster.wait_for_reason("open1", "Xid 79 at 0000:3b:00: fallen off the bus, reboot the node");
    cluster.until("sguard-sandbox on open1 -- test -e /run/sguard/kernel-log.1");

    cluster.undrain("open1");
    cluster.stop_healthd("open1");
    cluster.admin("sguard-sandbox inject open1 xid=48");
    cluster.start_daemon("open1", "sguard-healthd");
    assert!(!cluster.wait_for_reason("open1", "Xid 48").contains("Xid 79"));
}
