//! Slurm starts a task in `/tmp` if it cannot enter its directory.

use sguard_e2e::{Cluster, PHI};

#[test]
fn a_confined_job_with_a_mistyped_directory_fails_before_it_runs() {
    let cluster = Cluster::start();
    let run = |options: &str| {
        let job = cluster.submit("clinician", &format!("{options} --wrap='echo ran in $(pwd)'"));
        (cluster.finish(job), cluster.admin("cat /vault/trial/out /data/public/out || true"))
    };
    let (state, said) = run(&format!("{PHI} -o /data/phi/out --chdir=/data/phi/typo"));
    assert!(state == "FAILED" && !said.contains("ran in"), "{state} {said}");
    assert!(said.contains("sguard: check --chdir"), "{said}");
    for dir in ["/data/phi/typo", "/tmp/typo", "/vault"] {
        cluster
            .srun("clinician", &format!("{PHI} --chdir={dir}"), "touch /data/phi/ran")
            .fails_with(&["its working directory does not exist"]);
    }
    cluster.assert_nothing_ran_or_drained();

    let meant = run(&format!("{PHI} -o /data/phi/out --chdir=/tmp"));
    assert_eq!(meant, ("COMPLETED".into(), "ran in /tmp".into()));
    for dir in ["/tmp", "../../tmp"] {
        let options = format!("{PHI} -D {dir}");
        assert_eq!(cluster.srun("clinician", &options, "pwd").succeeds(), "/tmp");
    }
    // An ordinary job keeps Slurm's own behaviour, as its /tmp stays.
    cluster.admin("rm /vault/trial/out");
    let (state, said) = run("-o /data/public/out --chdir=/typo");
    assert!(state == "COMPLETED" && said.ends_with("ran in /tmp"), "{state} {said}");
}

#[test]
fn a_step_may_start_from_its_jobs_temporary_files() {
    let cluster = Cluster::start();
    let script = "for dir in /tmp /var/tmp /dev/shm $SGUARD_SCRATCH; do
        mkdir $dir/here; (cd $dir/here; srun --quiet true 2>/dev/null; echo -n $?); done";
    assert_eq!(cluster.batch("--nodes=2", script), "0000");
}

#[test]
fn the_directory_of_each_part_of_a_heterogeneous_job_is_judged() {
    let cluster = Cluster::start();
    cluster.reconfigure("sed -i 's/^SchedulerParameters=/&bf_interval=1,/' slurm.conf");
    let parts = format!("srun {PHI} -D /typo touch /data/phi/ran : {PHI} -D /tmp true");
    cluster.user("clinician", &parts).fails_with(&["its working directory does not exist"]);
    cluster.assert_nothing_ran_or_drained();
}
