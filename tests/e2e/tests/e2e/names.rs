//! What a job says about itself: who sees it, and what a job can put there.

use serde_json::Value;
use sguard_e2e::{Cluster, EXAMPLE_POLICY, PHI, release};

const FIELDS: [&str; 5] = ["mrn-name", "mrn-comment", "mrn-script", "mrn-dir", "mrn-out"];

/// All that Slurm and sguard tell `user` about job 1.
fn seen_by(cluster: &Cluster, user: &str) -> String {
    let (api, plugin) =
        if release().is_none() { ("v0.0.38", "v0.0.38") } else { ("v0.0.42", "slurmctld") };
    let script = format!(
        r#"exec 2>&1; set +e; squeue --all --format=%all; squeue --steps --format=%j; sprio --long
        scontrol show job; scontrol show job 1; scontrol show step; sstat --allsteps --jobs=1
        scontrol write batch_script 1 -; sguard explain --job 1; sguard status
        sacct --allusers --parsable --format=ALL; sacct --allusers --jobs=1 --parsable --format=ALL
        export SLURMRESTD_SECURITY=disable_unshare_sysv,disable_unshare_files
        printf 'GET /slurm/{api}/jobs HTTP/1.1\r\nConnection: close\r\n\r\n' >/tmp/$USER.request
        slurmrestd -a rest_auth/local -s {plugin} < <(exec tail --pid=$$ -c +1 -f /tmp/$USER.request 2>&-) | cat"#
    );
    let seen = cluster.user(user, &script).stdout;
    assert!(seen.contains("200 OK"), "{seen}");
    seen
}

#[test]
fn others_see_nothing_of_a_job_once_sguard_is_enabled_and_until_it_is_disabled() {
    let cluster = Cluster::with("--accounting", EXAMPLE_POLICY);
    cluster.write("mrn-script", "#!/bin/sh\nexec srun sleep 600");
    cluster.admin("install -d -o clinician /vault/trial/mrn-dir");
    let options =
        format!("{PHI} -J mrn-name --comment=mrn-comment -D /data/phi/mrn-dir -o mrn-out");
    let job = cluster.submit("clinician", &format!("{options} mrn-script"));
    cluster.until("sacct --allusers --format=JobID | grep -F 1.0");
    let shown = |user| {
        let seen = seen_by(&cluster, user);
        Vec::from_iter(FIELDS.into_iter().filter(|field| seen.contains(field)))
    };
    assert_eq!((shown("clinician"), shown("student")), (FIELDS.into(), vec![]));

    for job in [job, 99] {
        let explained = cluster.user("student", &format!("sguard explain --job {job}"));
        explained.fails_with(&[&format!("there is no job {job} in the queue, or it is not yours")]);
    }

    // Each of the two settings alone leaves a leak, and no new sensitive job is taken meanwhile.
    let try_phi = format!("runuser -u clinician -- sbatch --test-only {options} mrn-script 2>&1");
    let errors = || cluster.on("controller", "sguard doctor | grep ^ERROR").stdout;
    cluster.admin("sed -i s/^PrivateData=jobs/PrivateData=usage/ /etc/slurm/slurmdbd.conf; systemctl restart slurmdbd");
    cluster.until(&format!("{try_phi} | grep 'PrivateData in slurmdbd.conf lacks jobs'"));
    assert_eq!(shown("student")[0], "mrn-name");
    assert!(errors().contains("past jobs with sacct"));
    let is_told = |cause: &str| {
        cluster.on("controller", "sguard status").fails_with(&[cause]);
        if cause.contains("slurmdbd") && release().is_some_and(|it| it == "testing") {
            return; // There only root can find out.
        }
        cluster.user("student", "sguard status").fails_with(&[cause]);
        assert!(cluster.user("clinician", "sguard classes").succeeds().contains(cause));
    };
    is_told("PrivateData in slurmdbd.conf lacks jobs");
    cluster.admin(
        "sed -i s/^PrivateData=jobs/PrivateData=reservations/ $SLURM_CONF; scontrol reconfigure",
    );
    cluster.until(&format!("{try_phi} | grep 'PrivateData in slurm.conf lacks jobs'"));
    assert_eq!(shown("student"), FIELDS);
    is_told("PrivateData in slurm.conf lacks jobs");
    assert!(errors().contains("names and comments of all jobs"));
    cluster.user("student", "sbatch --test-only --wrap=true").succeeds();

    // As a site is before sguard.
    cluster.admin("cd /etc/slurm; sed -i /sguard/d slurm.conf plugstack.conf");
    let settings = "cd /etc/slurm; cat slurm.conf slurmdbd.conf; stat -c %U:%a slurmdbd.conf";
    let (before, printed) = (cluster.admin(settings), cluster.admin("sguard init"));
    for line in ["\nPrivateData=reservations,jobs", "slurmdbd.conf\nPrivateData=usage,jobs"] {
        assert!(printed.contains(line), "{printed}");
    }
    cluster
        .on("controller", "mv /etc/slurm/slurmdbd.conf /tmp; trap 'mv /tmp/slurmdbd.conf /etc/slurm' EXIT; sguard enable")
        .fails_with(&["nothing was changed", "in slurmdbd.conf there, add jobs to PrivateData"]);
    cluster.admin("sguard enable");
    assert_eq!((shown("student"), errors()), (vec![], String::new()));
    cluster.until(&try_phi);
    cluster.cancel(job);
    cluster.admin("sguard disable");
    assert_eq!(cluster.admin(settings), before);
    cluster.until("runuser -u student -- sacct --allusers --format=JobName | grep mrn-name");
}

#[test]
fn slurmdbds_last_answer_holds_while_it_is_down_and_without_one_no_sensitive_job_is_taken() {
    let cluster = Cluster::with("--accounting", EXAMPLE_POLICY);
    let try_phi =
        format!("runuser -u clinician -- sbatch --test-only {PHI} -D /data/phi --wrap=true");
    let restart = |meanwhile: &str| {
        cluster.stop("controller", "/run/sguard/sguard-controld.pid");
        cluster.admin(meanwhile);
        cluster.start_daemon("controller", "sguard-controld");
    };
    cluster.until(&try_phi);
    restart("systemctl stop slurmdbd");
    cluster.admin(&try_phi);
    restart("rm /var/lib/sguard/slurmdbd-hides-jobs");
    cluster.until(&format!("{try_phi} 2>&1 | grep 'slurmdbd has yet to tell'"));
    cluster.on("controller", "sguard status").fails_with(&["until slurmdbd has answered"]);
    cluster.user("student", "sbatch --test-only --wrap=true").succeeds();
    cluster.admin("systemctl start slurmdbd");
    cluster.until(&try_phi);
}

#[test]
fn a_sensitive_job_sets_no_text_in_any_job_and_what_it_submits_is_counted() {
    let cluster = Cluster::start();
    let ordinary = cluster.submit("clinician", "--hold --wrap=true");
    let fields = "Comment Name WCKey Account MailUser Features Prefer Extra StdOut WorkDir QOS \
        Reservation Licenses Network Gres Partition Dependency ExcNodeList";
    let script = format!(
        "secret=mrn$((4711)); for job in {ordinary} $SLURM_JOB_ID; do for field in {fields}; do
             scontrol update JobId=$job $field=$secret 2>/dev/null && echo $field
         done; done
         for change in Account=general QOS=normal Gres=gpu:1; do
             scontrol update JobId={ordinary} $change 2>/dev/null && echo $change
         done
         scontrol update JobId={ordinary} TimeLimit=5 Dependency=afterany:$SLURM_JOB_ID
         scontrol uhold {ordinary}
         submit() {{ {{ echo '#!/bin/sh'; yes '#'$secret | head -c $1; }} | sbatch --hold --quiet; }}
         submit 200000; submit 2000000 2>&1 || true"
    );
    let said = cluster.batch("", &script);
    assert!(said.starts_with("sbatch: error: sguard: job refused: its script, env"), "{said}");
    assert!(!cluster.admin("scontrol show job").contains("mrn4711"));
    assert_eq!(cluster.job(ordinary, "TimeLimit"), "5:00");

    cluster.record("submit", "may submit 1048576");
    let refused = cluster.record("modify", "may set no text in any job");
    assert_eq!(refused["sguard.rules"][0], "class.phi.sensitive");
    let shown = cluster.admin("sguard audit show --job 2");
    assert!(shown.contains(" bytes of text, from job 2") && !shown.contains("mrn4711"), "{shown}");
    let report: Value = serde_json::from_str(
        &cluster
            .on(
                "controller",
                "sguard report --json --from=$(date -uI) --to=$(date -uI -d tomorrow)",
            )
            .stdout,
    )
    .unwrap();
    let outflow = &report["outflows"][0];
    assert_eq!((&outflow["job"], &outflow["requests"]), (&2.into(), &3.into()), "{outflow}");
    assert!((200_000..220_000).contains(&outflow["submitted_bytes"].as_u64().unwrap()));

    // An ordinary job may, and so may the login host while a sensitive job runs.
    let comment = |text| format!("scontrol update JobId={ordinary} Comment={text}");
    cluster.allocate("clinician", PHI);
    cluster.srun("clinician", "", &comment("from-a-job")).succeeds();
    assert_eq!(cluster.job(ordinary, "Comment"), "from-a-job");
    cluster.user("clinician", &comment("from-login")).succeeds();
    assert_eq!(cluster.job(ordinary, "Comment"), "from-login");
    cluster
        .until("sguard audit show --json --event modify | grep '\"elsewhere\",\"text_bytes\":10'");
}

#[test]
fn sacctmgr_only_reads_in_a_confined_job_as_all_users_see_its_changes() {
    let cluster = Cluster::with("--accounting", EXAMPLE_POLICY);
    let script = "until sacct -nX -j $SLURM_JOB_ID | grep -q RUNNING; do sleep 0.2; done
        sacctmgr -nP show cluster format=cluster
        sacctmgr -i modify job jobid=$SLURM_JOB_ID set comment=mrn$((4711)) 2>&1 || true";
    let is_public =
        || cluster.user("student", "sacctmgr -P show transactions").succeeds().contains("mrn4711");
    let said = cluster.batch("", script);
    assert!(said.starts_with("sandbox\n") && said.contains("readonly") && !is_public(), "{said}");

    cluster.edit_policy("sed -i '/^sensitive/a confine = false' sguard.toml");
    let said = cluster.batch("", script);
    assert!(is_public(), "{said}");
}

#[test]
fn a_completion_log_that_all_can_read_is_refused() {
    let cluster = Cluster::start();
    cluster.admin("install -d -o slurm -m 755 /data/done");
    cluster.reconfigure(
        "printf 'JobCompType=jobcomp/filetxt\\nJobCompLoc=/data/done/log\\n' >>slurm.conf",
    );
    cluster.batch("-J mrn-name", "true");
    let read = "runuser -u student -- grep mrn-name /data/done/log";
    cluster.until(read);
    for command in ["sguard enable", "sguard doctor --only job-privacy"] {
        cluster.on("controller", command).fails_with(&["/data/done/log", "put JobCompLoc in"]);
    }
    cluster.admin("chmod 700 /data/done; sguard doctor --only job-privacy");
    cluster.on("controller", read).fails_with(&["Permission denied"]);
}
