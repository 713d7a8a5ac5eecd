//! The records of the files that jobs open.

use std::collections::BTreeSet;

use sguard_e2e::{Cluster, PHI, wait_for};

/// Waits until the job's records name `last`.
fn files(cluster: &Cluster, job: u32, last: &str) -> BTreeSet<String> {
    wait_for(last, || {
        let shown = cluster
            .on("controller", &format!("sguard audit show --job {job} --event files"))
            .stdout;
        let files = shown.lines().filter(|line| line.starts_with(' '));
        let files = BTreeSet::from_iter(
            files.map(|line| Vec::from_iter(line.split_whitespace()).join(" ")),
        );
        files.contains(last).then_some(files)
    })
}

#[test]
fn each_file_that_a_job_opens_is_on_record_if_the_stores_class_asks_for_that() {
    let cluster = Cluster::with_phi("file_records = \"paths\"", "");
    cluster.admin("cd /vault/trial; mkdir -m 777 d many; touch a d/b unread $'odd\\nname' /data/public/ref many/{1..3000}");
    let options = format!("{PHI} -w secure1 --chdir=/data/phi");
    let script = "cat a a odd* /data/public/ref; bwrap --dev-bind / / --bind d /tmp cat /tmp/b; touch /tmp/own; echo >d/new; rm d/new";
    cluster.srun("clinician", &options, script).succeeds();
    let mut found = files(&cluster, 1, "written d/new");
    // The kernel merges a file's events if they are still waiting.
    found.remove("opened d/new");
    assert_eq!(
        found,
        ["opened a", "opened d/b", r"opened odd\nname", "written d/new"].map(String::from).into()
    );

    cluster.srun("clinician", &options, "cat many/* a").succeeds();
    assert_eq!(files(&cluster, 2, "opened a").len(), 3001);
    cluster.metric("secure1", &["sguard_files_opened_total 300"]);
    let who = cluster.admin("sguard audit show --store trial --file d/b");
    assert!(
        who.contains("job 1: clinician")
            && who.ends_with("opened  d/b")
            && who.lines().count() == 2,
        "{who}"
    );

    cluster.edit_policy("sed -i s/paths/inodes/ sguard.toml");
    let read = || {
        cluster
            .srun("clinician", &options, "cat unread; echo $SLURM_JOB_ID")
            .succeeds()
            .parse()
            .unwrap()
    };
    assert_eq!(
        files(&cluster, read(), &cluster.admin("stat -c 'opened %i' /vault/trial/unread")).len(),
        1
    );
    cluster.edit_policy("sed -i /file_records/d sguard.toml");
    let job = read();
    cluster.receipt(job);
    assert!(cluster.audit(&format!("--job {job} --event files")).is_empty());
    assert_eq!(cluster.on("controller", "grep -r unread /var/log/sguard").status, 1);
}

#[test]
fn jobs_whose_files_are_not_recorded_do_not_wake_the_recorder() {
    let cluster = Cluster::with_phi("file_records = \"paths\"", "");
    let wake_ups = || -> u32 {
        let script = "cd /proc/$(cat /run/sguard/sguard-healthd.pid)/task
            grep -l '^Name:.opened-files' */status | xargs sed -n 's/^voluntary_ctxt_switches:.//p'";
        cluster.on("secure1", script).succeeds().parse().unwrap()
    };
    let options = format!("{PHI} -w secure1 --chdir=/data/phi");
    let before = wake_ups();
    cluster.srun("clinician", &options, "touch first").succeeds();
    files(&cluster, 1, "written first");
    cluster.receipt(1);
    assert!(wake_ups() > before);

    // The recorder has let the job go once it has removed its answer.
    let is_idle = || cluster.on("secure1", "ls /run/sguard/watched").succeeds().is_empty();
    wait_for("the end of the watch", || is_idle().then_some(()));
    cluster.edit_policy("sed -i /file_records/d sguard.toml");
    let (before, jobs) = (wake_ups(), 8);
    (0..jobs).for_each(|_| drop(cluster.srun("clinician", &options, "true").succeeds()));
    // It still looks by itself, every 30 s.
    assert!(wake_ups() - before < jobs);
}

#[test]
fn unusual_names_can_be_told_apart_in_the_records() {
    let cluster = Cluster::with_phi("file_records = \"paths\"", "");
    let script = r"cd /data/phi; deep=$(printf '%0200d/' {1..9}); mkdir -p $deep
        touch $'M\xfcller' $'M\xf6ller' ${deep}visit-9 last";
    cluster.srun("clinician", PHI, script).succeeds();
    let found = files(&cluster, 1, "written last");
    for end in [r" M\xfcller", r" M\xf6ller", "9/visit-9"] {
        assert!(found.iter().any(|file| file.ends_with(end)), "{end}: {found:?}");
    }
}

#[test]
fn a_daemon_that_lags_at_a_jobs_end_still_records_each_file() {
    let cluster = Cluster::with_phi("file_records = \"paths\"", "");
    cluster.admin("cd /vault/trial; touch last {1..8000}");
    let job = cluster.allocate("clinician", &format!("{PHI} -w secure1"));
    cluster.step(job, "true").succeeds();
    let daemon = "$(cat /run/sguard/sguard-healthd.pid)";
    cluster.on("secure1", &format!("kill -STOP {daemon}")).succeeds();
    cluster.step(job, "cd /data/phi; cat [0-9]* last").succeeds();
    cluster.cancel(job);
    // As on an overloaded node, the daemon runs for a moment at a time.
    let starve = format!(
        "for _ in {{1..12}}; do kill -CONT {daemon}; sleep 0.01; kill -STOP {daemon}; sleep 0.3; done"
    );
    cluster.on("secure1", &format!("{starve}; kill -CONT {daemon}")).succeeds();
    assert_eq!(files(&cluster, job, "opened last").len(), 8001);
}

#[test]
fn a_gap_in_the_records_is_on_record() {
    let cluster = Cluster::with_phi("file_records = \"paths\"", "");
    let ext4 = "truncate -s 16M /tmp/disk; mkfs.ext4 -q /tmp/disk; mount -o loop /tmp/disk /vault/trial; chmod 777 /vault/trial";
    cluster.on("secure1", ext4).succeeds();
    let job = cluster.allocate("clinician", &format!("{PHI} -w secure1"));
    cluster.step(job, "true").succeeds();
    cluster.stop_healthd("secure1");
    cluster.start_daemon("secure1", "sguard-healthd");
    assert_eq!(cluster.record("files", "may be missing")["sguard.job"], job);
    cluster.step(job, "bwrap --dev-bind / / --bind /data/phi /tmp touch /tmp/later").succeeds();
    files(&cluster, job, "written later");

    cluster.stop_healthd("secure1");
    cluster.step(job, "touch /data/phi/unseen").succeeds();
    cluster.cancel(job);
    cluster.start_daemon("secure1", "sguard-healthd");
    cluster.until("test $(sguard audit show --user clinician --store trial --file unseen | grep -c missing) = 2");
    cluster.assert_nothing_ran_or_drained();
}

#[test]
fn without_the_daemon_no_job_starts_whose_files_must_be_recorded() {
    let cluster = Cluster::with_phi("file_records = \"paths\"", "");
    cluster.stop_healthd("secure2");
    let refused = cluster.srun("clinician", &format!("{PHI} -w secure2"), "touch /data/phi/ran");
    refused.fails_with(&["cannot record the files", "sguard-healthd is not running"]);

    cluster.assert_nothing_ran();
}
