//! What `scontrol update` can do to a queued job.

use sguard_e2e::{Cluster, release, unconfined};

#[test]
fn a_move_to_a_forbidden_partition_is_refused_and_one_within_the_class_is_not() {
    let policy = sguard_e2e::unconfined("", "").replace("[\"secure\"]", "[\"secure\", \"spare\"]");
    let cluster = Cluster::with_policy(&policy);
    cluster.admin("scontrol create PartitionName=spare Nodes=secure2");
    let job = cluster.submit("clinician", "--hold --data-class=phi --wrap=true");

    for partition in ["open", "secure,open", ""] {
        let update = format!("scontrol update JobId={job} Partition={partition}");
        cluster.user("clinician", &update).fails_with(&["Access/permission denied"]);
        cluster.on("controller", &update).fails_with(&["Access/permission denied"]);
    }
    assert_eq!(cluster.job(job, "Partition"), "secure");
    let remedy = "sguard: use --partition with one of secure, spare";
    match release() {
        // Slurm 22.05 cannot tell the user.
        None => drop(cluster.admin(&format!("grep '{remedy}' /var/log/slurm/slurmctld.log"))),
        Some(_) => cluster
            .user("clinician", &format!("scontrol update JobId={job} Partition=open"))
            .fails_with(&[remedy]),
    }
    let record = cluster.record("modify", r#"may not run on partition "open""#);
    assert_eq!(record["sguard.job"], job);

    cluster.move_job("clinician", job, "spare");
}

#[test]
fn without_sguard_the_owner_moves_a_job_freely() {
    let cluster = Cluster::without_sguard();
    let job = cluster.submit("clinician", "--hold -p secure --wrap=true");
    cluster.move_job("clinician", job, "open");
}

#[test]
fn the_class_holds_for_array_tasks_and_across_a_restart_of_slurmctld() {
    let cluster = Cluster::unconfined("", "");
    let array = cluster
        .submit("clinician", "--hold --array=1-3 --data-class=phi --wrap='echo $SGUARD_CLASS'");
    cluster.restart_slurmctld();
    cluster
        .user("clinician", &format!("scontrol update JobId={array}_2 Partition=open"))
        .fails_with(&["denied"]);
    cluster.user("clinician", &format!("scontrol release {array}")).succeeds();
    cluster.until(&format!("test \"$(cat slurm-{array}_*.out | grep -cx phi)\" = 3"));
}

#[test]
fn harmless_edits_work_without_changing_the_class() {
    let cluster = Cluster::unconfined("", "");
    let job = cluster.submit("clinician", "--hold --data-class=phi --wrap=true");
    let update = |fields: &str| format!("scontrol update JobId={job} {fields}");
    cluster
        .user(
            "clinician",
            &update("Comment=data-class=public JobName=new TimeLimit=10 MailType=END"),
        )
        .succeeds();
    cluster.admin(&update("AdminComment='ticket 7 data-class=public' OverSubscribe=yes"));
    // Slurm 22.05 crashes on this field.
    if release().is_some() {
        cluster.user("clinician", &update("Extra=data-class=public")).succeeds();
    }
    cluster.on("controller", &update("TimeLimit=3-0")).fails_with(&["denied"]);

    let shown = cluster.admin(&format!("scontrol show job {job}"));
    for text in ["JobName=new", "TimeLimit=00:10:00", "AdminComment=ticket 7 data-class=phi"] {
        assert!(shown.contains(text), "{text}: {shown}");
    }
    assert!(cluster.is_alone(job) && !shown.contains("MailType=END"), "{shown}");
}

#[test]
fn a_job_cannot_move_to_the_account_of_another_class() {
    let cluster = Cluster::unconfined("", "");
    let public = cluster.submit("clinician", "--hold --wrap=true");
    cluster
        .user("clinician", &format!("scontrol update JobId={public} Account=trial42"))
        .fails_with(&["denied"]);
}

#[test]
fn each_field_that_a_rule_is_about_is_judged_again_on_a_job_and_on_one_array_task() {
    let cluster = Cluster::with(
        "--accounting",
        &unconfined("isolation = \"node\"\nqos = [\"normal\", \"high\"]\nmax_gpus = 2", ""),
    );
    cluster.admin(
        "scontrol create Reservation=own Users=clinician Nodes=secure2 StartTime=now Duration=60",
    );
    // Slurm lifts a hold with some of these changes.
    let waiting = "--hold --begin=now+300 --data-class=phi --wrap=true";
    let job = cluster.submit("clinician", waiting);
    let task = format!("{}_2", cluster.submit("clinician", &format!("--array=1-3 {waiting}")));
    for target in [job.to_string(), task] {
        let update =
            |field| cluster.user("clinician", &format!("scontrol update JobId={target} {field}"));
        for (field, why) in [
            ("Partition=open", r#"may not run on partition "open""#),
            ("ReqNodeList=open1", r#"may not run on node "open1""#),
            ("QOS=low", r#"may not use QOS "low""#),
            ("TresPerJob=gres:gpu:3", "at least 3 GPUs"),
            ("NumNodes=2-2", "at least 3 GPUs"),
            ("TimeLimit=3-0", "allows 2-00:00:00"),
        ] {
            let field =
                if release().is_some() { field.replace("gres:", "gres/") } else { field.into() };
            update(field).fails_with(&["denied"]);
            cluster.record("modify", why);
        }
        for field in
            ["QOS=high", "Account=trial42", "Account=general", "ReservationName=own", "Nice=5"]
        {
            update(field.into()).succeeds();
        }
    }
    assert_eq!(cluster.job(job, "admin_comment"), "data-class=phi");

    cluster.admin("gpasswd -d clinician clinical");
    cluster.until(&format!("! scontrol update JobId={job} ReservationName=own"));
    cluster.record("modify", "only for members");
    cluster
        .user(
            "clinician",
            &format!("scontrol update JobId={job} JobName=new; scontrol uhold {job}"),
        )
        .succeeds();
}
