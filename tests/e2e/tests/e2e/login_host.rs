//! The commands that reach a store from a login host: `sguard shell`, `logs`, export and sbatch.

use sguard_e2e::{Cluster, PHI, phi_with, quote, with_studies};

#[test]
fn a_user_sees_edits_submits_and_exports_while_the_secure_nodes_are_full() {
    let cluster = Cluster::with_shell_node(&[], "");
    let script = "echo first; until test -e /data/phi/go; do sleep 0.1; done; echo last >&2";
    let array = cluster
        .user(
            "clinician",
            &format!(
                "cd; sbatch --parsable {PHI} --array=1-2 --wrap='echo task $SLURM_ARRAY_TASK_ID'"
            ),
        )
        .succeeds();
    let job = cluster.submit(
        "clinician",
        &format!("{PHI} -N2 --exclusive -D /data/phi -e %j.err --wrap={}", quote(script)),
    );
    cluster.until(&format!("grep first /vault/trial/slurm-{job}.out"));
    let user = |script: &str| cluster.user("clinician", script);

    assert_eq!(user(&format!("sguard logs {array}_2 2>&1")).succeeds(), "task 2");
    assert_eq!(user(&format!("sguard logs {array}")).succeeds().matches("task ").count(), 2);
    user(&format!("sguard logs {job} >~/copy")).fails_with(&["only on a terminal"]);
    cluster
        .user("student", &format!("sguard logs {job} --data-class=phi"))
        .fails_with(&["only for members"]);
    let typed = user("cd; echo 'hostname; tty; script -qec tty /dev/null; exit' | script -qec 'sguard shell' /dev/null").succeeds();
    assert!(typed.contains("[phi] ") && typed.contains("shell1"), "{typed}");
    // It has terminals of its own, and sees no others.
    assert!(typed.contains("/dev/pts/0") && typed.contains("/dev/pts/1"), "{typed}");

    // The options in a stored script count, and the job has the store's class.
    let edit = r"printf '#!/bin/sh\n#SBATCH --hold -J stored\n' >/data/phi/train.sh; echo 4.2 >mean; ! touch /data/finance/leak";
    cluster.shell("clinician", "", edit).succeeds();
    let stored: u32 = user("cd; sbatch --parsable /data/phi/train.sh").succeeds().parse().unwrap();
    let fields =
        ["Name", "Partition", "WorkDir", "admin_comment"].map(|it| cluster.job(stored, it));
    assert_eq!(fields, ["stored", "secure", "/home/clinician", "data-class=phi"]);
    user("sbatch /data/phi/typo.sh").fails_with(&["Unable to open file /data/phi/typo.sh"]);

    user("cd; mkdir paper; sguard data export mean --to paper --reason table; sguard data export /data/phi/train.sh --reason code").succeeds();
    cluster
        .shell("clinician", "", "mkdir inside; sguard data export mean --to inside --reason x")
        .fails_with(&["has to exist outside jobs"]);
    // The names of files go only to a terminal.
    cluster.admin("mkdir /vault/trial/scans; echo SSN 123-45-6789 >/vault/trial/scans/Smith");
    let ask = "sguard data export /data/phi/scans --reason x";
    assert!(user(&format!("script -qec '{ask}' /dev/null")).succeeds().contains("Smith"));
    assert!(!user(ask).succeeds().contains("Smith"));
    let listed = user("sguard data export list").succeeds();
    assert_eq!(listed.matches("from store \"trial\" is waiting").count(), 4, "{listed}");
    for id in listed.lines().map(|line| &line[..12]) {
        cluster.sudo("steward", &format!("data export approve {id} --accept test")).succeeds();
    }
    assert_eq!(cluster.admin("find ~clinician/paper -name mean -exec cat {} +"), "4.2");

    std::thread::scope(|scope| {
        let followed = scope.spawn(|| user(&format!("sguard logs -f {job}")).succeeds());
        cluster.until(
            "squeue -h --name=sguard-logs --states=running | grep . && touch /vault/trial/go",
        );
        let followed = followed.join().unwrap();
        assert!(
            followed.contains("\nfirst\n") && followed.ends_with(".err <==\nlast"),
            "{followed}"
        );
    });
    let record = cluster.record("submit", "on partition \"sguard-shell\"");
    assert_eq!([&record["user.name"], &record["sguard.class"]], ["clinician", "phi"]);
    assert_eq!(cluster.record("console", "in all left the job")["sguard.class"], "phi");

    // Slurm forgets a job after some minutes, and the note in the lasting home stays.
    cluster.admin("cd /vault/trial/sguard-home/clinician/.sguard/jobs; cp -P 1.out 9999.out");
    assert_eq!(user("sguard logs 9999").succeeds(), "task 2");
    user("sguard logs 9998").fails_with(&["cannot find job 9998"]);
    cluster.edit_policy("sed -i '/^sensitive/a console = \"none\"' sguard.toml");
    cluster.shell("clinician", "", "true").fails_with(&["runs batch jobs only"]);
}

#[test]
fn an_export_leaves_out_links_to_the_real_home_and_needs_a_store_that_can_be_written() {
    let policy = with_studies("").replace("accounts = [\"heart\"]", "groups = [\"clinical\"]");
    let cluster = Cluster::with_shell_node(&[], "");
    cluster.open_studies(&policy);
    cluster.admin("echo 4.2 >/vault/trial/mean");
    let user = |script: &str| cluster.user("clinician", &format!("cd; {script}"));
    user("mkdir results; touch results/.env; sguard data export /data/phi/mean --reason x")
        .fails_with(&["store \"trial\" is read-only", "copy the files"]);
    cluster.shell("clinician", "", "cp /data/phi/mean results").succeeds();
    let asked = user("sguard data export results --reason x").succeeds();
    assert!(asked.contains("1 file (4 B) from store \"heart\""), "{asked}");

    // An error names a file only on a terminal.
    let ask = "sguard data export results --reason x";
    for (plant, cause) in [
        ("ln -s /data/phi/mean results/Smith", "is a symlink"),
        ("rm results/Smith; install -m 0 /dev/null results/Smith", "Permission denied"),
    ] {
        cluster.shell("clinician", "", plant).succeeds();
        let shown = user(&format!("! script -qec '{ask}' /dev/null")).succeeds();
        assert!(shown.contains("results/Smith") && shown.contains(cause), "{shown}");
        let logged = user(&format!("! script -qec '{ask} 2>log' /dev/null; cat log")).succeeds();
        assert!(!logged.contains("Smith") && logged.contains(cause), "{logged}");
    }
    user("sguard data export /data/heart/*.csv --reason x")
        .fails_with(&["cannot expand a pattern"]);
    user("sguard data export typo --reason x").fails_with(&["add --study"]);
}

#[test]
fn the_list_of_exports_does_not_wait_for_a_node_while_a_session_is_open() {
    let cluster = Cluster::with_shell_node(&[], "");
    cluster.open_studies(&with_studies(""));
    cluster.admin("echo 1 | tee /vault/{heart,lung}/mean");
    let user = |script: &str| cluster.user("clinician", script);
    user("for study in heart lung; do sguard data export /data/$study/mean --reason x; done")
        .succeeds();
    cluster.allocate("clinician", &format!("{PHI} -N2 --exclusive"));
    let open =
        cluster.allocate("clinician", &format!("{PHI} -A heart -p sguard-shell -D /data/heart"));
    let listed = user("sguard data export list");
    assert!(listed.stdout.contains("heart") && !listed.stdout.contains("lung"), "{listed:#?}");
    listed.fails_with(&["end it to see all"]);
    cluster.cancel(open);
    assert_eq!(user("sguard data export list").succeeds().lines().count(), 2);
}

#[test]
fn sbatch_takes_a_script_from_a_store_or_a_lasting_home_as_it_takes_any_other() {
    let cluster = Cluster::with_shell_node(&[], "");
    let user = |script: &str| cluster.user("clinician", &format!("cd; {script}"));
    let write = r"printf '#!/bin/sh\nuntil test -e /data/phi/go; do sleep 0.1; done; exit 3\n' | tee own.sh >/data/phi/stored.sh";
    cluster.shell("clinician", "", write).succeeds();
    let held =
        |command: &str| cluster.job(user(command).succeeds().parse().unwrap(), "admin_comment");
    assert_eq!(held("ln -s /data/phi link; sbatch -H --parsable link/stored.sh"), "data-class=phi");
    assert_eq!(held("sbatch -H --parsable --data-class=phi own.sh"), "data-class=phi");
    assert_eq!(held("srun --quiet sbatch -H --parsable /data/phi/stored.sh"), "data-class=phi");
    user("sbatch own.sh").fails_with(&["Unable to open file own.sh"]);
    user("sbatch --data-class=public /data/phi/stored.sh").fails_with(&["with --data-class=phi"]);
    user("cd /tmp; sbatch /data/phi/stored.sh").fails_with(&["submit from your home directory"]);
    user("srun sguard shell -- true").fails_with(&["run this on a login host"]);

    std::thread::scope(|scope| {
        let waited = scope.spawn(|| user("sbatch --wait /data/phi/stored.sh >id").status);
        cluster.until("grep Submitted ~clinician/id && touch /vault/trial/go");
        assert_eq!(waited.join().unwrap(), 3);
    });
}

#[test]
fn logs_shows_the_end_of_a_long_output_and_says_what_it_cannot_show() {
    let cluster =
        Cluster::with_shell_node(&["--accounting"], &phi_with("console_limit = \"16M\"", ""));
    let user = |script: &str| cluster.user("clinician", &format!("cd; {script}"));
    let run = |options: &str, script: &str| {
        let job = cluster.submit("clinician", &format!("-D ~ {options} --wrap={}", quote(script)));
        cluster.finish(job);
        job
    };
    let long = run(PHI, "seq 3000000");
    let end = user(&format!("sguard logs {long}"));
    assert!(end.stderr.contains("only its end"), "{}", end.stderr);
    assert_eq!(end.succeeds().lines().next(), Some("2999001"));
    assert_eq!(user(&format!("sguard logs -n 2 {long}")).succeeds(), "2999999\n3000000");
    user(&format!("sguard logs --json {long}")).fails_with(&["too long"]);
    user("sguard shell -- yes >/dev/null").fails_with(&["output cut"]);

    let [first, second] =
        ["1", "2"].map(|it| run(&format!("{PHI} -o same"), &format!("echo {it}")));
    let [old, new] = [first, second].map(|job| user(&format!("sguard logs {job}")).stderr);
    assert!(old.contains(&format!("job {second} has since written")) && !new.contains("since"));
    cluster.user("student", &format!("sguard logs {long}")).fails_with(&["no such job of yours"]);
    let step = user(&format!("srun --quiet {PHI} printenv SLURM_JOB_ID")).succeeds();
    assert!(user(&format!("sguard logs {step}")).stderr.contains("is no batch job"));

    let failed = run("", "exit 3");
    cluster.until(&format!("sacct --jobs={failed} | grep FAILED"));
    cluster.admin("echo MinJobAge=2 >>$SLURM_CONF");
    cluster.restart_slurmctld();
    cluster.until(&format!("! squeue --states=all --jobs={failed}"));
    let said = user(&format!("sguard logs {failed}")).stderr;
    assert!(said.contains("ended as FAILED") && said.contains("no longer knows"), "{said}");
}
