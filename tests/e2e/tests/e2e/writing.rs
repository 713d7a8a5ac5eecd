//! A confined job leaves nothing outside its stores.

use sguard_e2e::{Cluster, PHI, phi_with};

/// Jobs of the class can then share a node with the same user's ordinary ones.
fn sharing(keys: &str) -> Cluster {
    let policy = phi_with(&format!("isolation = \"shared\"\negress = \"any\"\n{keys}"), "");
    Cluster::with_policy(&policy.replace(r#"["open"]"#, r#"["open", "secure"]"#))
}

#[test]
fn a_confined_job_writes_only_to_its_store_and_what_is_its_own() {
    let own = "/data/phi /tmp /var/tmp /dev/shm";
    let dirs = format!(
        "{own} /home/clinician /data/finance . /data/phi/out /run/lock /proc/1/root/data/finance"
    );
    let writable = |cluster: Cluster| {
        cluster.admin("ln -s ~clinician /vault/trial/out");
        cluster.on("secure1", "mkdir -m 1777 /run/lock").succeeds();
        let remount =
            "unshare -Urm sh -c 'mount -o remount,bind,rw /home; umount --lazy ~clinician; touch ~clinician/remounted
             mount -o remount,bind,rw /run/sguard/real-home; touch /run/sguard/real-home/remounted'";
        let _ = cluster.srun("clinician", PHI, remount);
        let dirs = cluster.writable("--data-class=phi -w secure1", &dirs);
        (dirs, cluster.admin("ls ~clinician | xargs"))
    };
    // The job's home is a directory in the store, and the real one stays empty.
    let with_home = format!("{own} /home/clinician /data/phi/out");
    assert_eq!(writable(Cluster::start()), (with_home, String::new()));
    let everywhere = format!("{own} /home/clinician /data/finance . /data/phi/out /run/lock");
    assert_eq!(writable(Cluster::unconfined("", "")), (everywhere, "probe remounted".into()));
}

const LEAVE: &str =
    "for dir in /tmp /var/tmp /dev/shm $SGUARD_SCRATCH /data/phi; do echo MARKER >$dir/left; done
    ipcmk --shmem=4321 >/dev/null; sync -f /tmp";

/// What the same user's ordinary job finds of those, by path and through `/proc`.
const FIND: &str = r#"
    for root in "" /proc/[0-9]*/root; do
        for dir in /tmp /var/tmp /dev/shm /var/lib/sguard/scratch/1.0 /data/phi; do
            if grep -qs MARKER $root$dir/left; then echo $dir; fi
        done
    done | sort -u | xargs
    ipcs -m | grep -ow 4321 || true"#;

fn found_by_neighbour(cluster: &Cluster) -> (u32, String) {
    let job = cluster.allocate("clinician", "--data-class=phi -w secure1");
    cluster.step(job, LEAVE).succeeds();
    let seen_by_next_step = cluster.step(job, FIND).succeeds();
    assert_eq!(
        seen_by_next_step,
        "/data/phi /dev/shm /tmp /var/lib/sguard/scratch/1.0 /var/tmp\n4321"
    );
    let linger = format!(
        "srun --jobid={job} --overlap sh -c 'touch /data/phi/up; exec sleep 600' &>/dev/null &"
    );
    cluster.user("clinician", &linger).succeeds();
    cluster.until("test -e /vault/trial/up");
    (job, cluster.srun("clinician", "-p secure -w secure1", FIND).succeeds())
}

#[test]
fn temporary_files_and_ipc_are_shared_by_the_jobs_steps_hidden_from_others_and_gone_afterwards() {
    let cluster = sharing("");
    let (job, found) = found_by_neighbour(&cluster);
    assert_eq!(found, "");

    // Nor does it work the other way round.
    let neighbour = "srun -p secure -w secure1 sh -c 'touch ~/up; exec sleep 600' &>/dev/null &";
    cluster.user("clinician", neighbour).succeeds();
    cluster.until("test -e ~clinician/up");
    cluster
        .step(
            job,
            "for root in /proc/[0-9]*/root; do touch $root$HOME/leak 2>/dev/null || true; done",
        )
        .succeeds();
    cluster.admin("test ! -e ~clinician/leak; rm /vault/trial/left");

    // The neighbour's namespace dates from the job's time, and must not keep anything alive.
    cluster.cancel(job);
    cluster.record("wipe", "scratch key destroyed");
    assert_eq!(cluster.on("secure1", FIND).succeeds(), "");
    assert_eq!(cluster.srun("clinician", "--data-class=phi -w secure1", FIND).succeeds(), "");
    assert!(!cluster.holds_raw("secure1", "scratch.img", "MARKER"));
}

#[test]
fn without_confinement_a_neighbour_of_the_same_user_finds_all_but_the_store() {
    let (_, found) = found_by_neighbour(&sharing("confine = false"));
    assert_eq!(found, "/dev/shm /tmp /var/lib/sguard/scratch/1.0 /var/tmp\n4321");
}

#[test]
fn output_outside_the_stores_is_refused_at_submission() {
    let cluster = Cluster::start();
    let sbatch = |options: &str| {
        cluster.user("clinician", &format!("cd; sbatch {PHI} {options} --wrap='echo MARKER'"))
    };
    for options in [
        "-o ~/../student/out",
        "-o /data/phi/../public/out",
        "-o /data/phi2/out",
        "-o /data/public/out",
        "-o /tmp/out",
        "-o ../out",
    ] {
        sbatch(options)
            .fails_with(&["output file is not in a store", "use --output=/data/phi/slurm-%j.out"]);
    }
    sbatch("-D /data/public").fails_with(&["use --chdir=/data/phi, or submit from your home"]);
    sbatch("-o /data/phi/out -e /tmp/SECRET").fails_with(&["use --error=/data/phi/slurm-%j.err"]);
    let refusal = cluster.record("submit", "error file");
    assert_eq!(
        (refusal["sguard.rules"][0].as_str(), refusal.to_string().contains("SECRET")),
        (Some("class.phi.confine"), false)
    );
    for options in [
        "",
        "-o ~/%j.out",
        "--output=/data/phi/slurm-%j.out",
        "-D /data/phi",
        "-o ../../data/phi/%u",
        "-o /dev/null",
    ] {
        sbatch(&format!("--test-only {options}")).succeeds();
    }
}

#[test]
fn output_outside_the_stores_is_stopped_on_the_node() {
    let cluster = Cluster::start();
    cluster.srun("clinician", PHI, "ln -s /data/finance/leak /data/phi/link").succeeds();
    let job = cluster
        .submit("clinician", "--hold --data-class=phi -o /data/phi/out --wrap='echo MARKER'");
    for change in ["StdOut=$HOME/leak", "WorkDir=$HOME"] {
        cluster
            .user("clinician", &format!("scontrol update JobId={job} {change}"))
            .fails_with(&["denied"]);
    }
    cluster
        .user(
            "clinician",
            &format!("scontrol update JobId={job} StdOut=/data/phi/link; scontrol release {job}"),
        )
        .succeeds();
    assert_eq!(cluster.finish(job), "FAILED");
    assert!(cluster.job(job, "admin_comment").contains("file could not be opened"));
    cluster.admin("test ! -e /data/finance/leak");
    cluster.assert_nothing_ran_or_drained();

    cluster.edit_policy("sed -i 's/^sensitive = true/&\\nconfine = false/' sguard.toml");
    cluster.finish(
        cluster.submit("clinician", "--data-class=phi -o /data/phi/link --wrap='echo MARKER'"),
    );
    assert_eq!(cluster.admin("cat /data/finance/leak"), "MARKER");
}

#[test]
fn a_core_dump_goes_to_no_handler() {
    // The setting is the machine's, so the test shows the node a copy and leaves it alone.
    let cluster = Cluster::start();
    let limits =
        "prlimit --core --noheadings --output=HARD | xargs; cat /proc/self/coredump_filter";
    let none = "1\n00000000";
    for (node, options, is_off) in [("open1", "", false), ("secure1", PHI, true)] {
        let handler = "echo '|/usr/lib/systemd/systemd-coredump' >/run/pattern; mount --bind /run/pattern /proc/sys/kernel/core_pattern";
        cluster.on(node, handler).succeeds();
        let found = cluster.srun("clinician", &format!("{options} -w {node}"), limits);
        assert_eq!((found.stderr.clone(), found.succeeds() == none), (String::new(), is_off));
    }
}

#[test]
fn a_core_dump_lands_only_in_a_store() {
    let cluster = Cluster::start();
    let crash = "ulimit -c unlimited; for dir in ~ /data/phi /data/public; do (cd $dir; sh -c 'kill -ABRT $$' || true); done";
    let dumps = || {
        cluster.admin(
            "find /home /data /vault -type f -name 'core*' -printf '%h\\n' -delete | sort | xargs",
        )
    };
    cluster.srun("clinician", "--data-class=phi -w secure2", crash).succeeds();
    assert_eq!(dumps(), "/vault/trial /vault/trial/sguard-home/clinician");
    cluster.srun("clinician", "-w open2", &crash.replace("/data/phi", "")).succeeds();
    assert_eq!(dumps(), "/data/public /home/clinician");
}

#[test]
fn a_node_that_swaps_in_clear_text_runs_no_confined_job_unless_the_policy_allows_it() {
    let cluster = Cluster::start();
    let swap = "printf 'Filename Type\\n/swapfile file\\n' >/run/swaps; mount --bind /run/swaps /proc/swaps";
    cluster.on("secure1", swap).succeeds();
    let on_it = || cluster.srun("clinician", "--data-class=phi -w secure1", "true");
    on_it().fails_with(&["it swaps to /swapfile, which is not encrypted"]);
    cluster.edit_policy("printf '[confine]\\nallow_swap = true\\n' >>sguard.toml");
    on_it().succeeds();
    cluster.assert_nothing_ran_or_drained();
}
