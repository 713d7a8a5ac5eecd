//! Users and groups from a real LDAP server.

use std::time::Duration;

use sguard_e2e::{Cluster, Ldap, unconfined};

fn with_directory() -> (Cluster, Ldap) {
    let cluster = Cluster::with_policy(
        &unconfined("", "").replace("\"clinical\"", "\"clinical\", \"remote\""),
    );
    let ldap = Ldap::start(&cluster, 200);
    (cluster, ldap)
}

/// On a busy machine the answer can miss the plugin's 20 ms, so any one of the members will do.
/// There are enough to outlast the second for which it then does not wait.
/// `make bench` counts how many are accepted.
fn first_accepted(cluster: &Cluster) -> String {
    let is_accepted = |user: &String| {
        cluster.user(user, "sbatch --hold --data-class=phi --wrap=true").status == 0
    };
    (1..200)
        .map(|number| format!("member{number}"))
        .find(is_accepted)
        .expect("no first submission was accepted")
}

#[test]
fn a_first_submission_is_accepted_though_the_group_lists_no_members() {
    let (cluster, _ldap) = with_directory();
    let member = first_accepted(&cluster);
    assert_eq!(
        cluster.user(&member, "srun --data-class=phi -w secure1 printenv SGUARD_CLASS").succeeds(),
        "phi"
    );
    cluster.until(
        "runuser -u outsider -- sbatch --data-class=phi --wrap=true 2>&1 | grep 'only for members'",
    );
}

#[test]
fn a_user_who_was_accepted_stays_known_until_the_snapshot_has_them() {
    let (cluster, _ldap) = with_directory();
    let snapshot = "/var/spool/slurmctld/sguard/controller.json";
    // A mount point cannot be replaced, so the next snapshot is late for as long as we like.
    cluster.admin(&format!("mount --bind {snapshot} {snapshot}"));
    let member = first_accepted(&cluster);
    cluster.stop("controller", "/run/sguard/sguard-controld.pid");
    assert!(!cluster.admin(&format!("cat {snapshot}")).contains(&format!("\"{member}\"")));
    let submit = "sbatch --hold --data-class=phi --wrap=true";
    cluster.user(&member, submit).succeeds();
    cluster.user("member200", submit).fails_with(&["could not be looked up in time"]);
}

#[test]
fn a_thousand_submissions_pass_while_the_directory_hangs_and_the_daemon_stops() {
    let (cluster, ldap) = with_directory();
    let (known, pid) = (first_accepted(&cluster), cluster.admin("cat /run/slurmctld.pid"));
    cluster.until(&format!("grep '\"{known}\"' /var/spool/slurmctld/sguard/controller.json"));
    let burst = "for _ in {1..250}; do sbatch -Q --hold --data-class=phi --wrap=true; sbatch -Q --hold --export=NONE -J '' -A '' --wrap=true; done";
    let newcomer = "sbatch --hold --data-class=phi --wrap=true";

    ldap.delay(Duration::from_secs(5));
    cluster
        .user("member200", newcomer)
        .fails_with(&["could not be looked up in time", "try again"]);
    cluster.user("clinician", burst).succeeds();
    cluster.stop("controller", "/run/sguard/sguard-controld.pid");
    ldap.delay(Duration::ZERO);
    cluster.user("outsider", newcomer).fails_with(&["try again"]);
    cluster.user(&known, burst).succeeds();
    assert_eq!(
        cluster.admin(&format!("kill -0 {pid}; squeue --noheader --format=%i | wc -l")),
        "1001"
    );
}

#[test]
fn while_the_directory_is_down_recent_membership_holds() {
    let (cluster, _ldap) = with_directory();
    let member = first_accepted(&cluster);
    cluster.until(&format!("grep '\"{member}\"' /var/spool/slurmctld/sguard/controller.json"));
    cluster.stop("controller", "/run/nslcd/nslcd.pid");
    // This has the daemon look everybody up anew.
    cluster.admin("touch /etc/group");
    cluster.until("grep 'looking up groups fails' /var/log/slurm/controller.sguard-controld.log");
    cluster.stop("secure1", "/run/nslcd/nslcd.pid");
    cluster.user("clinician", "srun --data-class=phi -w secure1 true").succeeds();
    cluster.submit(&member, "--hold --data-class=phi --wrap=true");
}
