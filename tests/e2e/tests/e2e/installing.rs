//! Jobs that were there before sguard, and a controller that changes under them.

use sguard_e2e::{Cluster, unconfined};

#[test]
fn jobs_from_before_sguard_run_on_or_are_classified_before_they_start() {
    let cluster = Cluster::unconfined("", "");
    let restart = || {
        cluster.restart_slurmctld();
        cluster.admin("scontrol reconfigure");
        cluster.until("scontrol ping | grep UP");
    };
    cluster.admin("cd /etc/slurm; cp slurm.conf plugstack.conf /tmp; sed -i /sguard/d slurm.conf plugstack.conf");
    restart();
    cluster.until("runuser -u student -- srun -w open2 printenv | grep -q SLURM_JOB_ID");
    let running = cluster.submit("student", "-w open2 --wrap='touch up; sleep 600'");
    let queue = |user, options: &str| {
        cluster.submit(
            user,
            &format!("--hold --time=5 {options} --wrap='echo $SGUARD_CLASS $SGUARD_SCRATCH'"),
        )
    };
    let ordinary = queue("student", "");
    let sensitive = queue("clinician", "-A trial42 -p secure --exclusive");
    let misplaced = queue("clinician", "-A trial42 --exclusive");
    let sharing = queue("clinician", "-A trial42 -p secure");
    cluster.until("test -e up");
    cluster.on("open2", "rm -rf /var/lib/sguard/jobs").succeeds();

    cluster.admin("cp /tmp/{slurm,plugstack}.conf /etc/slurm");
    restart();
    cluster.until("runuser -u student -- srun -w open1 printenv SGUARD_CLASS");
    cluster.user("student", &format!("srun --overlap --jobid={running} true")).succeeds();
    cluster
        .user("clinician", &format!("scontrol update JobId={sensitive} Partition=open"))
        .fails_with(&["denied"]);
    cluster
        .user("clinician", &format!("sguard explain --job {sharing}"))
        .fails_with(&["needs nodes of its own"]);
    cluster.admin(&format!("scontrol release {ordinary},{sensitive},{misplaced},{sharing}"));
    for (job, class, output) in [
        (ordinary, "public", "public".into()),
        (sensitive, "phi", format!("phi /var/lib/sguard/scratch/{sensitive}.0")),
    ] {
        assert_eq!((cluster.finish(job), cluster.output(job)), ("COMPLETED".into(), output));
        assert!(cluster.job(job, "admin_comment").starts_with(&format!("data-class={class} ")));
    }

    assert!(cluster.held(sharing).contains("needs nodes of its own"));
    assert!(cluster.held(misplaced).contains(r#"may not run on partition "open""#));
    cluster
        .user("clinician", &format!("scontrol update JobId={misplaced} Account=general"))
        .fails_with(&["denied"]);
    cluster.record("modify", r#"has class "phi" only through its account"#);
    cluster.move_job("clinician", misplaced, "secure");
    assert_eq!(cluster.rerun("clinician", misplaced), "COMPLETED");
    // From 26.05 on, no update can give a job its nodes to itself.
    if sguard_e2e::release().as_deref() != Some("testing") {
        assert_eq!(cluster.rerun("clinician", sharing), "COMPLETED");
    }
}

#[test]
fn classes_and_rules_hold_after_a_failover() {
    let cluster = Cluster::with("--backup", &unconfined("", ""));
    let queued = cluster.submit("clinician", "--hold --data-class=phi --wrap='echo $SGUARD_CLASS'");
    let unentitled = cluster.submit("clinician", "--hold --data-class=phi --wrap='touch ran'");
    cluster.on("backup", "sguard doctor").succeeds();
    cluster.stop("controller", "/run/slurmctld.pid");
    cluster.stop("controller", "/run/sguard/sguard-controld.pid");
    cluster.until("runuser -u student -- sbatch --test-only --wrap=true");

    cluster
        .user("student", "sbatch --data-class=phi --wrap=true")
        .fails_with(&["only for members"]);
    assert_eq!(cluster.record("submit", "only for members")["host.name"], "backup");
    cluster
        .user("clinician", &format!("scontrol update JobId={queued} Partition=open"))
        .fails_with(&["denied"]);
    cluster.admin(&format!("scontrol release {queued}"));
    assert_eq!(
        (cluster.finish(queued), cluster.output(queued)),
        ("COMPLETED".into(), "phi".into())
    );

    cluster.admin(&format!("gpasswd -d clinician clinical; scontrol release {unentitled}"));
    cluster.held(unentitled);
    assert_eq!(cluster.record("hold", "only for members")["host.name"], "backup");

    cluster.on("backup", "sguard grant student phi --for 1h --reason cover").succeeds();
    cluster.user("student", "sbatch --test-only --data-class=phi --wrap=true").succeeds();
}
