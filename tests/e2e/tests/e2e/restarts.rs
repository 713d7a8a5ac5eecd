//! Jobs that are starting or ending when slurmctld stops.

use sguard_e2e::{Cluster, unconfined};

const SLURMCTLD: &str = "/run/slurmctld.pid";
const COUNTED: &str = "--time=10 --wrap='echo >>ran.$SLURM_JOB_ID'";

/// Has that prolog of each job from now on wait for the file `/data/go`, `/data/go.JOB` or
/// `/data/go.PROLOG.JOB`.
fn hold_up(cluster: &Cluster, prolog: &str) {
    let go =
        format!("-e /data/go -o -e /data/go.$SLURM_JOB_ID -o -e /data/go.{prolog}.$SLURM_JOB_ID");
    let wait = format!("until test {go}; do sleep 0.1; done");
    cluster.wrap(prolog, &format!("touch /data/public/{prolog}.$SLURM_JOB_ID; {wait}; exec $real"));
}

fn until_held_up(cluster: &Cluster, prolog: &str, jobs: &[u32]) {
    jobs.iter().for_each(|job| cluster.until(&format!("test -e /data/public/{prolog}.{job}")));
}

/// Slurm's times are whole seconds, so only this puts a launch before the restart for certain.
fn next_second(cluster: &Cluster) {
    let now = cluster.admin("date +%s");
    cluster.until(&format!("test $(date +%s) -gt {now}"));
}

fn runs_of(cluster: &Cluster, job: u32) -> String {
    cluster.admin(&format!("cat ran.{job} 2>/dev/null | wc -l"))
}

#[test]
fn a_restart_requeues_the_jobs_whose_launch_it_has_lost_and_no_other() {
    let cluster = Cluster::unconfined("", "");
    let submit = |options: &str| cluster.submit("clinician", &format!("{options} {COUNTED}"));
    let running = cluster.submit("student", "-w open1 --wrap='touch up; sleep 600'");
    let allocation = cluster.allocate("student", "-w open1");
    cluster.until("test -e up");

    hold_up(&cluster, "prolog");
    let in_prolog = submit("--data-class=phi -w secure1 --no-requeue");
    let task = submit("-w open2 --array=3");
    until_held_up(&cluster, "prolog", &[in_prolog, task]);
    // This node never hears of its job, as when PrologSlurmctld ends while slurmctld shuts down.
    cluster.on("secure2", "kill -STOP $(cat /run/slurmd.pid)").succeeds();
    let unheard = submit("--data-class=phi -w secure2 --no-requeue");
    cluster.until(&format!("squeue --noheader --job={unheard} --format=%r | grep Prolog"));
    hold_up(&cluster, "prolog-ctld");
    let on_controller = submit("-w open1");
    until_held_up(&cluster, "prolog-ctld", &[on_controller]);

    cluster.kill("secure2", "/run/slurmd.pid");
    cluster.stop("controller", SLURMCTLD);
    next_second(&cluster);
    cluster.start_slurmctld();
    cluster.on("secure2", "slurmd").succeeds();
    cluster.admin(&format!("touch /data/go.{in_prolog} /data/go.{task}"));
    // This job began before the restart, but the new slurmctld launches it. Its prolog is only slow.
    cluster.admin(&format!("touch /data/go.prolog-ctld.{on_controller}"));
    // Slurm 26 takes a PrologSlurmctld that its shutdown has ended for a success, and loses the launch.
    let is_launched = cluster.admin("sinfo --version | tr -dc 0-9").as_str() < "26";
    let mut lost = vec![in_prolog, task, unheard];
    match is_launched {
        true => until_held_up(&cluster, "prolog", &[on_controller]),
        false => lost.push(on_controller),
    }

    for job in lost {
        cluster.record("incident", &format!("lost the launch of job {job}, which is requeued"));
        assert!(cluster.job(job, "admin_comment").contains("requeued: a restart of slurmctld"));
        assert_eq!(runs_of(&cluster, job), "0");
    }
    cluster.admin("touch /data/go");
    if is_launched {
        let end = [cluster.finish(on_controller), cluster.job(on_controller, "RestartCnt")];
        assert_eq!(end, ["COMPLETED", "0"]);
    }
    assert_eq!([running, allocation].map(|job| cluster.job(job, "State")), ["RUNNING"; 2]);
    assert_eq!(cluster.job(running, "RestartCnt"), "0");
    cluster.bring_back(in_prolog, &format!("test -e ran.{in_prolog}"));
    assert_eq!(cluster.job(in_prolog, "Requeue"), "0");
}

#[test]
fn a_restart_is_noticed_even_if_the_last_poll_came_just_after_another() {
    let cluster = Cluster::unconfined("", "");
    // Each poll gets the answer of a slurmctld that has just started and has counted nothing.
    let just_started = "Data since (0)\nJobs started: 0\nstatistics by message type";
    cluster.write("/tmp/sdiag", &format!("#!/bin/sh\necho >>/tmp/polls; echo '{just_started}'\n"));
    cluster.admin("chmod +x /tmp/sdiag; mount --bind /tmp/sdiag $(command -v sdiag)");
    cluster.until("test $(wc -l </tmp/polls) -ge 2");
    hold_up(&cluster, "prolog");
    let job = cluster.submit("student", COUNTED);
    until_held_up(&cluster, "prolog", &[job]);

    cluster.stop("controller", SLURMCTLD);
    next_second(&cluster);
    cluster.start_slurmctld();
    cluster.admin("touch /data/go");
    cluster.record("incident", &format!("lost the launch of job {job}, which is requeued"));
}

#[test]
fn after_a_crash_the_backup_frees_the_jobs_and_nodes_that_slurm_has_stranded() {
    let cluster = Cluster::with("--backup", &unconfined("", ""));
    hold_up(&cluster, "prolog");
    let lost = cluster.submit("clinician", &format!("--data-class=phi {COUNTED}"));
    let ended = cluster.submit("student", &format!("--no-requeue {COUNTED}"));
    let running = cluster.submit("student", "--wrap='touch up; sleep 600'");
    until_held_up(&cluster, "prolog", &[lost, ended, running]);
    hold_up(&cluster, "prolog-ctld");
    // The first task gets the next id. Once it is pending again, squeue hides it among the others.
    let doubled =
        1 + cluster.submit("student", "-a 1-3%1 -w open2 --wrap='touch doubled; sleep 600'");
    until_held_up(&cluster, "prolog-ctld", &[doubled]);
    // The crash will lose all that happens after this save.
    let state = "/var/spool/slurmctld/job_state";
    cluster.admin("touch /tmp/now; sbatch --hold --wrap=true");
    cluster.until(&format!("test {state} -nt /tmp/now && cp -p {state} /tmp/saved"));
    cluster.admin(&format!("touch /data/go.{ended} /data/go.{running} /data/go.{doubled}"));
    assert_eq!(cluster.finish(ended), "COMPLETED");
    cluster.until("test -e up -a -e doubled");
    cluster.until(&format!("sguard-sandbox on backup -- sguard audit show --job {ended}"));

    cluster.admin(&format!("kill -9 $(cat {SLURMCTLD}); cp -p /tmp/saved {state}"));

    let requeue = cluster.record("incident", &format!("job {lost}, which is requeued"));
    assert_eq!(requeue["host.name"], "backup");
    cluster.admin("touch /data/go");
    cluster.record("resume", "open2 is back in service");
    assert_eq!(cluster.reason("open2"), "none");
    assert_ne!(cluster.job(doubled, "PriorityLong"), "0");
    assert!(cluster.job(doubled, "admin_comment").contains("launch a job twice"));
    cluster.record("incident", &format!("job {ended}, which cannot be requeued"));
    assert_eq!(cluster.finish(ended), "CANCELLED");
    assert!(cluster.job(ended, "admin_comment").contains("it may have run"));
    assert_eq!(["State", "RestartCnt"].map(|field| cluster.job(running, field)), ["RUNNING", "0"]);
    assert_eq!(cluster.job(lost, "RestartCnt"), "1");
    assert_eq!([lost, ended].map(|job| runs_of(&cluster, job)), ["0", "1"]);
}
