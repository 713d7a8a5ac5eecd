//! What the controller makes of a new job.

use sguard_e2e::Cluster;

#[test]
fn a_student_is_refused_phi_and_told_what_would_work() {
    let cluster = Cluster::unconfined("", "");
    for command in [
        "sbatch --wrap=true",
        "sbatch --test-only --wrap=true",
        "salloc --no-shell",
        "srun --quiet",
    ] {
        let program = if command.starts_with("srun") { "true" } else { "" };
        cluster.user("student", &format!("{command} --data-class=phi {program}")).fails_with(&[
            r#"sguard: job refused: class "phi" is only for members of group "clinical"."#,
            "or use --data-class=public",
            "hpc-help@example.org",
        ]);
    }
    cluster.submit("student", "--data-class=public --wrap=true");

    let record = cluster.record("submit", "refused");
    assert_eq!(
        (&record["user.name"], &record["sguard.rules"][0]),
        (&"student".into(), &"class.phi.groups".into())
    );
}

#[test]
fn phi_on_the_open_partition_is_refused_and_told_the_right_one() {
    let cluster = Cluster::shared();
    for command in ["sbatch -p open", "sbatch -p secure,open", "SBATCH_PARTITION=open sbatch"] {
        cluster.user("clinician", &format!("{command} --data-class=phi --wrap=true")).fails_with(
            &[
                r#"sguard: job refused: class "phi" may not run on partition "open"."#,
                "sguard: use --partition=secure, or leave the partition out.",
            ],
        );
    }
    cluster.user("student", "sbatch -p secure --wrap=true").fails_with(&["use --partition=open"]);
    cluster.submit("clinician", "-p secure --data-class=phi --wrap=true");
}

#[test]
fn without_sguard_anybody_runs_anywhere() {
    let cluster = Cluster::without_sguard();
    assert_eq!(cluster.user("student", "srun -p secure hostname").succeeds(), "secure1");
    cluster
        .user("student", "sbatch --data-class=phi --wrap=true")
        .fails_with(&["unrecognized option"]);
}

#[test]
fn a_job_that_names_no_partition_runs_on_its_classs_and_sbatch_says_nothing_more() {
    let cluster = Cluster::unconfined("", "");
    let submitted =
        cluster.user("clinician", "sbatch --data-class=PHI --wrap='hostname; echo $SGUARD_CLASS'");
    assert_eq!(
        (submitted.stdout.as_str(), submitted.stderr.as_str()),
        ("Submitted batch job 1", "")
    );
    assert_eq!(cluster.finish(1), "COMPLETED");
    assert_eq!(cluster.output(1), "secure1\nphi");
    assert_eq!(cluster.job(1, "admin_comment"), "data-class=phi");
}

#[test]
fn a_job_that_names_no_class_has_the_default_class() {
    let cluster = Cluster::shared();
    let ordinary = cluster.user("student", "SGUARD_SCRATCH=/x srun bash -c 'echo $SLURM_JOB_PARTITION $SGUARD_CLASS ${SGUARD_SCRATCH-none}'");
    assert_eq!(ordinary.succeeds(), "open public none");
}

#[test]
fn an_unknown_class_lists_the_users_own() {
    let cluster = Cluster::shared();
    let ask = |user| cluster.user(user, "sbatch --data-class=phii --wrap=true");
    ask("clinician")
        .fails_with(&[r#"there is no class "phii""#, "one of your classes: phi, public."]);
    ask("student").fails_with(&["use --data-class=public, the class that is open to you"]);
    let hostile = r#"sbatch --data-class="$(printf '%%n\n\033[2J\377%9000s')" --wrap=true"#;
    cluster.user("student", hostile).fails_with(&[r#"there is no class "%n\n\u{1b}[2j"#]);
}

#[test]
fn each_client_offers_the_option_in_its_help() {
    let cluster = Cluster::shared();
    for client in ["sbatch", "salloc", "srun"] {
        let help = cluster.user("student", &format!("{client} --help")).succeeds();
        assert!(help.contains("--data-class=NAME"), "{help}");
    }
}

#[test]
fn a_step_has_the_class_of_its_salloc() {
    let cluster = Cluster::shared();
    assert_eq!(
        cluster.user("clinician", "salloc --data-class=phi srun printenv SGUARD_CLASS").succeeds(),
        "phi"
    );
}

#[test]
fn the_command_line_beats_the_variable_which_beats_the_script() {
    let cluster = Cluster::shared();
    let class_of = |variable: &str, option: &str, line: &str| {
        let script = format!(
            "printf '#!/bin/sh\\n{line}\\ntrue\\n' | {variable} sbatch --parsable --hold {option}"
        );
        cluster.job(cluster.user("clinician", &script).succeeds().parse().unwrap(), "admin_comment")
    };
    assert_eq!(class_of("", "", "#SBATCH --data-class=phi"), "data-class=phi");
    assert_eq!(class_of("SBATCH_DATA_CLASS=", "", "#SBATCH --data-class=phi"), "data-class=phi");
    assert_eq!(
        class_of("SBATCH_DATA_CLASS=phi", "", "#SBATCH --data-class=public"),
        "data-class=phi"
    );
    assert_eq!(class_of("SBATCH_DATA_CLASS=phi", "--export=NONE", ""), "data-class=phi");
    assert_eq!(class_of("SBATCH_DATA_CLASS=phi", "--data-class=public", ""), "data-class=public");
    assert_eq!(
        cluster.user("clinician", "SBATCH_DATA_CLASS=phi srun printenv SGUARD_CLASS").succeeds(),
        "phi"
    );

    let nested =
        "SBATCH_DATA_CLASS=public srun --data-class=phi sbatch --parsable --hold --wrap=true";
    let child = cluster.user("clinician", nested).succeeds().parse().unwrap();
    assert_eq!(cluster.job(child, "admin_comment"), "data-class=phi");
}

#[test]
fn an_account_sets_the_class_but_grants_no_membership() {
    let cluster = Cluster::shared();
    let job = cluster.submit("clinician", "--hold -A Trial42 --wrap=true");
    assert_eq!(cluster.job(job, "admin_comment"), "data-class=phi");
    cluster
        .user("clinician", "sbatch -A trial42 --data-class=public --wrap=true")
        .fails_with(&["use --data-class=phi"]);
    cluster.user("student", "sbatch -A trial42 --wrap=true").fails_with(&["only for members"]);
    cluster
        .on("controller", "sbatch --data-class=phi --wrap=true")
        .fails_with(&["only for members"]);
}

#[test]
fn a_sensitive_job_gets_whole_nodes_no_mail_and_a_time_limit() {
    let cluster = Cluster::with_policy(&sguard_e2e::EXAMPLE_POLICY.replace("\nisolation", "\n# "));
    let shown = |options: &str| {
        let job = cluster.submit(
            "clinician",
            &format!("--hold -o /dev/null --mail-type=END --oversubscribe {options} --wrap=true"),
        );
        let shown = cluster.admin(&format!("scontrol show job {job}"));
        [
            cluster.is_alone(job),
            shown.contains("MailType=END"),
            shown.contains("TimeLimit=2-00:00:00"),
        ]
    };
    assert_eq!(shown("--data-class=phi"), [true, false, true]);
    assert_eq!(shown("--data-class=public"), [false, true, false]);
}

#[test]
fn a_sensitive_job_cannot_ask_for_more_time_than_its_class_allows() {
    let cluster = Cluster::shared();
    for time in ["2-00:01:00", "0", "UNLIMITED"] {
        let command = format!("sbatch --data-class=phi --time={time} --wrap=true");
        cluster.user("clinician", &command).fails_with(&["use --time=2-00:00:00 or less"]);
    }
}

#[test]
fn a_shorter_default_time_of_the_partition_holds() {
    let cluster = Cluster::unconfined("", "");
    cluster.admin("scontrol update PartitionName=secure DefaultTime=90");
    cluster.until("job=$(runuser -u clinician -- sbatch --parsable -H --data-class=phi --wrap=true); scontrol show job $job | grep TimeLimit=01:30:00");
}

/// A script that succeeds if `user` may use class phi.
fn may(user: &str) -> String {
    format!("runuser -u {user} -- sbatch --test-only --data-class=phi --wrap=true")
}

#[test]
fn a_change_to_groups_takes_effect_without_a_restart() {
    let cluster = Cluster::unconfined("", "");
    cluster.on("controller", &may("student")).fails_with(&["only for members"]);
    cluster.admin("usermod -aG clinical student; gpasswd -d clinician clinical");
    cluster.until(&may("student"));
    cluster.until(&format!("{} 2>&1 | grep 'only for members'", may("clinician")));

    // No group lists a user whose primary group it is, and among so many she is found only by asking.
    cluster.admin("seq 30000 30600 | sed 's,.*,u&:x:&:100::/:/bin/sh,' >>/etc/passwd; useradd -g clinical nurse");
    cluster.until(&may("nurse"));
}

#[test]
fn a_change_to_the_policy_takes_effect_without_a_restart() {
    let cluster = Cluster::unconfined("", "");
    cluster.admin(&may("clinician"));
    cluster.admin(r#"sed -i 's/"clinical"/"finance"/' /etc/slurm/sguard.toml"#);
    cluster.until(&may("analyst"));
    cluster.on("controller", &may("clinician")).fails_with(&[r#"group "finance""#]);
}
