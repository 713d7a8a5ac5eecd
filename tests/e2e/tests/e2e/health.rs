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
    cluster.admin("sguard-sandbox inject open1 ecc");
    assert_eq!(cluster.record("drain", "could not be drained")["event.outcome"], "failure");
    cluster.start_slurmctld();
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
