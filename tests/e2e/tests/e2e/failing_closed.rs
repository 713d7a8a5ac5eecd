//! When sguard itself is broken, jobs are refused and Slurm stays up.

use sguard_e2e::{Cluster, unconfined};

const SUBMIT: &str = "runuser -u student -- sbatch --test-only --wrap=true";
const CONTROLD: &str = "/run/sguard/sguard-controld.pid";
const SNAPSHOT: &str = "/var/spool/slurmctld/sguard/controller.json";

#[test]
fn with_no_valid_policy_jobs_are_refused_until_there_is_one() {
    let cluster = Cluster::with_policy(&unconfined("", "").replace("groups =", "grups ="));
    cluster
        .user("student", "sbatch --wrap=true")
        .fails_with(&["sguard has no valid policy", "sguard doctor"]);
    cluster.admin("scontrol ping | grep UP");
    cluster.user("student", "sguard status").fails_with(&["the policy is broken", "grups"]);
    cluster.record(
        "policy",
        r#"sguard.toml:15: unknown key "grups" in [class.phi]; the nearest known key is "groups""#,
    );
    cluster.record("submit", "refused: sguard has no valid policy");

    cluster.admin("sed -i s/grups/groups/ /etc/slurm/sguard.toml");
    cluster.until(SUBMIT);
}

#[test]
fn a_broken_edit_keeps_the_last_good_policy_even_across_restarts() {
    let cluster = Cluster::unconfined("", "");
    // As if it were half written.
    cluster.admin("echo '[class' >>/etc/slurm/sguard.toml");
    cluster.record("policy", "the last good one stays");
    cluster.stop("controller", CONTROLD);
    cluster.start_daemon("controller", "sguard-controld");
    cluster.restart_slurmctld();

    cluster
        .user("student", "sbatch --data-class=phi --wrap=true")
        .fails_with(&["only for members"]);
    assert_eq!(
        cluster.user("clinician", "srun --data-class=phi printenv SGUARD_CLASS").succeeds(),
        "phi"
    );
}

#[test]
fn a_damaged_snapshot_refuses_jobs_and_slurmctld_starts() {
    let cluster = Cluster::unconfined("", "");
    cluster.stop("controller", CONTROLD);
    cluster.admin(&format!("truncate --size=100 {SNAPSHOT}"));
    cluster.restart_slurmctld();
    cluster.on("controller", SUBMIT).fails_with(&["no valid policy"]);
    cluster.start_daemon("controller", "sguard-controld");
    cluster.until(SUBMIT);
}

#[test]
fn a_stuck_controld_stalls_nobody_and_known_users_carry_on() {
    let cluster = Cluster::unconfined("", "");
    cluster.submit("clinician", "--hold --data-class=phi --wrap=true");
    cluster.admin(&format!("kill -STOP $(cat {CONTROLD}); useradd -G clinical nurse"));

    cluster.submit("clinician", "--hold --data-class=phi --wrap=true");
    // More questions than the socket holds.
    for _ in 0..15 {
        cluster.submit("nurse", "--hold --wrap=true");
    }
    cluster
        .user("nurse", "sbatch --data-class=phi --wrap=true")
        .fails_with(&["could not be looked up in time", "try again"]);
    cluster.admin(&format!("kill -CONT $(cat {CONTROLD})"));
    cluster.until("runuser -u nurse -- sbatch --hold --data-class=phi --wrap=true");
}

#[test]
fn the_snapshot_of_a_dead_controld_holds_only_for_the_stated_time() {
    let cluster = Cluster::unconfined("", "[controller]\nsnapshot_max_age_seconds = 3");
    cluster.until(SUBMIT);
    cluster.stop("controller", CONTROLD);
    cluster.until(&format!("{SUBMIT} 2>&1 | grep 'sguard-controld has been silent for too long'"));
    cluster.start_daemon("controller", "sguard-controld");
    cluster.until(SUBMIT);
}

/// No clock can be set here, so the times in the snapshot are moved, which looks the same.
#[test]
fn a_step_of_the_clock_refuses_no_job() {
    let cluster = Cluster::unconfined("", "");
    cluster.submit("clinician", "--hold --data-class=phi --wrap=true");
    cluster.until(&format!("grep -F '\"name\":\"clinician\"' {SNAPSHOT}"));
    cluster.stop("controller", CONTROLD);
    for year in [1999, 2999] {
        cluster.admin(&format!(r#"sed -Ei 's/(_at":")[0-9]+/\1{year}/g' {SNAPSHOT}"#));
        cluster.restart_slurmctld();
        cluster.submit("student", "--hold --wrap=true");
        cluster.submit("clinician", "--hold --data-class=phi --wrap=true");
        cluster.admin("sguard doctor --only snapshot");
    }
    // After a reboot, only the time tells how long the daemon has been silent.
    cluster.admin(&format!(r#"sed -Ei 's/"boot":[0-9]+/"boot":1/g' {SNAPSHOT}"#));
    cluster.until(&format!("{SUBMIT} 2>&1 | grep 'sguard-controld has been silent for too long'"));

    // A mark from before the clock was set back, whose job has ended.
    let mark = "/run/sguard/running/20003.class";
    cluster.admin(&format!("echo phi >{mark}; touch -d '+1 year' {mark}"));
    cluster.start_daemon("controller", "sguard-controld");
    cluster.until(&format!("test ! -e {mark} && {SUBMIT}"));
}

#[test]
fn a_named_pipe_keeps_no_command_and_no_job_waiting() {
    let cluster = Cluster::unconfined("", "");
    cluster.admin("mkfifo -m 644 /run/pipe; sguard policy check <(cat /etc/slurm/sguard.toml)");
    let fails = |command, cause| cluster.on("controller", command).fails_with(&[cause]);
    fails("sguard policy check /run/pipe", "a named pipe that nothing writes to");
    fails("SLURM_CONF=/run/pipe sguard doctor >&2", "/run/pipe is a named pipe");

    cluster.admin("cd /etc/slurm; mkfifo -m 644 pipe; mv pipe sguard.toml");
    cluster.record("policy", "sguard.toml is not a regular file; put one in its place");
    fails("sguard policy check", "not a regular file");
    fails("sguard doctor --only policy,policy-owner >&2", "not a regular file");
    fails("sguard status --cluster >&2", "not a regular file");
    cluster.user("student", "srun true").succeeds();
}

#[test]
fn a_panic_in_the_controllers_plugin_refuses_the_job_and_slurmctld_stays_up() {
    let cluster = Cluster::unconfined("", "");
    let queued = cluster.submit("student", "--hold --wrap=true");
    cluster.install_plugin("libpanicking_submit.so", "job_submit_sguard.so");
    cluster.restart_slurmctld();
    let pid = cluster.admin("cat /run/slurmctld.pid");

    for _ in 0..3 {
        cluster
            .user("student", "sbatch --wrap=true")
            .fails_with(&["sguard: job refused: internal error"]);
    }
    cluster
        .user("student", &format!("scontrol update JobId={queued} Partition=secure"))
        .fails_with(&["denied"]);
    assert_eq!(
        cluster.admin(&format!("kill -0 {pid}; squeue --noheader --format=%i")),
        queued.to_string()
    );
    cluster.admin("grep -F 'sguard: panic: a bug in submit, with %s%n in its text' /var/log/slurm/slurmctld.log");
}

#[test]
fn the_plugins_thread_goes_on_reading_snapshots_after_a_panic() {
    let cluster = Cluster::unconfined("", "");
    cluster.install_plugin("libpanicking_submit.so", "job_submit_sguard.so");
    cluster.restart_slurmctld();
    let panics = "grep -c 'the snapshot could not be taken in' /var/log/slurm/slurmctld.log";
    for _ in 0..2 {
        let before = cluster.admin(panics);
        cluster.admin("echo '# An edit.' >>/etc/slurm/sguard.toml");
        cluster.until(&format!("test $({panics}) -gt {before}"));
    }
}

#[test]
fn a_panic_in_the_spank_plugin_fails_the_job_and_not_the_node() {
    let cluster = Cluster::unconfined("", "");
    cluster.install_plugin("libpanicking_spank.so", "spank_sguard.so");
    cluster.user("student", "srun touch ran").fails_with(&["sguard: job refused: internal error"]);
    let job = cluster.submit("student", "--wrap='touch ran'");
    assert_eq!(cluster.finish(job), "FAILED");
    assert_eq!(cluster.admin("test ! -e ran; sinfo --noheader --list-reasons"), "");
}
