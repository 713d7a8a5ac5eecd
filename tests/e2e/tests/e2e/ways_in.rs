//! However a job arrives, it has its class.

use sguard_e2e::{Cluster, release};

#[test]
fn all_parts_of_a_heterogeneous_job_have_one_class() {
    let cluster = Cluster::unconfined("", "");
    cluster.write("mixed.sh", "#!/bin/sh\n#SBATCH --data-class=public\n#SBATCH hetjob\n#SBATCH --data-class=phi\ntouch ran");
    for command in [
        "sbatch mixed.sh",
        "sbatch --data-class=phi : --data-class=public --wrap=true",
        "salloc --no-shell : -A trial42",
        "srun --data-class=phi touch ran : --data-class=public touch ran",
    ] {
        cluster
            .user("clinician", command)
            .fails_with(&["and the first has", "give every part the same class"]);
    }
    cluster
        .user("clinician", "sbatch --data-class=phi : -p open --wrap=true")
        .fails_with(&[r#"may not run on partition "open""#]);
    assert_eq!(cluster.admin("squeue --noheader --states=pending,running"), "");

    let job = cluster.submit(
        "clinician",
        "--data-class=phi : -n1 --wrap='srun printenv SGUARD_CLASS : printenv SGUARD_CLASS'",
    );
    assert_eq!((cluster.finish(job), cluster.output(job)), ("COMPLETED".into(), "phi\nphi".into()));
    cluster.assert_nothing_ran_or_drained();
}

#[test]
fn every_task_of_a_large_array_has_the_class() {
    let cluster = Cluster::unconfined("", "");
    cluster.admin("printf 'MaxArraySize=10001\nMaxJobCount=20000\n' >>$SLURM_CONF");
    cluster.restart_slurmctld();
    let array = cluster
        .submit("clinician", "--hold --array=1-10000 --data-class=phi --wrap='echo $SGUARD_CLASS'");
    let shown = cluster.admin(
        "squeue --noheader --array --Format=Partition:/,admin_comment: | uniq -c | tr -s ' '",
    );
    assert_eq!(shown.trim(), "10000 secure/data-class=phi");
    cluster.user("clinician", &format!("scontrol release {array}_[1,5000,10000]")).succeeds();
    cluster.until(&format!("test \"$(cat slurm-{array}_*.out | grep -cx phi)\" = 3"));
}

#[test]
#[ignore = "Debian 12 ships no scrontab; it runs on the other releases"]
fn scrontab_gets_the_verdict_of_sbatch() {
    let cluster = Cluster::unconfined("", "");
    cluster.admin("echo ScronParameters=enable >>$SLURM_CONF");
    cluster.restart_slurmctld();
    cluster.write("table", "#SCRON --data-class=phi\n0 0 1 1 * true\n");
    cluster.user("student", "scrontab table").fails_with(&["denied"]);
    cluster.record("submit", "only for members");
    cluster.user("clinician", "scrontab table").succeeds();
    assert_eq!(
        cluster.admin("squeue --noheader --Format=Partition:/,admin_comment:"),
        "secure/data-class=phi"
    );
}

/// Serves one request. Its input stays open, as slurmrestd drops a client that has hung up.
const SERVE: &str = "export SLURMRESTD_SECURITY=disable_unshare_sysv,disable_unshare_files
    slurmrestd -a rest_auth/local -s $PLUGIN < <(exec tail --pid=$$ -c +1 -f request 2>&-) | cat";

#[test]
fn through_slurmrestd_the_class_comes_from_the_account_or_the_script() {
    let cluster = Cluster::unconfined("", "");
    let (api, plugin, environment) = match release().as_deref() {
        None => ("v0.0.38", "v0.0.38", r#"{"PATH": "/bin"}"#),
        Some(_) => ("v0.0.42", "slurmctld", r#"["PATH=/bin"]"#),
    };
    let post = |user: &str, fields: &str, line: &str| {
        let job = format!(
            r#"{{{fields} "current_working_directory": "/mnt/cwd", "environment": {environment}}}"#
        );
        let body =
            format!(r##"{{"job": {job}, "script": "#!/bin/sh\n{line}\necho $SGUARD_CLASS"}}"##);
        let head = format!(
            "POST /slurm/{api}/job/submit HTTP/1.1\r\nConnection: close\r\nContent-Type: application/json"
        );
        cluster
            .write("request", &format!("{head}\r\nContent-Length: {}\r\n\r\n{body}", body.len()));
        cluster.user(user, &format!("PLUGIN={plugin}; {SERVE}")).stdout
    };
    for (job, fields, line, class) in [
        (1, r#""account": "trial42","#, "", "phi"),
        (2, "", "#SBATCH -J 'run #3' --data-class=phi", "phi"),
        (3, "", "#SBATCH --comment='train --data imagenet'", "public"),
    ] {
        let answer = post("clinician", fields, line);
        assert!(answer.contains(&format!("\"job_id\": {job}")), "{answer}");
        assert_eq!((cluster.finish(job), cluster.output(job)), ("COMPLETED".into(), class.into()));
    }
    let answer = post("student", r#""account": "trial42","#, "");
    assert!(answer.contains("denied"), "{answer}");
    cluster.record("submit", "only for members");
}

/// A cluster on whose login host a variable `FORGE_NAME` puts `NAME` in a job's SPANK environment.
fn with_forger(cluster: Cluster) -> Cluster {
    cluster.install_plugin("libforger.so", "forger.so");
    cluster.on("login", "(cat /etc/slurm/plugstack.conf; echo required forger.so) >/tmp/own; mount --bind /tmp/own /etc/slurm/plugstack.conf").succeeds();
    cluster
}

const FORGED: &str = r#"{"version":1,"submission":"x","policy":"x","mode":"enforce","class":"phi","protections":{"isolation":"shared","confine":false,"scratch":"none","gpu_wipe":false,"egress":"any","mail":true}}"#;

#[test]
fn a_forged_stamp_is_replaced() {
    let cluster = with_forger(Cluster::unconfined("", ""));
    let forge = format!("FORGE_SGUARD_STAMP='{FORGED}'");
    let both = format!(
        "{forge} FORGE_SPANK_SGUARD_STAMP='{FORGED}' SGUARD_CLASS=phi srun printenv SGUARD_CLASS"
    );
    assert_eq!(cluster.user("student", &both).succeeds(), "public");
    assert_eq!(
        cluster.record("start", "started")["sguard.submission"],
        cluster.record("submit", "admitted")["event.id"]
    );
}

#[test]
fn a_forged_stamp_from_before_the_plugin_gains_nothing() {
    let cluster = with_forger(Cluster::unconfined("", ""));
    let forge = format!("FORGE_SGUARD_STAMP='{FORGED}'");
    cluster.admin("sed -i /^JobSubmitPlugins/d $SLURM_CONF");
    cluster.restart_slurmctld();
    let job = cluster
        .user(
            "student",
            &format!("{forge} sbatch --parsable -p secure --exclusive -t 5 --wrap='touch ran'"),
        )
        .succeeds();
    assert!(cluster.held(job.parse().unwrap()).contains(r#"class "phi" is only for members"#));
    assert_eq!(cluster.record("hold", "only for members")["sguard.submission"], "x");
    cluster.assert_nothing_ran_or_drained();
}

#[test]
fn no_option_is_long_enough_to_break_the_prolog_and_drain_a_node() {
    let cluster = with_forger(Cluster::unconfined("", ""));
    let padded =
        r#"sbatch --parsable --export=NONE --data-class="public$(printf %131024s)" --wrap=true"#;
    cluster.finish(cluster.user("student", padded).succeeds().parse().unwrap());
    cluster
        .user("student", r#"FORGE_X="$(printf %131000s)" srun true"#)
        .fails_with(&["more than 64 KiB", "shorten"]);
    cluster.assert_nothing_ran_or_drained();
}

#[test]
fn a_login_host_without_the_plugin_still_gets_the_variable_and_the_account_judged() {
    let cluster = Cluster::unconfined("", "");
    cluster.on("login", "mount --bind /dev/null /etc/slurm/plugstack.conf").succeeds();
    cluster
        .user("student", "SBATCH_DATA_CLASS=phi sbatch --wrap=true")
        .fails_with(&["only for members"]);
    cluster
        .user("student", "SBATCH_ACCOUNT=trial42 sbatch --wrap=true")
        .fails_with(&["only for members"]);
}
