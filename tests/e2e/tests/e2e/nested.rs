//! Jobs that jobs submit.

use sguard_e2e::{Cluster, PHI, unconfined};

const BARE_SBATCH: &str = "env -i SLURM_CONF=$SLURM_CONF /usr/bin/sbatch --parsable --hold";

fn class_of_child(cluster: &Cluster, command: &str) -> String {
    cluster.job(cluster.user("clinician", command).succeeds().parse().unwrap(), "admin_comment")
}

#[test]
fn a_sensitive_jobs_child_keeps_its_class_whatever_its_environment() {
    // Both classes run on the same nodes here, so the node alone does not tell.
    let cluster = Cluster::with_policy(&unconfined("", "").replace("[\"secure\"]", "[\"open\"]"));
    let inside = |class: &str, options: &str| {
        format!("srun -w open1 --data-class={class} {BARE_SBATCH} {options} --wrap=true")
    };
    assert_eq!(class_of_child(&cluster, &inside("phi", "-A general")), "data-class=phi");
    cluster
        .user("clinician", &inside("phi", "--data-class=public"))
        .fails_with(&[r#"from inside a job of class "phi""#]);
    assert_eq!(class_of_child(&cluster, &inside("public", "-A general")), "data-class=public");
}

#[test]
fn the_shell_of_salloc_hands_the_class_down_though_it_runs_on_the_login_host() {
    let cluster = Cluster::unconfined("", "");
    let child = "sbatch --parsable --hold --wrap=true";
    assert_eq!(class_of_child(&cluster, &format!("salloc -A trial42 {child}")), "data-class=phi");
    cluster
        .user("clinician", &format!("salloc --data-class=phi {child} --data-class=public"))
        .fails_with(&[r#"from inside a job of class "phi""#]);
    assert_eq!(class_of_child(&cluster, &format!("salloc {child}")), "data-class=public");
    let beside = format!("salloc --no-shell --data-class=phi; {child}");
    assert_eq!(class_of_child(&cluster, &beside), "data-class=public");
}

#[test]
fn without_the_rule_the_same_child_is_public() {
    let cluster = Cluster::with_policy(&unconfined("", "").replace("sensitive = true", ""));
    let command = format!("srun --data-class=phi {BARE_SBATCH} -A general --wrap=true");
    assert_eq!(class_of_child(&cluster, &command), "data-class=public");
}

#[test]
fn the_class_is_handed_down_even_if_the_controller_has_forgotten_the_job() {
    let cluster =
        Cluster::with_policy(&unconfined("", "").replace("[\"secure\"]", "[\"secure\", \"open\"]"));
    cluster
        .user(
            "clinician",
            "salloc --no-shell --data-class=phi; salloc --no-shell --data-class=phi -p open",
        )
        .succeeds();
    let child_of = |job: u32| format!("srun --jobid={job} {BARE_SBATCH} --wrap=true");
    // As after a reboot of the controller.
    cluster.stop("controller", "/run/sguard/sguard-controld.pid");
    cluster.admin("rm /run/sguard/running/*");
    assert_eq!(class_of_child(&cluster, &child_of(1)), "data-class=phi");

    cluster.start_daemon("controller", "sguard-controld");
    cluster.until("ls /run/sguard/running | grep open");
    assert_eq!(class_of_child(&cluster, &child_of(2)), "data-class=phi");
    let from_shell = "SLURM_JOB_ID=2 sbatch --parsable --hold --wrap=true";
    cluster.until("ls /run/sguard/running | grep +2");
    assert_eq!(class_of_child(&cluster, from_shell), "data-class=phi");
}

#[test]
fn a_scripts_own_line_beats_the_ordinary_class_that_it_inherits() {
    let cluster = Cluster::unconfined("", "");
    cluster.write("child.sh", "#!/bin/sh\n#SBATCH --data-class=phi\ntrue");
    assert_eq!(
        class_of_child(&cluster, "srun --data-class=public sbatch --parsable --hold child.sh"),
        "data-class=phi"
    );
}

#[test]
fn a_workflow_tool_sees_only_the_job_id_and_finds_its_name_and_comment_unchanged() {
    let cluster = Cluster::unconfined("", "");
    let submit = "sbatch --parsable --job-name=run-7 --comment='rule_a data-class=public' --wrap='echo $SGUARD_CLASS'";
    for (command, job, class) in [
        (submit.into(), 1, "public"),
        (format!("srun --quiet --data-class=phi {submit}"), 3, "phi"),
    ] {
        let said = cluster.user("clinician", &command);
        assert_eq!((said.stdout, said.stderr), (job.to_string(), String::new()));
        assert_eq!((cluster.finish(job), cluster.output(job)), ("COMPLETED".into(), class.into()));
        assert_eq!(
            [cluster.job(job, "Name"), cluster.job(job, "Comment")],
            ["run-7", "rule_a data-class=public"]
        );
    }
}

#[test]
fn a_child_writes_in_no_study_that_its_parent_may_not_write_in() {
    let store = |name: &str| {
        format!(
            "[store.{name}]\npath = \"/data/{name}\"\nsource = \"/vault/{name}\"\nclass = \"phi\"\naccounts = [\"{name}\"]\n"
        )
    };
    let cluster = Cluster::with_phi("", &(store("heart") + &store("lung")));
    cluster.admin("mkdir -pm 777 /{data,vault}/{heart,lung}");
    let child = |study| format!("sbatch --hold --quiet -A {study} -D /data/{study} --wrap=true");
    let parent = cluster.submit(
        "clinician",
        &format!("{PHI} -A heart -D /data/heart --wrap='touch up; sleep 600'"),
    );
    cluster.until("test -e /vault/heart/up");
    let stays_in_its_study = || {
        cluster.step(parent, &child("heart")).succeeds();
        for (options, store) in [(child("lung"), "lung"), (child("phi"), "trial")] {
            cluster
                .step(parent, &options)
                .fails_with(&[&format!("could write to store \"{store}\"")]);
        }
    };
    stays_in_its_study();
    // As after a reboot of the controller.
    cluster.stop("controller", "/run/sguard/sguard-controld.pid");
    cluster.admin("rm /run/sguard/running/*");
    cluster.start_daemon("controller", "sguard-controld");
    cluster.until("test $(grep -cx heart /run/sguard/running/* | grep -c :2) = 3");
    stays_in_its_study();

    // A job that reads no study may start one in any.
    cluster.batch("", &child("lung"));
}
