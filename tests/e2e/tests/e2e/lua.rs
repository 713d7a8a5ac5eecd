//! Beside a site's own job_submit.lua.

use sguard_e2e::Cluster;

/// Does to a job what its name says.
const SCRIPT: &str = r#"
function slurm_job_submit(job, partitions, uid)
    if job.name == "move" then job.partition = "open" end
    if job.name == "share" then job.shared = 1 end
    if job.name == "extend" then job.time_limit = 5000 end
    if job.name == "mail" then job.mail_type = 2 end
    job.admin_comment = "site"
    return slurm.SUCCESS
end
function slurm_job_modify(job, record, partitions, uid) return slurm.SUCCESS end
"#;

fn with_plugins(order: &str) -> Cluster {
    let cluster = Cluster::unconfined("", "");
    cluster.write("/etc/slurm/job_submit.lua", SCRIPT);
    cluster
        .admin(&format!("sed -i 's/^JobSubmitPlugins=.*/JobSubmitPlugins={order}/' $SLURM_CONF"));
    cluster.restart_slurmctld();
    cluster
}

#[test]
fn before_sguard_its_changes_are_judged_at_once() {
    let cluster = with_plugins("lua,sguard");
    cluster
        .user("clinician", "sbatch -J move --data-class=phi --wrap=true")
        .fails_with(&[r#"partition "open""#]);
    let job = cluster.submit("clinician", "-J share --data-class=phi --wrap=true");
    assert_eq!(cluster.finish(job), "COMPLETED");
    assert_eq!(cluster.job(job, "admin_comment"), "site data-class=phi");
    cluster.admin("sguard doctor | grep '^ok *job-submit-plugin'");
}

#[test]
fn after_sguard_its_changes_are_caught_at_the_start() {
    let cluster = with_plugins("sguard,lua");
    for (name, why) in [
        ("move", r#"partition "open""#),
        ("share", "needs nodes of its own"),
        ("extend", "allows 2-00:00:00"),
    ] {
        let job =
            cluster.submit("clinician", &format!("-J {name} --data-class=phi --wrap='touch ran'"));
        assert!(cluster.held(job).contains(why), "{name}");
    }
    cluster.assert_nothing_ran_or_drained();

    let job =
        cluster.submit("clinician", "--hold -J mail --data-class=phi --wrap='echo $SGUARD_CLASS'");
    cluster.admin(&format!("scontrol show job {job} | grep MailType=END; scontrol release {job}"));
    assert_eq!((cluster.finish(job), cluster.output(job)), ("COMPLETED".into(), "phi".into()));
    assert_eq!(cluster.job(job, "admin_comment"), "site data-class=phi");
    cluster.admin(&format!("! scontrol show job {job} | grep MailType=END"));
    cluster.admin("sguard doctor | grep 'another plugin runs after sguard'");
}
