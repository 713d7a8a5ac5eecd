//! The wipe of the simulated GPUs: their faults, and whose they are.

use std::fs;

use sguard_e2e::{Cluster, MARKER, PHI, built};

const SHARING: &str = "isolation = \"shared\"\negress = \"any\"";

fn with_marker(cluster: &Cluster, kind: &str) -> String {
    cluster.on("secure1", &format!("cd /var/lib/sandbox; grep -l {MARKER} gpu*.{kind}")).stdout
}

#[test]
fn no_fault_of_the_gpu_yields_a_clean_receipt_and_each_drains_with_its_reason() {
    let cluster = Cluster::start();
    let job = cluster.marked_job("phi", "secure1");
    // Its own tries would add to the count of receipts.
    cluster.stop_healthd("secure1");
    cluster.admin(&format!("sguard-sandbox inject secure1 crash; scancel {job}"));
    let reason = cluster.wait_for_reason("secure1", "SIGABRT");
    assert!(reason.starts_with(&format!("sguard: wipe failed for job {job}: GPU-")), "{reason}");
    for (fault, why) in [
        ("writes-ignored", "a test pattern did not read back"),
        ("writes-short", "a test pattern did not read back"),
        ("reads-ignored", "multiprocessor 0 did not read back as zero"),
        ("stuck-bit", "8 bytes are not zero"),
        ("memory-held", "only 8388608 of its"),
        ("wrong-uuid", "in its place"),
        ("kernels-ignored", "multiprocessor 0 did not read back as zero"),
        ("checker-blind", "a test pattern did not read back"),
        ("shared-stuck", "multiprocessor 0 did not read back as zero"),
        ("sm-skipped", "only 3 of its 4 multiprocessors"),
    ] {
        let inject = "sguard-sandbox inject secure1";
        cluster
            .on("secure1", &format!("{inject} none; {inject} {fault}; sguard wipe"))
            .fails_with(&[why]);
    }
    let swap = "sguard-sandbox inject secure1 none; mount --bind /usr/lib/lib{nvidia-ml,cuda}.so.1";
    cluster.on("secure1", &format!("{swap}; sguard wipe")).fails_with(&["it lacks cuInit"]);
    cluster.start_daemon("secure1", "sguard-healthd");
    cluster.record("wipe", "it lacks cuInit");
    let wipes = cluster.audit("").into_iter().filter(|record| record["event.action"] == "wipe");
    assert_eq!(Vec::from_iter(wipes.map(|it| it["event.outcome"].clone())), ["failure"; 12]);
    assert_eq!(cluster.record("drain", "wipe failed")["host.name"], "secure1");

    cluster.on("secure1", "umount /usr/lib/libcuda.so.1; sguard wipe").succeeds();
    assert_eq!(cluster.leaks("secure1"), [false, false]);
}

#[test]
fn a_wipe_that_hangs_or_finds_the_gpu_in_use_drains() {
    let cluster = Cluster::with_phi(sguard_e2e::WHOLE_NODES, "[gpu]\nwipe_timeout_seconds = 8");
    // It has a worker of its own.
    cluster.stop_healthd("secure2");
    let jobs = ["secure1", "secure2"].map(|node| cluster.marked_job("phi", node));
    cluster.start_daemon("secure1", "gpu-marker hold");
    cluster.until("grep holding /var/log/slurm/restarted.log");
    cluster.admin(&format!("sguard-sandbox inject secure2 hang; scancel {} {}", jobs[0], jobs[1]));
    // The simulated driver hangs for both GPUs, and both are tried at the same time.
    cluster.until("test $(sguard-sandbox on secure2 -- pgrep -cf ^sguard-gpu-worker) = 2");
    cluster.wait_for_reason("secure1", "still uses it");
    cluster.wait_for_reason("secure2", "the driver did not answer within 8 s");
}

#[test]
fn shared_memory_is_wiped_on_every_multiprocessor() {
    let cluster = Cluster::with_phi(sguard_e2e::WHOLE_NODES, "[gpu]\nmin_coverage_percent = 98");
    let leave =
        format!("yes {MARKER} | head -c 192K | dd of=/sys/firmware/gpu0.shared conv=notrunc");
    cluster.srun("clinician", "--data-class=phi -w secure1", &leave).succeeds();
    let shared = &cluster.receipt(1)["gpus"][0]["shared_memory"];
    assert_eq!([&shared["multiprocessors"], &shared["bytes_verified_each"]], [4, 48 << 10]);
    assert_eq!(with_marker(&cluster, "shared"), "");

    cluster.edit_policy("sed -i 's/^sensitive.*/&\\ngpu_wipe = false/' sguard.toml");
    cluster.srun("clinician", "--data-class=phi -w secure1", &leave).succeeds();
    cluster.assert_clean("secure1");
    assert_eq!(with_marker(&cluster, "shared"), "gpu0.shared");
}

#[test]
fn the_policy_sets_how_much_memory_a_wipe_must_reach() {
    let cluster = Cluster::with_phi(sguard_e2e::WHOLE_NODES, "[gpu]\nmin_coverage_percent = 99");
    cluster.srun("clinician", "--data-class=phi -w secure1", "true").succeeds();
    cluster.wait_for_reason("secure1", "could be reached, less than 99%");
}

#[test]
fn a_mig_instance_is_wiped_alone_unless_it_shares_its_memory() {
    let cluster = Cluster::with_phi(SHARING, "");
    // Slurm lists the two in the opposite of the driver's order.
    let split = "mkdir /dev/nvidia-caps; mount -t tmpfs none /proc/driver
        mkdir /proc/driver/nvidia-caps; cd /var/lib/sandbox
        for n in 10 11; do
            cp -p gpu0.memory gpu$n.memory; cp -p gpu0.shared gpu$n.shared; echo 0 $((21 - n)) 0 >gpu$n.mig
            printf MIG-51a00000-0000-4000-8000-0000000000$n >gpu$n.uuid
            mknod -m 666 /dev/nvidia-caps/nvidia-cap$n c 61 $n; mknod -m 666 /dev/nvidia-caps/nvidia-cap2$n c 61 2$n
            echo gpu0/gi$((21 - n))/ci0/access $n >>/proc/driver/nvidia-caps/mig-minors
        done; rm gpu1.*";
    // To a daemon that runs on, a GPU would have vanished.
    cluster.stop_healthd("secure1");
    cluster.on("secure1", &format!("{split}; rm -f /run/sguard/health.json")).succeeds();
    cluster.start_daemon("secure1", "sguard-healthd");
    cluster.reconfigure(
        "sed -i 's/^Name/NodeName=open[1-2],secure2 Name/' gres.conf; cap=/dev/nvidia-caps/nvidia-cap
         for n in 11 10; do echo NodeName=secure1 Name=gpu MultipleFiles=/dev/nvidia0,${cap}2$n,$cap$n; done >>gres.conf",
    );
    let [leaving, staying] = [(); 2].map(|()| cluster.marked_job("phi", "secure1"));
    assert_eq!(with_marker(&cluster, "memory"), "gpu10.memory\ngpu11.memory");
    cluster.cancel(leaving);
    let wiped = &cluster.receipt(leaving)["gpus"];
    assert!(
        wiped[0]["uuid"].as_str().unwrap().starts_with("MIG-") && wiped[1].is_null(),
        "{wiped}"
    );
    cluster.step(staying, &format!("gpu-marker find {MARKER}")).succeeds();
    cluster.cancel(staying);
    assert_eq!(with_marker(&cluster, "memory"), "");

    let join = "echo 0 11 1 >/var/lib/sandbox/gpu11.mig
        sed -i s,gi10/ci0,gi11/ci1, /proc/driver/nvidia-caps/mig-minors";
    cluster.on("secure1", join).succeeds();
    (cluster.srun("clinician", "--data-class=phi -w secure1 --gpus=1", "true"))
        .fails_with(&["shares its memory with another compute instance"]);
    cluster.assert_clean("secure1");
}

#[test]
fn a_job_with_a_shard_has_its_gpu_wiped_and_so_shares_it_with_nobody() {
    let cluster = Cluster::with_phi(SHARING, "");
    cluster.reconfigure(
        "sed -i 's/^GresTypes=gpu/&,shard/; s/Gres=gpu:2/&,shard:4/' slurm.conf
         echo Name=shard Count=4 >>gres.conf",
    );
    let shard = format!("{PHI} -w secure1 --gres=shard:1");
    let whole = cluster.marked_job("phi", "secure1");
    let first = cluster.allocate("clinician", &shard);
    cluster.step(first, &format!("gpu-marker write {MARKER}")).succeeds();
    assert_eq!(with_marker(&cluster, "memory"), "gpu0.memory\ngpu1.memory");

    cluster
        .srun("clinician", &shard, "true")
        .fails_with(&["another job is on its node or its GPU"]);
    cluster.until("test $(squeue --noheader | wc -l) = 2");
    cluster.step(first, &format!("gpu-marker find {MARKER}")).succeeds();
    cluster.cancel(first);
    cluster.step(whole, &format!("gpu-marker find {MARKER}")).succeeds();
    assert_eq!(with_marker(&cluster, "memory").lines().count(), 1);
    assert_eq!(cluster.reason("secure1"), "none");
}

/// A cluster with `sguard-gpu-test` installed, whose node open1 has one GPU.
fn with_gpu_test() -> Cluster {
    let cluster = Cluster::without_sguard();
    fs::copy(built("sguard-gpu-test"), cluster.path("/usr/local/bin/sguard-gpu-test")).unwrap();
    cluster.on("open1", "rm /var/lib/sandbox/gpu1.*").succeeds();
    cluster
}

#[test]
fn the_test_for_real_gpus_is_skipped_without_a_driver() {
    let cluster = with_gpu_test();
    let without = cluster.on("login", "sguard-gpu-test");
    assert!(without.status == 77 && without.stdout.starts_with("SKIPPED"), "{without:?}");
}

#[test]
fn the_test_for_real_gpus_passes_on_a_sound_gpu() {
    let cluster = with_gpu_test();
    // The simulation's speed means nothing, so the benchmark only has to give its figures.
    let shown = cluster.on("open1", "sguard-gpu-test").stdout;
    assert_eq!(
        shown
            .lines()
            .take_while(|it| !it.contains("benchmark"))
            .filter(|it| it.starts_with("ok"))
            .count(),
        4,
        "{shown}"
    );
    assert!(shown.contains("without the wipe the next process finds it"), "{shown}");
    assert!(shown.contains("covers 1.0000 of free memory"), "{shown}");
}

#[test]
fn the_test_for_real_gpus_fails_on_a_faulty_gpu() {
    let cluster = with_gpu_test();
    (cluster.on("open1", "sguard-sandbox inject open1 stuck-bit; sguard-gpu-test --no-bench"))
        .fails_with(&["FAIL a marker is gone"]);
    assert_eq!(cluster.on("open1", "sguard-sandbox inject open1 lost; sguard-gpu-test").status, 1);
}
