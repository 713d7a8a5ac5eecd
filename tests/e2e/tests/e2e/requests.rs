//! What sguard asks slurmctld, and that it still sees what it has to.

use std::time::Instant;

use sguard_e2e::{Cluster, LISTS, PHI, QUICK_HEALTH, REGISTRATION};

const SCRATCH: &str = "[class.work]\npartitions = [\"open\"]\nscratch = \"plain\"\n";

#[test]
fn jobs_come_and_go_without_a_list_of_all_jobs_or_nodes_and_a_drain_is_still_seen() {
    let (started, cluster) =
        (Instant::now(), Cluster::with_phi("", &(SCRATCH.to_owned() + QUICK_HEALTH)));
    cluster.until_no_lists();
    let before = cluster.requests();
    cluster.user("clinician", "salloc --no-shell --data-class=work -w open1").succeeds();
    cluster.user("clinician", "srun --jobid=1 true; srun -w open1 true").succeeds();
    cluster.until_polled(6);
    let requests = cluster.requests_since(&before);
    let count = |kind| requests.get(kind).copied().unwrap_or(0);
    // A list can come due by its age, or because Slurm has had a node register.
    let allowed = started.elapsed().as_secs() / 60 + count(REGISTRATION);
    assert!(LISTS.iter().all(|kind| count(kind) <= allowed), "{requests:?}");

    cluster.admin("scontrol update NodeName=open2 State=DRAIN Reason=fans");
    cluster.until_polled(2);
    assert!(cluster.requests_since(&before).contains_key("REQUEST_NODE_INFO"));
    cluster.metric("controller", &["sguard_nodes{standing=\"other\"} 1"]);
}

#[test]
fn a_jobs_marks_go_with_it_and_those_of_its_owners_other_job_stay() {
    let cluster = Cluster::with_phi("", QUICK_HEALTH);
    let allocate = |node| format!("salloc --no-shell {PHI} -w {node}");
    cluster.user("clinician", &["secure1", "secure2"].map(allocate).join(";")).succeeds();
    let marks = "cd /run/sguard/running; marks=$(echo * | sed \"s/$(id -u clinician)//g\")";
    cluster.until(&format!("{marks}; test $(wc -w <<<$marks) = 5"));
    // The daemon first asks about a job when its marks are some seconds old.
    cluster.admin("scancel 2");
    cluster.finish(2);
    cluster.admin("touch -d '1 minute ago' /run/sguard/running/*");
    cluster.until(&format!("{marks}; test \"$marks\" = '+1.class .class @secure1.class'"));
    assert_eq!(cluster.admin("sed -n 2p /run/sguard/running/$(id -u clinician).class"), "1");
}

#[test]
fn a_job_whose_controllers_prolog_has_crashed_is_marked_by_the_daemon() {
    let cluster = Cluster::with_phi("", QUICK_HEALTH);
    let kill = "-P /etc/slurm/slurm.conf -e inject=openat:signal=KILL";
    cluster.wrap("prolog-ctld", &format!("strace -o /dev/null {kill} $real; true"));
    cluster.allocate("clinician", PHI);
    assert_eq!(cluster.admin("ls /run/sguard/running"), "1.prolog");
    cluster.until("cd /run/sguard/running; test ! -e 1.prolog -a -e *+1.class");
}

#[test]
fn without_sdiag_the_daemon_still_follows_the_nodes() {
    let cluster = Cluster::with_phi("", QUICK_HEALTH);
    cluster.stop("controller", "/run/sguard/sguard-controld.pid");
    cluster.admin("mount --bind /bin/true $(command -v sdiag)");
    cluster.admin("scontrol update NodeName=open2 State=DRAIN Reason=fans");
    cluster.start_daemon("controller", "sguard-controld");
    cluster.metric("controller", &["sguard_nodes{standing=\"other\"} 1"]);
    cluster.admin("grep \"reading slurmctld's counters fails\" /var/log/slurm/restarted.log");
}
