//! What is left on a node after a job.

use sguard_e2e::{Cluster, MARKER};

/// Submits a job that leaves the marker in a file's name and content, and in GPU memory, and
/// checks that both are there before it goes on to `then`.
fn marker_job(cluster: &Cluster, options: &str, then: &str) -> u32 {
    let steps = format!(
        "set -e; cd $SGUARD_SCRATCH; echo {MARKER} >{MARKER}.txt; sync -f .; \
         gpu-marker write {MARKER}; gpu-marker find {MARKER}; grep {MARKER} *.txt; echo ready; {then}"
    );
    cluster.submit(
        "clinician",
        &format!("--data-class=phi --chdir=/data/phi --gpus=1 {options} --wrap='{steps}'"),
    )
}

fn start_marker_job(cluster: &Cluster) -> u32 {
    let job = marker_job(cluster, "-w secure1", "sleep 600");
    cluster.until(&format!("grep ready /vault/trial/slurm-{job}.out"));
    job
}

fn assert_nothing_is_left(cluster: &Cluster) {
    cluster.assert_clean("secure1");
    assert_eq!(cluster.leaks("secure1"), [false, false]);
}

#[test]
fn the_marker_is_in_neither_the_raw_disk_nor_gpu_memory_afterwards() {
    let cluster = Cluster::with_whole_nodes();
    let job = marker_job(&cluster, "", "true");
    assert_eq!(
        (cluster.finish(job), cluster.job(job, "NodeList")),
        ("COMPLETED".into(), "secure1".into())
    );
    assert_nothing_is_left(&cluster);
    let next_job = format!("srun --data-class=phi -w secure1 --gpus=1 gpu-marker find {MARKER}");
    cluster.user("clinician", &next_job).fails_with(&["0 times"]);

    let receipt = cluster.record("wipe", "scratch key destroyed");
    let details = &receipt["sguard.details"];
    assert_eq!(
        (&receipt["event.outcome"], &details["scratch"]["method"]),
        (&"success".into(), &"fscrypt-key-removal".into())
    );
    assert_eq!(details["gpus"].as_array().unwrap().len(), 2);
    assert_eq!(details["gpus"][0]["bytes_verified"], 16 << 20);
    assert_eq!(details["gpus"][0]["bytes_unreachable"], 256 << 10);
}

#[test]
fn with_the_protections_off_the_marker_is_in_both() {
    let cluster = Cluster::with_phi("scratch = \"plain\"\ngpu_wipe = false", "");
    let job = marker_job(&cluster, "", "true");
    assert_eq!(cluster.finish(job), "COMPLETED");
    assert_eq!(cluster.leaks("secure1"), [true, true]);
    cluster
        .user(
            "clinician",
            &format!("srun --data-class=phi -w secure1 --gpus=1 gpu-marker find {MARKER}"),
        )
        .succeeds();
    cluster.record("end", "scratch deleted, not wiped");
}

#[test]
fn what_is_moved_out_of_scratch_survives() {
    let cluster = Cluster::unconfined("", "");
    cluster.on("secure1", "install -d -o clinician /var/lib/sguard/scratch/kept").succeeds();
    let job =
        marker_job(&cluster, "-w secure1", "echo result >r; mv r ../kept/; echo moved; sleep 600");
    cluster.until(&format!("grep moved /vault/trial/slurm-{job}.out"));
    cluster.admin(&format!("scancel {job}"));
    assert_eq!(cluster.finish(job), "CANCELLED");
    assert_eq!(
        cluster.on("secure1", "cd /var/lib/sguard/scratch; cat kept/r; rm -r kept").succeeds(),
        "result"
    );
    assert_nothing_is_left(&cluster);
}

#[test]
fn scratch_is_private() {
    let cluster = Cluster::unconfined("", "");
    let job = start_marker_job(&cluster);
    let peek = format!("runuser -u student -- ls /var/lib/sguard/scratch/{job}.0");
    cluster.on("secure1", &peek).fails_with(&["Permission denied"]);
}

#[test]
fn each_node_and_each_run_of_a_job_has_its_own_key_and_receipt() {
    let cluster = Cluster::start();
    let job = marker_job(&cluster, "--nodes=2 --gpus=2", "sleep 600");
    cluster.until(&format!("grep ready /vault/trial/slurm-{job}.out"));
    // Slurm can skip the prolog on either node, and further runs then lie between the first and the last.
    let last = sguard_e2e::wait_for("a run with both prologs", || {
        cluster.admin(&format!("rm /vault/trial/slurm-{job}.out; scontrol requeue {job}"));
        cluster.bring_back(job, &format!("grep ready /vault/trial/slurm-{job}.out"));
        let run: u32 = cluster.job(job, "RestartCnt").parse().unwrap();
        let record = format!("test -e /var/lib/sguard/jobs/{job}.{run}.json");
        (cluster.on("secure2", &record).status == 0).then_some(run)
    });
    cluster.admin(&format!("scancel {job}"));
    let receipts = sguard_e2e::wait_for("both nodes' receipts of both runs", || {
        let mut all = cluster.audit(&format!("--job {job}"));
        all.retain(|it| {
            it["event.action"] == "wipe" && [0, last].iter().any(|&run| it["sguard.restart"] == run)
        });
        Some(all).filter(|all| all.len() >= 4)
    });
    let keys: std::collections::BTreeSet<_> =
        receipts.iter().map(|r| r["sguard.details"]["scratch"]["key"].as_str().unwrap()).collect();
    assert_eq!((receipts.len(), keys.len()), (4, 4));
    assert_eq!(receipts.iter().filter(|receipt| receipt["sguard.restart"] == 0).count(), 2);
}

#[test]
fn on_a_shared_node_only_the_jobs_own_gpu_is_wiped() {
    let cluster = Cluster::with_phi("isolation = \"shared\"\negress = \"any\"", "");
    let staying = start_marker_job(&cluster);
    let leaving = marker_job(&cluster, "-w secure1", "true");
    assert_eq!(cluster.finish(leaving), "COMPLETED");
    let with_marker = cluster.on(
        "secure1",
        &format!(
            "cd /var/lib/sandbox; grep -l {MARKER} gpu?.memory; ls -d ../sguard/scratch/*.private"
        ),
    );
    assert_eq!(
        with_marker.succeeds(),
        format!("gpu0.memory\n../sguard/scratch/{staying}.0.private")
    );
    cluster.step(staying, &format!("grep {MARKER} $SGUARD_SCRATCH/*.txt")).succeeds();
}

#[test]
fn scratch_that_an_outside_process_keeps_open_is_not_called_destroyed() {
    let cluster = Cluster::start();
    let job = start_marker_job(&cluster);
    // Through a second mount of the disk, so that only the key's status can tell.
    let holder = format!(
        "mkdir /tmp/disk; mount --bind /var/lib/sguard/scratch /tmp/disk; sleep 600 </tmp/disk/{job}.0-*/data/scratch/{MARKER}.txt &>/dev/null & \
         until test -f /proc/$!/fd/0; do :; done"
    );
    cluster.on("secure1", &holder).succeeds();
    cluster.admin(&format!("scancel {job}"));
    cluster.wait_for_reason("secure1", "scratch: a process still has files open");
    assert_eq!(cluster.record("wipe", "FAILED: scratch")["event.outcome"], "failure");
}

#[test]
fn plain_scratch_that_the_users_other_job_holds_open_drains_nothing() {
    let cluster =
        Cluster::unconfined("isolation = \"shared\"\negress = \"any\"\nscratch = \"plain\"", "");
    let first = start_marker_job(&cluster);
    let hold = format!("cd ../{first}.0; echo holding; sleep 600");
    let second = marker_job(&cluster, "-w secure1", &hold);
    cluster.until(&format!("grep holding /vault/trial/slurm-{second}.out"));
    cluster.admin(&format!("scancel {first}"));
    cluster.finish(first);
    assert_eq!(cluster.reason("secure1"), "none");
}

#[test]
fn a_job_that_fails_times_out_or_is_killed_has_one_receipt() {
    let cluster = Cluster::start();
    let late = marker_job(&cluster, "-w secure2 --time=9", "sleep 600");
    cluster.until(&format!("grep ready /vault/trial/slurm-{late}.out"));
    cluster.admin(&format!("scontrol update JobId={late} EndTime=now+1"));
    let failing = marker_job(&cluster, "-w secure1", "exit 3");
    // As the kernel does when memory runs out.
    let killed = marker_job(&cluster, "-w secure1", "kill -9 $$");
    for (job, state) in [(failing, "FAILED"), (killed, "FAILED"), (late, "TIMEOUT")] {
        assert_eq!(cluster.finish(job), state);
        assert_eq!(cluster.receipt(job)["scratch"]["method"], "fscrypt-key-removal");
        let story = cluster.audit(&format!("--job {job}"));
        assert_eq!(story.iter().filter(|record| record["event.action"] == "wipe").count(), 1);
    }
    assert_nothing_is_left(&cluster);
    assert_eq!(cluster.leaks("secure2"), [false, false]);
}
