//! Dirty until proven clean: whatever befalls the epilog, no later job starts on what was left.

use serde_json::Value;
use sguard_e2e::{Cluster, MARKER};

/// It succeeds if its GPU holds no marker.
fn next_job_is_clean(cluster: &Cluster) {
    let next_job = format!("srun --data-class=phi -w secure1 --gpus=1 gpu-marker find {MARKER}");
    cluster.user("clinician", &next_job).fails_with(&["0 times"]);
}

fn status(cluster: &Cluster) -> Value {
    serde_json::from_str(&cluster.on("secure1", "sguard status --json").stdout).unwrap()
}

/// Without the daemon, records stay in the spool and nobody else cleans up.
const STATE: &str = r#"
has_record() { compgen -G "/var/lib/sguard/jobs/$SLURM_JOB_ID.*.[je]*[nd]" >/dev/null; }
has_receipt() { grep -q "\"success\".*\"sguard.job\":$SLURM_JOB_ID,.*\"by\"" /var/spool/sguard/root.jsonl; }
exec &>>/data/$SLURM_JOB_ID.log"#;

#[test]
fn an_epilog_that_is_killed_at_any_step_leaves_its_record_or_its_receipt() {
    let cluster = Cluster::with_back_ends("");
    cluster.stop_healthd("secure1");
    let again_and_again = "
        for ((call = 60; ; call += $(</data/step))); do
            echo >>/data/$SLURM_JOB_ID.runs
            sguard-kill-at $call $real; status=$?; has_record || break; test $status = 137 || exit
        done
        has_receipt && ! grep -q MARKER /var/lib/sandbox/gpu?.memory && echo $call";
    cluster.wrap("epilog", &format!("{STATE}{again_and_again}"));
    // Overwriting makes twice as many calls, as it repeats the same ones for each directory.
    for (class, step) in [("fscrypt", 3), ("fscrypt-image", 3), ("memory", 3), ("overwrite", 7)] {
        let job = cluster.marked_job(class, "secure1");
        cluster.admin(&format!("echo {step} >/data/step; scancel {job}"));
        // On a busy machine, all the runs together can take longer than one wait may.
        for runs in [100, 150, 200] {
            cluster.until(&format!(
                "cd /data; test -s {job}.log || (($(wc -l <{job}.runs) > {runs}))"
            ));
        }
        cluster.finish(job);
        let log = cluster.admin(&format!("cat /data/{job}.log"));
        assert!(log.parse::<u32>().is_ok_and(|call| call > 150), "{class}: {log}");
        assert_eq!(cluster.leaks("secure1"), [false, false], "{class}");
    }
    cluster.on("secure1", "sguard wipe").succeeds();
    cluster.assert_clean("secure1");
}

#[test]
fn what_a_prolog_has_made_when_it_is_killed_at_any_step_goes_with_the_epilog() {
    let cluster = Cluster::with_back_ends("");
    cluster.stop_healthd("secure1");
    let again_and_again = r#"
        for ((call = 100; ; call += 13)); do
            sguard-kill-at $call $real && break
            sguard-epilog || exit
            left=$(find /var/lib/sguard/scratch /run/sguard/{views,firewall} -mindepth 1 2>/dev/null)
            ! has_record && test -z "$left" || { echo "$call: $left"; exit 1; }
        done
        echo $call"#;
    cluster.wrap("prolog", &format!("PATH+=:/usr/local/sbin{STATE}{again_and_again}"));
    for class in ["fscrypt", "fscrypt-image"] {
        let job = cluster.marked_job(class, "secure1");
        let log = cluster.admin(&format!("cat /data/{job}.log"));
        assert!(log.parse::<u32>().is_ok_and(|call| call > 400), "{class}: {log}");
        cluster.cancel(job);
    }
    assert_eq!(cluster.reason("secure1"), "none");
}

#[test]
fn the_daemon_finishes_an_epilog_that_was_killed_or_never_ran() {
    let cluster = Cluster::start();
    for (epilog, reason) in [("exec sguard-kill-at 120 $real", "Epilog error"), ("true", "none")] {
        cluster.wrap("epilog", epilog);
        let job = cluster.marked_job("phi", "secure1");
        cluster.cancel(job);
        assert_eq!(cluster.receipt(job)["by"], "daemon");
        assert_eq!(
            (cluster.leaks("secure1"), cluster.reason("secure1")),
            ([false; 2], reason.into())
        );
        cluster.undrain("secure1");
    }
}

#[test]
fn the_next_prolog_finishes_an_epilog_that_never_ran() {
    let cluster = Cluster::start();
    cluster.wrap("epilog", "true");
    cluster.stop_healthd("secure1");
    let lost = cluster.marked_job("phi", "secure1");
    cluster.cancel(lost);
    assert_eq!(cluster.leaks("secure1"), [false, true]);
    assert_eq!(status(&cluster)["dirty"][0]["wipe"], "waiting");
    next_job_is_clean(&cluster);
    cluster.start_daemon("secure1", "sguard-healthd");
    assert_eq!(cluster.receipt(lost)["by"], "prolog");
}

#[test]
fn after_a_power_cut_the_daemon_cleans_the_node_and_a_restart_of_slurmctld_changes_nothing() {
    let cluster = Cluster::with_back_ends("isolation = \"shared\"\negress = \"any\"");
    let [job, encrypted] =
        ["overwrite", "fscrypt"].map(|class| cluster.marked_job(class, "secure1"));
    // All that lay in memory goes, but for the GPU's, and the disk is not mounted yet.
    let cut = "for pid in $(pgrep 'slurmd|slurmstepd|sguard-healthd|sleep'); do kill -9 $pid; done
        while pgrep 'slurmd|slurmstepd|sguard-healthd' >/dev/null; do :; done
        umount --recursive /run/sguard/views /run/sguard/firewall/*.bpf; rm -r /run/sguard/*/
        until umount --recursive /var/lib/sguard/scratch; do :; done
        echo new >/run/boot_id; mount --bind /run/boot_id /proc/sys/kernel/random/boot_id";
    cluster.on("secure1", cut).succeeds();
    cluster.admin("scontrol update NodeName=secure1 State=DOWN Reason=power");
    cluster.restart_slurmctld();
    assert_eq!(cluster.leaks("secure1"), [true, true]);

    cluster.start_daemon("secure1", "sguard-healthd");
    cluster.on("secure1", "slurmd").succeeds();
    cluster.wait_for_reason("secure1", "is missing, mount its disk");
    assert_eq!(cluster.receipt(encrypted)["scratch"]["already_absent"], true);
    cluster
        .on("secure1", "mount -o loop /var/lib/sandbox/scratch.img /var/lib/sguard/scratch")
        .succeeds();
    cluster.admin("scontrol update NodeName=secure1 State=RESUME");
    cluster.until_all_answer("secure1");
    assert_eq!(cluster.receipt(job)["by"], "daemon");
    assert_eq!(cluster.leaks("secure1"), [false, false]);
    cluster.until(
        "test -z \"$(sguard-sandbox on secure1 -- ls /var/lib/sguard/scratch | grep -e -)\"",
    );
    let next_job =
        format!("srun -p secure -w secure1 --data-class=plain --gpus=1 gpu-marker find {MARKER}");
    cluster.user("clinician", &next_job).fails_with(&["0 times"]);
}

#[test]
fn a_wipe_needs_no_slurmctld_and_one_that_fails_meanwhile_drains_when_it_is_back() {
    let cluster = Cluster::start();
    cluster.wrap(
        "epilog",
        "touch /data/ending.$SLURM_JOB_ID; until test -e /data/go; do sleep 0.05; done; exec $real",
    );
    let [good, bad] = ["secure1", "secure2"].map(|node| cluster.marked_job("phi", node));
    cluster.admin(&format!("sguard-sandbox inject secure2 stuck-bit; scancel {good} {bad}"));
    cluster.until(&format!("ls /data/ending.{good} /data/ending.{bad}"));
    cluster.stop("controller", "/run/slurmctld.pid");
    cluster.admin("touch /data/go");
    cluster.receipt(good);
    cluster.record("wipe", "FAILED");
    cluster.start_slurmctld();
    cluster.wait_for_reason("secure2", &format!("wipe failed for job {bad}"));
    next_job_is_clean(&cluster);
}

#[test]
fn a_run_that_a_requeue_has_replaced_is_cleaned_though_its_job_is_back_on_the_node() {
    requeue_with_no_epilog("exec $real");
}

#[test]
fn a_run_that_a_requeue_has_replaced_is_cleaned_though_the_next_prolog_is_skipped_too() {
    requeue_with_no_epilog("echo >>/tmp/prologs; [[ $(wc -l </tmp/prologs) == 2 ]] || exec $real");
}

fn requeue_with_no_epilog(prolog: &str) {
    let cluster = Cluster::with_phi("isolation = \"class\"", "");
    cluster.stop_healthd("secure1");
    cluster.wrap("prolog", prolog);
    cluster.wrap("epilog", "true");
    let script = format!(
        "gpu-marker find {MARKER}; gpu-marker write {MARKER}; echo run $SLURM_RESTART_COUNT; sleep 600"
    );
    let job = cluster.submit(
        "clinician",
        &format!("--data-class=phi -D /data/phi -w secure1 --gpus=1 --wrap='{script}'"),
    );
    cluster.until(&format!("grep run /vault/trial/slurm-{job}.out"));
    cluster.admin(&format!("scontrol requeue {job}"));
    cluster.bring_back(job, &format!("grep 'run [1-9]' /vault/trial/slurm-{job}.out"));
    assert!(
        cluster.output(job).lines().next().unwrap().ends_with(" 0 times"),
        "{}",
        cluster.output(job)
    );
    assert_eq!(status(&cluster)["clean"], true);
}

/// Slurm's own race needs a hundred jobs at once, so it is in the benchmark `array-neighbours`.
#[test]
fn a_job_does_not_keep_open_a_pipe_that_slurmd_has_leaked_to_it() {
    let is_pipe_closed = |cluster: Cluster| {
        let wrapper = "#!/bin/bash\nexec 300<>/run/leaked; exec /usr/sbin/slurmstepd \"$@\"\n";
        cluster.write("/data/stepd", wrapper);
        cluster.stop("open1", "/run/slurmd.pid");
        cluster
            .on("open1", "mkfifo /run/leaked; chmod +x /data/stepd; slurmd -d /data/stepd")
            .succeeds();
        cluster.until_all_answer("open1");
        cluster.submit("student", "-w open1 -o /data/public/out --wrap='echo up; sleep 600'");
        cluster.until("grep up /data/public/out");
        // Such a read ends at once if no writer is left, and fails if there is one.
        cluster.on("open1", "dd if=/run/leaked iflag=nonblock").status == 0
    };
    assert!(!is_pipe_closed(Cluster::without_sguard()));
    // Debian testing's slurmd leaks no pipe, so there the plugin leaves all descriptors alone.
    let has_the_leak = sguard_e2e::release().as_deref() != Some("testing");
    assert_eq!(is_pipe_closed(Cluster::start()), has_the_leak);
}

#[test]
fn a_busy_node_skips_the_prolog_of_no_job_that_has_waited_out_its_requeue() {
    let cluster = Cluster::start();
    cluster.reconfigure("echo AuthInfo=cred_expire=5 >>slurm.conf");
    let script = "touch up.$SLURM_JOB_ID; test \"$SLURM_RESTART_COUNT\" || sleep 600";
    let options = format!("-D /data/public -w open1 --mem=100 --wrap='{script}'");
    let jobs = [(); 3].map(|()| cluster.submit("student", &options));
    cluster.until("test $(ls /data/public/up.* | wc -l) = 3");
    // Each step has slurmd look for jobs to forget, which it does at most once in two seconds.
    cluster.submit("student", "-w open1 --mem=100 --wrap='while srun true; do sleep 0.1; done'");
    // A second apart, so that one of them comes back at the worst moment.
    jobs.iter().for_each(|job| drop(cluster.admin(&format!("scontrol requeue {job}; sleep 1"))));
    let ends = jobs.map(|job| [cluster.finish(job), cluster.job(job, "RestartCnt")]);
    assert_eq!(ends, [["COMPLETED", "1"]; 3]);
}

#[test]
fn a_resumed_node_takes_no_job_until_the_failed_wipe_is_made_good() {
    let cluster = Cluster::start();
    let first = cluster.marked_job("phi", "secure1");
    cluster.admin("sguard-sandbox inject secure1 writes-ignored");
    cluster.cancel(first);
    assert_eq!(cluster.leaks("secure1"), [false, true]);
    let failed = format!("wipe failed for job {first}");
    cluster.undrain("secure1");
    cluster.wait_for_reason("secure1", &failed);

    // The prolog does not rely on the daemon for that.
    cluster.stop_healthd("secure1");
    cluster.undrain("secure1");
    let next_job =
        "--data-class=phi -D /data/phi -w secure1 --gpus=1 --no-requeue --wrap='touch ran'";
    let next = cluster.submit("clinician", next_job);
    cluster.pending_with(next, &format!("its node is out of service ({failed})"));
    cluster.wait_for_reason("secure1", &failed);
    cluster.until(
        "sguard-sandbox on secure1 -- grep 'refused: its node is out' /var/spool/sguard/root.jsonl",
    );
    cluster.cancel(next);
    cluster.admin("test ! -e /vault/trial/ran; sguard-sandbox inject secure1 none");
    cluster.undrain("secure1");
    next_job_is_clean(&cluster);
    cluster.assert_clean("secure1");
}

#[test]
fn a_full_audit_disk_drains_until_the_receipt_is_written() {
    let cluster = Cluster::start();
    let job = cluster.marked_job("phi", "secure1");
    cluster.stop_healthd("secure1");
    cluster
        .on(
            "secure1",
            "mount -t tmpfs -o size=4k,mode=700 none /var/spool/sguard; echo >/var/spool/sguard/full",
        )
        .succeeds();
    cluster.cancel(job);
    cluster.wait_for_reason("secure1", "no receipt");
    assert_eq!(cluster.leaks("secure1"), [false, false]);
    cluster.on("secure1", "sguard wipe").fails_with(&["No space left", "still dirty"]);

    cluster.on("secure1", "umount /var/spool/sguard; sguard wipe").succeeds();
    cluster.start_daemon("secure1", "sguard-healthd");
    assert_eq!(cluster.receipt(job)["scratch"]["already_absent"], true);
    cluster.undrain("secure1");
    cluster.assert_clean("secure1");
}

#[test]
fn a_full_scratch_disk_is_wiped() {
    let cluster = Cluster::start();
    let job = cluster.marked_job("phi", "secure1");
    let fill = "cd /var/lib/sguard/scratch; fallocate -l $(df -B1 --output=avail . | tail -1) full || true";
    cluster.on("secure1", fill).succeeds();
    cluster.step(job, "cat /dev/zero >/tmp/big").fails_with(&["No space left"]);
    cluster.cancel(job);
    assert_eq!(cluster.receipt(job)["by"], "epilog");
    assert_eq!(cluster.leaks("secure1"), [false, false]);
    cluster.on("secure1", "rm /var/lib/sguard/scratch/full").succeeds();
    cluster.until_back("secure1");
    cluster.assert_clean("secure1");
}

#[test]
fn a_job_that_fills_the_audit_logs_disk_gets_its_receipt_all_the_same() {
    let cluster = Cluster::with_back_ends("");
    cluster.stop_healthd("secure1");
    let one_disk = "cd /var/lib/sguard/scratch; mkdir spool; mount --bind spool /var/spool/sguard";
    cluster.on("secure1", one_disk).succeeds();
    let job = cluster.marked_job("overwrite", "secure1");
    let fill = format!(
        "cd /var/lib/sguard/scratch; rm spool/*; fallocate -l 2G {job}.0.private/tmp/big || true
         cat /dev/zero >{job}.0.private/tmp/rest || true; sync; ! head -c 4K /dev/zero >spool/root.jsonl"
    );
    cluster.on("secure1", &fill).succeeds();
    cluster.cancel(job);
    assert_eq!(cluster.reason("secure1"), "none");
    cluster.on("secure1", "grep 'scratch overwritten' /var/spool/sguard/root.jsonl").succeeds();
}

#[test]
fn images_that_have_lost_writes_to_a_full_disk_need_no_admin() {
    let cluster = Cluster::with_back_ends("isolation = \"shared\"\negress = \"any\"");
    let jobs =
        ["fscrypt-image", "overwrite-image"].map(|class| cluster.marked_job(class, "secure1"));
    // As on a thinly provisioned volume, where a reservation is no promise.
    let unreserve =
        "for image in /var/lib/sguard/scratch/*.image; do fallocate -p -o 64M -l 536M $image; done";
    cluster.on("secure1", unreserve).succeeds();
    cluster.on("secure1", "fallocate -l 2G /var/lib/sguard/scratch/full || true").succeeds();
    for job in jobs {
        let write = "dd if=/dev/zero of=/tmp/big bs=1M count=100 conv=fsync; sync -f /tmp";
        assert_ne!(
            cluster.step(job, &format!("head -c 20M /dev/zero >/tmp/unwritten; {write}")).status,
            0
        );
        cluster.step(job, "head -c 20M /dev/zero >/tmp/more || true").succeeds();
        cluster.cancel(job);
        assert_eq!(cluster.receipt(job)["by"], "epilog");
        cluster.until("test -z \"$(sguard-sandbox on secure1 -- ls /var/lib/sguard/remains)\"");
        cluster.on("secure1", "fallocate -l 2G /var/lib/sguard/scratch/full || true").succeeds();
    }
    cluster.on("secure1", "rm /var/lib/sguard/scratch/full").succeeds();
    cluster.until_back("secure1");
}

#[test]
fn wiped_scratch_is_deleted_only_after_its_job_record() {
    let cluster = Cluster::with_back_ends("");
    let job = cluster.marked_job("overwrite", "secure1");
    // As if the epilog had been killed just before it removed the record, while the daemon runs.
    let killed = format!(
        "cd /var/lib/sguard; mkdir remains; touch 1.0-other; mv jobs/{job}.0.{{json,ended}}
         exec 3<jobs/{job}.0.ended; flock 3; ln -s $PWD/scratch/{job}.0-* remains/; ln -s $PWD/1.0-other remains/9.0-other
         while test -e 1.0-other; do sleep 0.05; done; flock remains true; ls scratch/{job}.0-*/data"
    );
    cluster.on("secure1", &killed).succeeds();
    assert_eq!(cluster.receipt(job)["scratch"]["method"], "overwrite-best-effort");
}

#[test]
fn all_who_clean_up_can_do_so_at_once_and_one_receipt_comes_of_it() {
    let cluster = Cluster::with_back_ends("");
    let together = "for _ in 1 2 3; do $real & pids+=($!); sguard wipe & pids+=($!); done
        for pid in ${pids[@]}; do wait $pid || exit; done";
    cluster.wrap("epilog", together);
    for class in ["fscrypt", "fscrypt-image", "overwrite"] {
        let job = cluster.marked_job(class, "secure1");
        cluster.cancel(job);
        cluster.assert_clean("secure1");
        cluster.receipt(job);
        let story = cluster.audit(&format!("--job {job}"));
        assert_eq!(story.iter().filter(|record| record["event.action"] == "wipe").count(), 1);
    }
}

#[test]
fn an_admin_sees_what_is_dirty_and_finishes_it_or_gives_up_on_the_record() {
    let cluster = Cluster::with_phi("isolation = \"class\"", "");
    let [failing, running] = [(); 2].map(|()| cluster.marked_job("phi", "secure1"));
    assert!(cluster.on("secure1", "sguard status").succeeds().contains("no wipe is outstanding"));
    assert!(cluster.on("secure1", "sguard wipe").succeeds().contains("is clean"));
    cluster.admin("sguard-sandbox inject secure1 stuck-bit");
    cluster.cancel(failing);
    let line = format!("job {failing} (class \"phi\"): wipe failed: GPU-");
    cluster.on("secure1", "sguard status").fails_with(&["secure1 is dirty", &line, "not zero"]);
    cluster.on("controller", "sguard status").fails_with(&[
        "1 dirty",
        "secure1: dirty since 2",
        "sguard: wipe failed",
        "run `sguard wipe`",
    ]);
    cluster.on("controller", "sguard wipe").fails_with(&["not a compute node"]);
    cluster.on("secure1", "runuser -u student -- sguard wipe").fails_with(&["needs root"]);
    cluster.on("secure1", "sguard wipe").fails_with(&["FAILED", "still dirty"]);

    assert_eq!(cluster.on("secure1", &format!("sguard wipe --abandon {failing}")).status, 2);
    (cluster.on("secure1", &format!("sguard wipe --abandon {running} --reason=x")))
        .fails_with(&["has left nothing"]);
    let given_up =
        cluster.on("secure1", &format!("sguard wipe --abandon {failing} --reason='GPU sent back'"));
    assert!(given_up.succeeds().contains("State=RESUME"));
    assert_eq!(
        cluster.record("wipe", "NOT WIPED: an admin gave up: GPU sent back")["event.outcome"],
        "failure"
    );
    cluster
        .step(running, &format!("gpu-marker find {MARKER}; grep -r {MARKER} $SGUARD_SCRATCH"))
        .succeeds();

    cluster.cancel(running);
    cluster.undrain("secure1");
    cluster.assert_clean("secure1");
}

#[test]
fn an_admin_can_give_up_on_a_damaged_job_record() {
    let cluster = Cluster::start();
    cluster.cancel(cluster.marked_job("phi", "secure1"));
    cluster.on("secure1", "echo damaged >/var/lib/sguard/jobs/99.0.ended").succeeds();
    cluster.on("secure1", "sguard wipe").fails_with(&["job 99: FAILED: cannot read"]);
    cluster.on("secure1", "sguard wipe --abandon 99 --reason=damaged").succeeds();

    cluster.undrain("secure1");
    cluster.assert_clean("secure1");
}
