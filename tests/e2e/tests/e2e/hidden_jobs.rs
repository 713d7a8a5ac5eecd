//! Nothing that a user writes or does hides a job from sguard.

use sguard_e2e::Cluster;

#[test]
fn a_job_with_separators_in_its_account_or_stopped_by_its_owner_is_explained_and_quarantined() {
    let cluster = Cluster::start();
    let sleep = "-w open1 --wrap='touch /data/public/up.$SLURM_JOB_ID; exec sleep 500'";
    let odd = cluster.submit("student", &format!(r"--account=$'a\x1fb\x1e\n9\xff|' {sleep}"));
    let stopped = cluster.submit("student", sleep);
    cluster.until(&format!("ls /data/public/up.{odd} /data/public/up.{stopped}"));
    cluster.user("student", &format!("scancel --signal=STOP {stopped}")).succeeds();
    // To a program that asks the plain way, the one is two rows and the other none.
    assert_eq!(cluster.admin(&format!("squeue -h -j {odd} -o %a | wc -l")), "2");
    cluster.until(&format!("test -z \"$(squeue -h -t running -j {stopped})\""));

    for job in [odd, stopped] {
        assert!(cluster.admin(&format!("sguard explain --job {job}")).contains("public"));
    }
    assert!(cluster.admin("sguard policy replay --queue").contains("0 of 2 jobs"));
    cluster.admin("sguard quarantine open1");
    assert_eq!([odd, stopped].map(|job| cluster.job(job, "State")), ["SUSPENDED"; 2]);
}
