//! A job that names a store, and lacks the class or the study for it.

use sguard_e2e::{Cluster, with_studies};

#[test]
fn a_job_or_session_that_is_not_in_a_study_is_told_how_to_join_it() {
    let policy = with_studies("").replace("accounts = [\"lung\"]", "groups = [\"finance\"]");
    let cluster = Cluster::with_shell_node(&[], "");
    cluster.open_studies(&policy);
    let user = |script: &str| cluster.user("clinician", &format!("cd; {script}"));
    let said = |options| user(&format!("sbatch --hold {options}")).stderr;
    assert!(said("--data-class=phi --wrap='ls /data/heart'").ends_with("with --account=heart."));
    assert!(said("--wrap='ls /data/heart'").ends_with("--data-class=phi --account=heart."));
    assert_eq!(said("--data-class=phi -A heart --wrap='ls /data/heart'"), "");
    user("sguard shell --study=lung -- ls").fails_with(&["in one of the groups finance"]);
    user("sguard shell --study=hart -- ls").fails_with(&["yours are: heart, trial"]);
    let status =
        user("SBATCH_ACCOUNT=heart TMPDIR=~ sguard shell -- sh -c 'sguard status; echo $TMPDIR'");
    let status = status.succeeds();
    assert!(status.contains("kept in /data/heart") && status.ends_with("\n/tmp"), "{status}");
}

#[test]
fn a_job_that_forgot_its_class_is_told_so() {
    let cluster = Cluster::start();
    let advice = "submit it with --data-class=phi";
    assert!(cluster.user("clinician", "cat /data/phi/*").succeeds().contains(advice));
    let submitted =
        cluster.user("clinician", "cd; sbatch --wrap='for scan in /data/phi/*.dcm; do :; done'");
    assert!(submitted.stderr.contains(advice), "{submitted:#?}");
    assert_eq!(cluster.finish(1), "COMPLETED");
    assert!(cluster.user("clinician", "sguard logs 1").succeeds().contains(advice));
    // Neither a job that names no such store, nor a user who could not use it, hears anything.
    for (user, dir) in [("clinician", "/data/phi2"), ("student", "/data/phi")] {
        assert_eq!(cluster.user(user, &format!("sbatch --hold --wrap='ls {dir}'")).stderr, "");
    }
    // Without a shell node, a session takes a CPU of the class's own nodes.
    assert_eq!(cluster.shell("clinician", "", "hostname").succeeds(), "secure1");
}
