//! A node's fault is the node's: its jobs go elsewhere or wait, and it returns by itself.

use sguard_e2e::DiskFault::{Dead, Full, Hung, ReadOnly};
use sguard_e2e::{Cluster, EXAMPLE_POLICY, PHI, QUICK_HEALTH, without_source};

const NODES: [&str; 4] = ["open1", "open2", "secure1", "secure2"];
const SCRATCH: &str = "/var/lib/sguard/scratch";
const SPOOL: &str = "/var/spool/sguard";
const RECORDS: &str = "/var/lib/sguard/jobs";
const FINANCE: &str = "[class.finance]\nsensitive = true\npartitions = [\"secure\"]\n";
const PHI_JOB: &str = "--data-class=phi -D /data/phi --wrap='hostname >>ran.$SLURM_JOB_ID'";

fn until_controller_knows(cluster: &Cluster, text: &str) {
    cluster
        .until(&format!("grep -q '{text}' /var/spool/slurmctld/sguard/controller.json; sleep 0.2"));
}

fn assert_ordinary_jobs_run_untouched(cluster: &Cluster) {
    for node in ["open1", "open2"] {
        let job = cluster.submit("student", &format!("-w {node} -o /dev/null --wrap=true"));
        assert_eq!([cluster.finish(job), cluster.job(job, "RestartCnt")], ["COMPLETED", "0"]);
        assert_eq!(cluster.reason(node), "none");
    }
}

#[test]
fn with_a_closed_store_dead_on_every_node_only_its_class_waits_with_the_reason() {
    let cluster = Cluster::with_health("");
    NODES.iter().for_each(|node| cluster.break_dir(node, "/vault/trial", Dead));
    assert_ordinary_jobs_run_untouched(&cluster);
    let cause = "store trial: /vault/trial does not work: Transport endpoint is not connected";
    for node in ["secure1", "secure2"] {
        assert!(cluster.wait_for_reason(node, cause).ends_with("[until repaired]"));
    }
    until_controller_knows(&cluster, "secure1.,.secure2.]},.by_name");
    let job = cluster.submit("clinician", PHI_JOB);
    cluster.pending_with(job, cause);
    assert_ne!(cluster.job(job, "PriorityLong"), "0");
    assert!(cluster.admin(&format!("sguard explain --job {job}")).contains(cause));
    cluster.srun("clinician", &format!("{PHI} --immediate=1"), "true").fails_with(&[cause]);
    for node in ["open1", "secure1"] {
        cluster.on(node, "sguard health check").fails_with(&[cause]);
        cluster.on(node, "runuser -u student -- sguard health check").fails_with(&[cause]);
        cluster.on(node, "sguard doctor --only stores").fails_with(&["/vault/trial does not work"]);
        cluster.metric(node, &["sguard_start_fault", "store trial"]);
    }
    cluster.on("controller", "sguard status").fails_with(&["2 unfit", "open1 has a fault", cause]);
    let warned = cluster.admin("sguard doctor --only faulty-nodes");
    assert!(warned.contains("secure2 takes no") && warned.contains(cause), "{warned}");

    NODES.iter().for_each(|node| cluster.repair_dir(node, "/vault/trial", Dead));
    assert_eq!([cluster.finish(job), cluster.job(job, "RestartCnt")], ["COMPLETED", "0"]);
    NODES.iter().for_each(|node| cluster.until_back(node));
    cluster.record("resume", "secure1 is back in service; this has cleared: store trial");
}

#[test]
fn a_closed_store_that_hangs_delays_no_ordinary_job_and_no_check_for_long() {
    let cluster = Cluster::with_health("");
    cluster.until("sguard-sandbox on open1 -- test -s /run/sguard/known-stores.json");
    for (node, dir) in [("open1", "/vault"), ("open2", "/vault/trial"), ("secure1", "/vault/trial")]
    {
        cluster.break_dir(node, dir, Hung);
    }
    // This is less than a prolog would wait for the store.
    cluster.wrap("prolog", "exec timeout 8 $real");
    assert_ordinary_jobs_run_untouched(&cluster);
    let cause = "/vault/trial does not work: no answer within 10 s";
    std::thread::scope(|scope| {
        scope.spawn(|| cluster.on("open1", "sguard health check").fails_with(&[cause]));
        scope.spawn(|| {
            assert!(cluster.on("open2", "sguard policy check").succeeds().contains(cause))
        });
        cluster.on("secure1", "sguard doctor").fails_with(&[cause]);
    });
    cluster.wait_for_reason("secure1", cause);
    assert_eq!(cluster.srun("clinician", PHI, "hostname").succeeds(), "secure2");
    cluster.repair_dir("secure1", "/vault/trial", Hung);
    cluster.until_back("secure1");
}

#[test]
fn a_store_in_place_stays_hidden_from_an_ordinary_job_that_starts_while_it_is_broken() {
    let policy = without_source(EXAMPLE_POLICY, "closed_by_server = true") + QUICK_HEALTH;
    let cluster = Cluster::with_policy(&policy);
    for (node, fault) in [("open1", Dead), ("open2", Hung)] {
        cluster.on(node, "mount --make-shared /data").succeeds();
        cluster.break_dir(node, "/data/phi", fault);
        let job = cluster.allocate("student", &format!("-w {node}"));
        cluster.repair_dir(node, "/data/phi", fault);
        let mount = "mount -t tmpfs -o mode=777 none /data/phi; echo MARKER >/data/phi/record";
        cluster.on(node, mount).succeeds();
        cluster.on(node, "runuser -u student -- cat /data/phi/record").succeeds();
        let read = format!("srun --jobid={job} --overlap cat /data/phi/record");
        cluster.user("student", &read).fails_with(&["Permission denied"]);
    }
}

#[test]
fn a_job_that_meets_a_fault_first_runs_elsewhere_and_the_queue_does_not_follow_it() {
    let health = format!("{}max_drained_percent = 100\n", sguard_e2e::QUICK_HEALTH);
    let cluster = Cluster::with_phi(sguard_e2e::WHOLE_NODES, &health);
    cluster.until_watched();
    cluster.separate_spool("secure1");
    for (dir, fault, cause) in [
        (SCRATCH, Full, "No space left"),
        (SPOOL, Full, "the audit log cannot be written"),
        (RECORDS, ReadOnly, "Read-only file system"),
    ] {
        cluster.stop_healthd("secure1");
        cluster.break_dir("secure1", dir, fault);
        let jobs =
            [(); 3].map(|()| cluster.submit("clinician", &format!("--no-requeue {PHI_JOB}")));
        cluster.wait_for_reason("secure1", cause);
        cluster.pending_with(jobs[0], "requeued: it could not start on secure1");
        assert_eq!(cluster.job(jobs[0], "admin_comment").matches(cause).count(), 1);
        for job in jobs {
            cluster.bring_back(job, &format!("test -s /vault/trial/ran.{job}"));
            assert_eq!(cluster.admin(&format!("cat /vault/trial/ran.{job}")), "secure2");
        }
        assert_eq!(jobs.map(|job| cluster.job(job, "RestartCnt")), ["1", "0", "0"]);

        cluster.start_daemon("secure1", "sguard-healthd");
        cluster.until(
            "sguard-sandbox on secure1 -- grep -q '\"met\":..,' /run/sguard/start-faults.json",
        );
        cluster.on("secure1", "sguard health check").fails_with(&[dir, "the node takes no jobs"]);
        cluster.on("secure1", "sguard doctor --only start-faults").fails_with(&[dir]);
        cluster.repair_dir("secure1", dir, fault);
        cluster.until_back("secure1");
    }
    cluster.assert_clean("secure1");
}

#[test]
fn a_node_keeps_the_classes_and_studies_that_its_fault_does_not_touch() {
    let tables = "[class.finance]\nsensitive = true\npartitions = [\"secure\"]
        [store.books]\npath = \"/data/finance\"\nsource = \"/vault/books\"\nclass = \"finance\"
        [store.heart]\npath = \"/data/heart\"\nsource = \"/vault/heart\"\nclass = \"phi\"
        accounts = [\"heart\"]\n";
    let cluster = Cluster::with_health(tables);
    cluster.admin("chmod 755 /data/finance; mkdir -m 777 /vault/books /vault/heart");
    ["secure1", "secure2"].iter().for_each(|node| cluster.until_back(node));
    let submit =
        |options| cluster.submit("clinician", &format!("{options} -o /dev/null --wrap=true"));
    let queued = submit("--data-class=finance --hold");
    ["/vault/books", "/vault/heart"].iter().for_each(|dir| cluster.break_dir("secure1", dir, Dead));
    until_controller_knows(&cluster, "class:finance.:..secure1.].*study:heart.:..secure1.]");
    cluster.until(&format!("scontrol show job {queued} | grep ExcNodeList=secure1"));
    cluster.admin(&format!("scontrol release {queued}"));

    let pinned = submit("--data-class=phi -A heart -w secure1");
    cluster.pending_with(pinned, "waiting: node \"secure1\" takes no jobs of class \"finance\"");
    let (study, other) =
        (submit("--data-class=phi -A heart"), submit("--data-class=phi -w secure1"));
    for (job, node) in [(queued, "secure2"), (study, "secure2"), (other, "secure1")] {
        let end =
            [cluster.finish(job), cluster.job(job, "NodeList"), cluster.job(job, "RestartCnt")];
        assert_eq!(end, ["COMPLETED", node, "0"]);
    }
    assert_eq!(cluster.reason("secure1"), "none");
    cluster.repair_dir("secure1", "/vault/heart", Dead);
    assert_eq!(cluster.finish(pinned), "COMPLETED");
}

#[test]
fn a_job_that_starts_just_before_the_daemon_holds_it_is_not_held() {
    // The second class keeps the node from being drained, which would keep the job from starting.
    let cluster = Cluster::with_health(FINANCE);
    let submit = |options| {
        let options = format!("{PHI} -w secure1 {options} -o /dev/null --wrap='sleep 600'");
        cluster.submit("clinician", &options)
    };
    let (requeued, starting) = (submit(""), submit("--begin=now+1hour"));
    cluster.until(&format!("sstat -j {requeued}.batch | grep batch"));
    cluster.admin(&format!("scontrol requeue {requeued}"));
    cluster.until("test -z \"$(squeue --noheader --states=completing)\"");
    // This keeps the job on its node, and the script starts it just ahead of the daemon's hold.
    cluster.wrap("prolog", "sleep 600");
    let scontrol = format!(
        "#!/bin/bash
        if [[ $* == *Priority=0* ]]; then
            /tmp/real-scontrol update JobId={starting} StartTime=now 2>/dev/null
            until squeue --noheader --job={starting} --states=running | grep -q .; do sleep 0.1; done
            [[ $2 != *[=,]{starting}* ]] || trap 'touch /tmp/asked' EXIT
        fi
        /tmp/real-scontrol \"$@\"\n"
    );
    cluster.write("/tmp/scontrol", &scontrol);
    cluster.admin(
        "cp $(command -v scontrol) /tmp/real-scontrol; chmod +x /tmp/scontrol
        mount --bind /tmp/scontrol $(command -v scontrol)",
    );
    cluster.break_dir("secure1", "/vault/trial", Dead);

    cluster.until("test -e /tmp/asked");
    cluster.until(&format!("squeue --noheader --job={requeued} --format=%r | grep JobHeldUser"));
    assert_ne!(cluster.job(starting, "PriorityLong"), "0");
}

#[test]
fn each_task_of_an_array_keeps_its_own_hold_and_exclusions_through_a_fault() {
    let cluster = Cluster::with_health(FINANCE);
    let options = format!("{PHI} -w secure1 -b now+1hour -o /dev/null --wrap=true");
    let [free, held] = ["1-9:2%2", "1-2 --hold"]
        .map(|it| cluster.submit("clinician", &format!("-a {it} {options}")));
    cluster.admin(&format!(
        "scontrol hold {free}_3; scontrol update JobId={free}_7 ExcNodeList=open1"
    ));
    cluster
        .user("clinician", &format!("scontrol hold {free}_5; scontrol release {held}_2"))
        .succeeds();
    let tasks = "squeue --noheader --array --sort=i -o '%i %x:%r' | sed '/Held/!s/:.*/:free/'";
    let before = cluster.admin(tasks);
    let until_noted = |count: u32| {
        cluster.until(&format!("test $(squeue -hr -O admin_comment: | grep -c waiting) = {count}"));
    };

    cluster.break_dir("secure1", "/vault/trial", Dead);
    until_noted(4);
    assert_eq!(cluster.admin(tasks), before.replace("free", "JobHeldUser"));
    cluster.repair_dir("secure1", "/vault/trial", Dead);
    until_noted(0);
    assert_eq!(cluster.admin(tasks), before);
    assert!(before.contains("_3 :JobHeldAdmin") && before.contains("open1"), "{before}");
}

#[test]
fn a_job_whose_home_hangs_on_one_node_goes_to_another_and_that_node_keeps_its_other_jobs() {
    let cluster = Cluster::with_health(FINANCE);
    cluster.break_dir("secure1", "/home/clinician", Hung);
    let job = cluster.submit("clinician", PHI_JOB);
    cluster.pending_with(job, "could not start on secure1: cannot reach /home/clinician");
    cluster.until(&format!("scontrol show job {job} | grep ExcNodeList=secure1"));
    assert!(!cluster.admin("scontrol show node secure1").contains("clinician"));
    until_controller_knows(&cluster, "by_name.:{.secure1");
    assert!(!cluster.admin("sguard doctor --only faulty-nodes").contains("secure1"));
    assert_eq!(
        cluster.srun("analyst", "--data-class=finance -w secure1", "hostname").succeeds(),
        "secure1"
    );
    cluster.bring_back(job, &format!("grep -x secure2 /vault/trial/ran.{job}"));
}

#[test]
fn a_node_whose_disk_turns_read_only_under_a_job_is_wiped_and_returns_after_the_repair() {
    let cluster = Cluster::with_health("");
    for dir in [RECORDS, SCRATCH] {
        let job = cluster.marked_job("phi", "secure1");
        cluster.break_dir("secure1", dir, ReadOnly);
        cluster.cancel(job);
        cluster.wait_for_reason("secure1", &format!("wipe failed for job {job}"));
        cluster
            .on("secure1", "sguard status")
            .fails_with(&["sguard-healthd finishes the clean-up"]);
        cluster.on("secure1", "sguard doctor --only clean").fails_with(&[&format!("job {job}")]);
        if dir == RECORDS {
            // The disk is unmounted for its repair, which takes the job's record out of sight.
            cluster.on("secure1", &format!("mount -t tmpfs -o mode=700 none {dir}")).succeeds();
            cluster.break_dir("secure1", "/vault/trial", Dead);
            cluster.wait_for_reason("secure1", "store trial");
            cluster.repair_dir("secure1", "/vault/trial", Dead);
            cluster.until("! scontrol show node secure1 | grep 'store trial'");
            assert!(cluster.reason("secure1").contains("wipe failed"));
            cluster.on("secure1", &format!("umount {dir}")).succeeds();
        }
        cluster.repair_dir("secure1", dir, ReadOnly);
        cluster.until_back("secure1");
        cluster.receipt(job);
        assert_eq!(cluster.leaks("secure1"), [false, false]);
    }
}

#[test]
fn a_job_is_not_held_for_the_outdated_policy_of_its_nodes() {
    let cluster = Cluster::with_health("");
    cluster.admin("sed s/2-00:00:00/1/ /etc/slurm/sguard.toml >/etc/outdated.toml");
    let nodes = ["secure1", "secure2"];
    for node in nodes {
        cluster.on(node, "mount --bind /etc/outdated.toml /etc/slurm/sguard.toml").succeeds();
    }
    let job = cluster.submit("clinician", &format!("-t 5 {PHI_JOB}"));
    cluster.bring_back(job, "test $(sinfo -RNh -o %E | grep -c 'its policy differs') = 2");
    for node in nodes {
        cluster.on(node, "umount /etc/slurm/sguard.toml").succeeds();
        cluster.retry_on(node);
    }
    cluster.bring_back(job, &format!("test -s /vault/trial/ran.{job}"));
}

#[test]
fn a_store_that_was_absent_at_the_daemons_last_look_is_hidden_all_the_same() {
    let policy = without_source(EXAMPLE_POLICY, "closed_by_server = true");
    let cluster = Cluster::with_policy(&(policy + "[health]\npoll_seconds = 60\n"));
    cluster.stop_healthd("open1");
    let link = "rm -r /data/phi; ln -s /var/tmp/phi /data/phi";
    cluster.on("open1", &format!("{link}; rm -f /run/sguard/known-stores.json")).succeeds();
    cluster.start_daemon("open1", "sguard-healthd");
    cluster.until("sguard-sandbox on open1 -- grep Absent /run/sguard/known-stores.json");
    cluster.on("open1", "mkdir /var/tmp/phi; echo MARKER >/var/tmp/phi/record").succeeds();
    cluster.on("open1", "runuser -u student -- cat /data/phi/record").succeeds();
    cluster.srun("student", "-w open1", "cat /data/phi/record").fails_with(&["Permission denied"]);
}

#[test]
fn a_prolog_waits_for_a_slurmctld_that_stalls() {
    let cluster = Cluster::start();
    cluster.reconfigure("echo MessageTimeout=1 >>slurm.conf");
    cluster.wrap(
        "prolog",
        "touch /data/begun; until test -e /data/go; do sleep 0.05; done; exec $real",
    );
    let job = cluster.submit("clinician", PHI_JOB);
    cluster.until("test -e /data/begun");
    let stall = "pid=$(cat /run/slurmctld.pid); kill -STOP $pid; touch /data/go";
    cluster.admin(&format!("{stall}; ! squeue; ! squeue; ! squeue; kill -CONT $pid"));
    assert_eq!([cluster.finish(job), cluster.job(job, "RestartCnt")], ["COMPLETED", "0"]);
}
