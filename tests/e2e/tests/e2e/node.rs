//! What a node refuses, though the controller has sent the job.

use sguard_e2e::{Cluster, unconfined};

#[test]
fn a_node_that_cannot_encrypt_scratch_refuses_the_job_and_says_why() {
    let table =
        "[scratch]\npath = \"/var/lib/sguard/on-tmpfs\"\nmethods = [\"fscrypt\", \"overwrite\"]";
    let cluster = Cluster::unconfined("", table);
    cluster.assert_cannot_start_on("secure1", &["cannot encrypt"]);
}

#[test]
fn a_scratch_directory_that_a_user_controls_is_not_used() {
    let cluster =
        Cluster::unconfined("scratch = \"plain\"", "[scratch]\npath = \"/data/public/scratch\"");
    cluster.user("student", "mkdir /data/public/scratch").succeeds();
    cluster.assert_cannot_start_on("secure1", &["belongs to user"]);
}

#[test]
fn a_node_without_any_policy_refuses_jobs() {
    let cluster = Cluster::unconfined("", "");
    cluster.stop("secure1", "/run/sguard/sguard-healthd.pid");
    cluster
        .on(
            "secure1",
            "rm /var/lib/sguard/last-good.json; mount --bind /dev/null /etc/slurm/sguard.toml",
        )
        .succeeds();
    cluster
        .user("clinician", "srun --data-class=phi -w secure1 touch ran")
        .fails_with(&["this node has no valid policy"]);
    cluster.wait_for_reason("secure1", "sguard: no policy");
    cluster.assert_nothing_ran();
}

#[test]
fn a_task_does_not_run_without_its_jobs_record_which_only_root_can_read() {
    let cluster = Cluster::unconfined("", "");
    cluster.user("student", "salloc --no-shell -w open1; srun --jobid=1 true").succeeds();
    cluster
        .user("student", "srun --jobid=1 ls /var/lib/sguard/jobs")
        .fails_with(&["Permission denied"]);
    cluster.on("open1", "rm /var/lib/sguard/jobs/1.0.json").succeeds();
    cluster
        .user("student", "srun --jobid=1 touch ran")
        .fails_with(&["this node has no record of it"]);
    cluster.admin("scancel 1");
    cluster.assert_nothing_ran_or_drained();
}

#[test]
fn a_batch_job_whose_prolog_was_skipped_is_requeued_and_not_lost() {
    let cluster = Cluster::unconfined("", "");
    cluster.on("open1", "mount --bind /bin/true /usr/local/sbin/sguard-prolog").succeeds();
    let job = cluster.submit("student", "-w open1 --wrap='touch ran'");
    cluster.until(&format!(
        "scontrol show job {job} | tr -d '\\n' | grep 'JobState=PENDING.*Restarts=1'"
    ));
    cluster.on("open1", "test ! -e ran; umount /usr/local/sbin/sguard-prolog").succeeds();
    cluster.bring_back(job, "test -e ran");
    assert_eq!(cluster.finish(job), "COMPLETED");
}

#[test]
fn a_step_cannot_pretend_to_another_class_than_its_jobs() {
    let cluster = Cluster::unconfined("", "");
    let step = cluster.user("clinician", "salloc srun --data-class=phi touch ran");
    step.fails_with(&[r#"step refused: its job has class "public", not "phi""#]);
    cluster.user("clinician", "salloc --data-class=phi srun --data-class=PHI true").succeeds();
    cluster.assert_nothing_ran_or_drained();
}

#[test]
fn a_node_whose_policy_is_only_observed_still_checks_a_job_that_was_enforced() {
    let cluster = Cluster::unconfined("", "");
    cluster.write("/etc/stale.toml", &unconfined("", "").replace("\"enforce\"", "\"observe\""));
    cluster.on("open1", "mount --bind /etc/stale.toml /etc/slurm/sguard.toml").succeeds();
    cluster.write("/usr/local/sbin/sguard-prolog-ctld", "#!/bin/sh");
    cluster.admin("scontrol update PartitionName=secure State=INACTIVE Alternate=open");
    let job = cluster.submit("clinician", "--data-class=phi --exclude=open2 --wrap='touch ran'");
    cluster.pending_with(job, r#"requeued: class "phi" may not run on partition "open""#);
    cluster.assert_nothing_ran_or_drained();
}

#[test]
fn a_node_applies_the_stricter_of_stamp_and_policy() {
    let cluster = Cluster::unconfined("", "");
    let job = cluster.submit("clinician", "--hold --data-class=phi --wrap=true");
    cluster.admin(&format!("sed -i 's/^sensitive = true/sensitive = false/' /etc/slurm/sguard.toml; scontrol release {job}"));
    assert!(
        cluster.record("start", "policy differs")["message"]
            .as_str()
            .unwrap()
            .contains("encrypted scratch")
    );
}

#[test]
fn a_node_on_which_the_spank_plugin_is_optional_drains() {
    let cluster = Cluster::unconfined("", "");
    cluster.admin("sed -i s/^required/optional/ /etc/slurm/plugstack.conf");
    let job = cluster.submit("student", "-w open1 --no-requeue --wrap='touch ran'");
    assert!(
        cluster
            .wait_for_reason("open1", "sguard: no plugin")
            .contains("required PATH/spank_sguard.so")
    );
    cluster.pending_with(job, "spank_sguard.so");
    assert_eq!(cluster.record("start", "spank_sguard.so")["event.outcome"], "failure");
    cluster.admin("test ! -e ran; sed -i s/^optional/required/ /etc/slurm/plugstack.conf");
    cluster.retry_on("open1");
    cluster.bring_back(job, "test -e ran");
}

#[test]
fn a_program_that_hangs_does_not_hang_the_prolog() {
    let table = "[scratch]\nmethods = [\"fscrypt-image\"]";
    let cluster =
        Cluster::with_phi("isolation = \"shared\"\negress = \"any\"\nmax_scratch = \"32m\"", table);
    // The node asks slurmd only for a job with some of its GPUs.
    let hung = [("secure1", "mkfs.ext4", "", 30), ("secure2", "slurmd", "--gpus=1", 60)];
    let jobs = hung.map(|(node, program, options, seconds)| {
        let script = "printf '#!/bin/sh\\nexec /bin/sleep 600\\n' >/tmp/hang; chmod +x /tmp/hang";
        cluster
            .on(node, &format!("{script}; mount --bind /tmp/hang /usr/sbin/{program}"))
            .succeeds();
        let job = format!("--data-class=phi -D /data/phi -w {node} {options} --wrap='touch ran'");
        (
            cluster.submit("clinician", &job),
            format!("{program} failed: it did not end within {seconds} s"),
        )
    });
    for (job, cause) in jobs {
        cluster.pending_with(job, &cause);
    }
    cluster.assert_nothing_ran();
}
