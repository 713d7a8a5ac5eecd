//! slurmd writes the files of sbcast and `srun --bcast` inside the job's view.

use sguard_e2e::{Cluster, PHI};

#[test]
fn what_is_broadcast_to_a_confined_job_goes_with_it() {
    let outcome = |cluster: Cluster| {
        let script = "echo MARKER >~/file; sbcast ~/file /tmp/x; srun cat /tmp/x
            srun --bcast=/tmp/program /bin/echo ran";
        let script = format!("salloc -Q {PHI} -w secure1 bash -ec {}", sguard_e2e::quote(script));
        assert_eq!(cluster.user("clinician", &script).succeeds(), "MARKER\nran");
        cluster.assert_clean("secure1");
        assert!(!cluster.holds_raw("secure1", "scratch.img", "MARKER"));
        cluster.on("secure1", "ls /tmp | grep -cE '^(x|program)' || true").succeeds()
    };
    assert_eq!(outcome(Cluster::start()), "0");
    assert_eq!(outcome(Cluster::unconfined("", "")), "2");
}

#[test]
fn a_confined_job_can_broadcast_to_its_own_nodes() {
    let cluster = Cluster::start();
    let script = "echo own >/tmp/first; sbcast /tmp/first /tmp/all; srun cat /tmp/all";
    assert_eq!(cluster.batch("--nodes=2", script), "own\nown");
    cluster.batch("", "echo stored >/tmp/first; sbcast /tmp/first /data/phi/kept");
    assert_eq!(cluster.admin("cat /vault/trial/kept"), "stored");
}

#[test]
fn an_ordinary_job_broadcasts_to_the_nodes_own_tmp() {
    let cluster = Cluster::start();
    let ordinary = "salloc -Q -w open1 sbcast /etc/hostname /tmp/kept";
    cluster.user("student", ordinary).succeeds();
    cluster.on("open1", "test -e /tmp/kept").succeeds();
}

#[test]
fn a_confined_job_can_say_bcast_to_a_program() {
    assert_eq!(Cluster::start().batch("", "srun echo --bcast"), "--bcast");
}

#[test]
fn a_node_without_the_plugin_runs_no_confined_job() {
    let cluster = Cluster::start();
    cluster.admin("sed -i /^JobContainerType/d /etc/slurm/slurm.conf");
    cluster
        .srun("clinician", PHI, "true")
        .fails_with(&["sbcast could write outside", "sguard enable"]);
    cluster.srun("student", "", "true").succeeds();
}
