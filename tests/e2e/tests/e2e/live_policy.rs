//! Rolling a policy out: included files and observe mode.

use serde_json::{Value, json};
use sguard_e2e::{Cluster, unconfined};

#[test]
fn a_projects_file_takes_effect_and_a_broken_one_changes_nothing() {
    let cluster = Cluster::unconfined("", "");
    cluster.edit_policy("mkdir sguard.d; sed -i '1i include = \"sguard.d\"' sguard.toml");
    cluster.edit_policy("printf '[class.money]\r\npartitions = [\"secure\"]\r\ngroups = [\"finance\"]\r\n' >sguard.d/money.toml");
    let run = |user| cluster.user(user, "srun --data-class=money printenv SGUARD_CLASS");
    assert_eq!(run("analyst").succeeds(), "money");
    run("student").fails_with(&[r#"group "finance""#]);
    let digest =
        cluster.admin("cd /etc/slurm; cat sguard.toml sguard.d/*.toml | sha256sum | cut -c-64");
    assert_eq!(cluster.record("submit", "finance")["sguard.policy"], digest);

    cluster.until("sguard-sandbox on secure1 -- grep money /var/lib/sguard/last-good.json");
    cluster.write("/etc/slurm/sguard.d/twin.toml", "[class.MONEY]\npartitions = [\"open\"]");
    cluster
        .record("policy", "twin.toml:1: [class.money] is also at /etc/slurm/sguard.d/money.toml:1");
    assert_eq!(run("analyst").succeeds(), "money");
    assert!(cluster.admin("sguard explain -u analyst --data-class=money").contains(&digest));

    cluster.edit_policy("rm sguard.d/*");
    run("analyst").fails_with(&[r#"there is no class "money""#]);
}

#[test]
fn observe_mode_changes_nothing_and_reports_by_rule_account_and_user() {
    let cluster = Cluster::with_policy(&unconfined("", "").replace("\"enforce\"", "\"observe\""));
    for (user, options, node) in [
        ("student", "-A trial42", "open"),
        ("student", "-A trial42", "open"),
        ("student", "--data-class=nonsense", "open"),
        ("analyst", "-p secure", "secure"),
    ] {
        let said = cluster.user(
            user,
            &format!("srun --quiet {options} bash -c 'echo $HOSTNAME $SGUARD_SCRATCH'"),
        );
        assert_eq!((said.stdout.trim_end_matches(['1', '2']), said.stderr.as_str()), (node, ""));
    }
    assert_eq!(
        cluster.record("submit", r#"would be refused: class "public""#)["event.outcome"],
        "success"
    );

    let report: Value =
        serde_json::from_str(&cluster.admin("sguard audit refusals --json")).unwrap();
    let row = |rule, user, account: Option<&str>, count| json!({ "rule": rule, "user": user, "account": account, "count": count, "jobs": [] });
    let observed = [
        row("class", "student", None, 1),
        row("class.phi.groups", "student", Some("trial42"), 2),
        row("class.public.partitions", "analyst", None, 1),
    ];
    assert_eq!(report, json!({ "observed": observed, "refused": [] }));
}

#[test]
fn an_observed_class_waives_its_own_rules_and_no_others() {
    let cluster = Cluster::with_policy(&unconfined(
        "",
        "[class.new]\nmode = \"observe\"\npartitions = [\"open\"]\ngroups = [\"finance\"]",
    ));
    cluster.user("student", "srun --data-class=new true").succeeds();
    cluster.record("submit", r#"would be refused: class "new""#);
    cluster.user("analyst", "sguard explain --data-class=new | grep 'only observed'").succeeds();
    cluster
        .user("student", "srun --data-class=new -p secure true")
        .fails_with(&[r#"partition "secure" is kept for class "phi""#]);
    cluster.user("student", "srun --data-class=phi true").fails_with(&["only for members"]);

    let job = cluster.submit("student", "--hold --data-class=new --wrap=true");
    cluster
        .user("student", &format!("scontrol update JobId={job} Partition=secure"))
        .fails_with(&["denied"]);
}

#[test]
fn an_observed_class_takes_no_job_of_its_accounts_away_from_an_enforced_one() {
    let cluster = Cluster::unconfined("", "");
    let print = "-A lab --wrap='echo $SGUARD_CLASS'";
    let queued = cluster.submit("student", &format!("--hold {print}"));
    cluster.edit_policy("printf '[class.new]\nmode = \"observe\"\npartitions = [\"open\"]\naccounts = [\"lab\"]' >>sguard.toml");
    cluster.admin(&format!("scontrol release {queued}"));
    let named = cluster.submit("student", &format!("--data-class=public {print}"));
    for (job, class) in
        [(queued, "public"), (named, "public"), (cluster.submit("student", print), "new")]
    {
        assert_eq!((cluster.finish(job), cluster.output(job)), ("COMPLETED".into(), class.into()));
    }
    cluster.record("submit", r#"would be refused: jobs on account "lab" have class "new""#);
}
