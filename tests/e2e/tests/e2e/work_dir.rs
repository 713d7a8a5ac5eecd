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
    cluster
        .srun("clinician", &format!("{PHI} --chdir=/data/phi/typo"), "touch /data/phi/ran")
        .fails_with(&["its working directory does not exist"]);
    cluster.assert_nothing_ran_or_drained();

    let meant = run(&format!("{PHI} -o /data/phi/out --chdir=/tmp"));
    assert_eq!(meant, ("COMPLETED".into(), "ran in /tmp".into()));
    assert_eq!(cluster.srun("clinician", &format!("{PHI} -D /tmp"), "pwd").succeeds(), "/tmp");
    // An ordinary job keeps Slurm's own behaviour, as its /tmp stays.
    cluster.admin("rm /vault/trial/out");
    let (state, said) = run("-o /data/public/out --chdir=/typo");
    assert!(state == "COMPLETED" && said.ends_with("ran in /tmp"), "{state} {said}");
}
