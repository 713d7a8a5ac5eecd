//! The decision at the start. A job that may no longer run is held, and no node drains.

use sguard_e2e::{Cluster, unconfined};

const PHI_JOB: &str = "--data-class=phi --wrap='touch ran'";
const CTLD_PROLOG: &str = "/usr/local/sbin/sguard-prolog-ctld";

#[test]
fn a_job_whose_user_left_the_group_is_held_with_the_reason_and_runs_once_she_is_back() {
    let cluster = Cluster::unconfined("", "");
    let running =
        cluster.submit("clinician", "--data-class=phi -w secure2 --wrap='touch up; sleep 600'");
    let jobs = ["", "--no-requeue"]
        .map(|option| cluster.submit("clinician", &format!("--hold {option} {PHI_JOB}")));
    cluster.until("test -e up");
    cluster.admin("gpasswd -d clinician clinical");
    for job in jobs {
        cluster.admin(&format!("scontrol release {job}"));
        cluster.held(job);
        let seen = cluster.user("clinician", &format!("scontrol show job {job}")).succeeds();
        assert!(
            seen.contains(
                r#"held: class "phi" is only for members of group "clinical"; ask to join"#
            ),
            "{seen}"
        );
        assert!(seen.contains("Restarts=1"), "{seen}");
    }
    assert_eq!(cluster.job(jobs[1], "Requeue"), "0");
    assert_eq!(cluster.record("hold", "held at its start")["sguard.rules"][0], "class.phi.groups");

    let listed = format!("running now, and not stopped: job {running}");
    cluster.on("controller", "sguard policy replay --queue").fails_with(&[&listed, "3 of 3 jobs"]);
    cluster.admin(&format!(
        "sguard doctor | grep 'would be refused today: job {running}$'; scancel {running}"
    ));
    cluster.assert_nothing_ran_or_drained();

    cluster.admin("gpasswd -a clinician clinical");
    assert_eq!(cluster.rerun("clinician", jobs[0]), "COMPLETED");
    assert_eq!(cluster.job(jobs[0], "admin_comment"), "data-class=phi");
}

#[test]
fn without_the_two_checks_at_the_start_that_job_runs() {
    let cluster = Cluster::unconfined("", "");
    let job = cluster.submit("clinician", &format!("--hold {PHI_JOB}"));
    for prolog in [CTLD_PROLOG, "/usr/local/sbin/sguard-prolog"] {
        cluster.write(prolog, "#!/bin/sh");
    }
    cluster.admin(&format!(
        ": >/etc/slurm/plugstack.conf; gpasswd -d clinician clinical; scontrol release {job}"
    ));
    cluster.until("test -e ran");
}

#[test]
fn the_node_checks_once_more_as_a_crashed_prolog_counts_as_success() {
    let cluster = Cluster::unconfined("", "");
    cluster.write(CTLD_PROLOG, "#!/bin/sh\nkill -ABRT $$");
    assert_eq!(cluster.user("clinician", "srun --data-class=phi hostname").succeeds(), "secure1");

    let job = cluster.submit("clinician", &format!("--hold --nodes=2 {PHI_JOB}"));
    cluster.admin(&format!("gpasswd -d clinician clinical; scontrol release {job}"));
    assert!(cluster.held(job).contains("only for members"));
    assert_eq!(cluster.record("start", "only for members")["host.name"], "secure1");
    cluster.assert_nothing_ran_or_drained();
}

#[test]
fn an_agreement_that_ran_out_or_a_policy_that_tightened_holds_the_job() {
    let cluster = Cluster::unconfined("agreement = { id = \"BAA-7\", expires = 2999-01-01 }", "");
    let outlasting = cluster.submit("clinician", &format!("--hold {PHI_JOB}"));
    let too_long = cluster.submit("student", "--hold --time=60 --wrap='touch ran'");
    cluster.admin(&format!(
        "sed -i -e \"s/2999-01-01/$(date -u -d '1 hour' +%FT%TZ)/\" -e 's/^.class.public.$/&\\nmax_time = 59/' /etc/slurm/sguard.toml
         scontrol release {outlasting},{too_long}"
    ));
    assert!(cluster.held(outlasting).contains(r#"would not end before agreement "BAA-7""#));
    assert!(cluster.held(too_long).contains("allows 00:59:00"));
    cluster.assert_nothing_ran_or_drained();

    cluster
        .user("clinician", &format!("scontrol update JobId={outlasting} TimeLimit=10"))
        .succeeds();
    assert_eq!(cluster.rerun("clinician", outlasting), "COMPLETED");
}

#[test]
fn a_job_that_slurm_moved_to_another_partition_is_held_and_srun_is_told() {
    let cluster = Cluster::unconfined("", "");
    cluster.admin("scontrol update PartitionName=secure State=INACTIVE Alternate=open");
    let why = r#"class "phi" may not run on partition "open""#;
    assert!(cluster.held(cluster.submit("clinician", PHI_JOB)).contains(why));
    cluster.user("clinician", "srun --data-class=phi touch ran").fails_with(&[why]);
    cluster.user("clinician", "salloc --data-class=phi touch ran").fails_with(&[why]);
    cluster.assert_nothing_ran_or_drained();
}

#[test]
fn array_tasks_are_held_too() {
    let cluster = Cluster::unconfined("", "");
    let array = cluster.submit("clinician", &format!("--hold --array=1-3 {PHI_JOB}"));
    cluster.admin(&format!("gpasswd -d clinician clinical; scontrol release {array}"));
    cluster.until("test $(squeue --noheader --array --states=pending --Format=PriorityLong:/,RestartCnt: | grep -cx 0/1) = 3");
    cluster.held(array);
    cluster.assert_nothing_ran_or_drained();
}

#[test]
fn the_parts_of_a_heterogeneous_job_are_held_too() {
    let cluster = Cluster::unconfined("", "");
    let parts = cluster.submit("clinician", "--hold --data-class=phi : -n1 --wrap='touch ran'");
    cluster.admin(&format!("gpasswd -d clinician clinical; scontrol release {parts}"));
    cluster.until("test $(squeue --noheader --array --states=pending --Format=PriorityLong:/,RestartCnt: | grep -cx 0/1) = 2");
    cluster.held(parts);
    cluster.assert_nothing_ran_or_drained();
}

#[test]
fn a_heterogeneous_job_that_may_not_be_requeued_is_held_whole_and_not_cancelled() {
    let cluster = Cluster::unconfined("", "");
    let jobs = ["--no-requeue", "--requeue"].map(|second| {
        let parts = format!("--no-requeue --data-class=phi : -n1 {second}");
        cluster.submit("clinician", &format!("--hold {parts} --wrap='touch ran'"))
    });
    let settings = || cluster.admin("squeue --noheader --sort=i --Format=JobID:/,State:/,Requeue:");
    let before = settings();
    cluster.admin("gpasswd -d clinician clinical");
    for job in jobs {
        cluster.admin(&format!("scontrol release {job}"));
        for part in [job, job + 1] {
            cluster.held(part);
        }
        cluster.until("! cat /proc/[0-9]*/comm | grep sguard-prolog");
    }
    assert_eq!(settings(), before);
    cluster.assert_nothing_ran_or_drained();
}

#[test]
fn a_sensitive_job_never_starts_on_a_node_that_a_general_partition_shares() {
    let cluster = Cluster::unconfined("", "");
    let earlier = cluster.submit("clinician", &format!("--hold -w secure2 {PHI_JOB}"));
    cluster.admin("scontrol update PartitionName=secure Nodes=open1,secure[1-2]");
    let refused = r#"may not run on node "open1", which also runs class "public""#;
    cluster.until(&format!(
        "runuser -u clinician -- sbatch --test-only -w open1 {PHI_JOB} 2>&1 | grep '{refused}'"
    ));
    assert_eq!(cluster.user("clinician", "srun --data-class=phi hostname").succeeds(), "secure1");

    // The node that it asked for becomes a general one while it waits.
    cluster.admin(&format!(
        "scontrol update PartitionName=open Nodes=open[1-2],secure2; scontrol release {earlier}"
    ));
    assert!(cluster.held(earlier).contains(r#"may not run on node "secure2""#));
    cluster
        .user("clinician", &format!("sguard explain --job {earlier}"))
        .fails_with(&[r#"may not run on node "secure2""#]);
    cluster.on("controller", "sguard policy check").fails_with(&[r#"is kept off node "open1""#]);
    cluster.assert_nothing_ran_or_drained();
}

#[test]
fn a_reservation_does_not_take_a_sensitive_job_to_a_general_node() {
    let cluster = Cluster::unconfined("", "");
    cluster.admin("kill -STOP $(cat /run/sguard/sguard-controld.pid); scontrol update PartitionName=secure Nodes=open1,secure[1-2]
                   scontrol create Reservation=r Users=clinician Nodes=open1 StartTime=now Duration=UNLIMITED");
    let job = cluster.submit("clinician", &format!("--reservation=r {PHI_JOB}"));
    assert!(cluster.held(job).contains(r#"may not run on node "open1""#));
    cluster.assert_nothing_ran_or_drained();
}

#[test]
fn no_job_starts_beside_one_that_must_be_alone_though_slurm_forces_sharing() {
    for (keys, is_kept_apart) in
        [(sguard_e2e::WHOLE_NODES, true), ("isolation = \"shared\"\negress = \"any\"", false)]
    {
        let cluster =
            Cluster::with_policy(&unconfined(keys, "").replace("[\"secure\"]", "[\"open\"]"));
        cluster.submit(
            "clinician",
            "--data-class=phi -w open1 --mem=100 --wrap='touch up; sleep 600'",
        );
        cluster.until("test -e up");
        cluster
            .admin("scontrol update PartitionName=open OverSubscribe=FORCE:4; scontrol suspend 1");
        let beside = cluster.submit("student", "-w open1 --mem=100 --wrap='touch ran'");
        match is_kept_apart {
            true => drop(cluster.pending_with(beside, "another job is on its node")),
            false => cluster.until("test -e ran"),
        }
    }
}

#[test]
fn a_job_admitted_only_by_observe_mode_is_held_once_the_policy_is_enforced() {
    let cluster = Cluster::with_policy(&unconfined("", "").replace("\"enforce\"", "\"observe\""));
    let unentitled =
        cluster.submit("student", &format!("--hold -p secure --exclusive --time=5 {PHI_JOB}"));
    let ordinary = cluster.submit("student", "--hold --wrap=true");
    cluster.admin(&format!("sed -i 's/^mode = \"observe\"/mode = \"enforce\"/' /etc/slurm/sguard.toml; scontrol release {unentitled},{ordinary}"));
    assert!(cluster.held(unentitled).contains("only for members"));
    assert_eq!(cluster.finish(ordinary), "COMPLETED");
    cluster.assert_nothing_ran_or_drained();
}
