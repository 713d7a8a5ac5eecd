//! Accounts and QOS, against slurmdbd.

use sguard_e2e::{Cluster, unconfined};

const DEFAULT_TO_TRIAL: &str = "sacctmgr -i modify user clinician set defaultaccount=trial42";

#[test]
fn a_named_or_default_account_gives_the_class_which_scontrol_and_sacct_show() {
    let cluster = Cluster::with("--accounting", &unconfined("", ""));
    let class_with = |options: &str| {
        let job = cluster.submit("clinician", &format!("{options} --wrap='echo $SGUARD_CLASS'"));
        assert_eq!(cluster.finish(job), "COMPLETED");
        let class = cluster.output(job);
        cluster.admin(&format!("scontrol show job {job} | grep AdminComment=data-class={class}"));
        cluster.until(&format!("sacct -nPX -j {job} -o AdminComment | grep -x data-class={class}"));
        class
    };
    assert_eq!([class_with(""), class_with("-A TRIAL42")], ["public", "phi"]);

    cluster.admin(DEFAULT_TO_TRIAL);
    cluster.until("runuser -u clinician -- sbatch --test-only --data-class=public --wrap=true 2>&1 | grep 'account \"trial42\" have class'");
    assert_eq!([class_with(""), class_with("-A general")], ["phi", "public"]);
    cluster.user("clinician", "sguard classes | grep -F 'phi (default)'").succeeds();

    cluster.admin("sacctmgr -i add user student account=trial42");
    cluster.user("student", "sbatch -A trial42 --wrap=true").fails_with(&["only for members"]);
}

#[test]
fn a_default_account_that_the_plugin_has_not_heard_of_is_caught_at_the_start() {
    let cluster = Cluster::with("--accounting", &unconfined("", ""));
    cluster
        .admin(&format!("kill -STOP $(cat /run/sguard/sguard-controld.pid); {DEFAULT_TO_TRIAL}"));
    cluster.until("scontrol show assoc_mgr flags=users | grep DefAccount=trial42");
    let job = cluster.submit("clinician", "--wrap='touch ran'");
    assert!(
        cluster.held(job).contains(r#"jobs on account "trial42" have class "phi", not "public""#)
    );
    cluster.assert_nothing_ran_or_drained();
}

#[test]
fn a_class_has_its_priority_tiers() {
    let cluster = Cluster::with("--accounting", &unconfined("qos = [\"High\", \"normal\"]", ""));
    for (options, qos) in [("", "high"), ("--qos=NORMAL", "normal")] {
        let job = cluster.submit("clinician", &format!("-A trial42 {options} --wrap=true"));
        assert_eq!(
            (cluster.finish(job), cluster.job(job, "QOS")),
            ("COMPLETED".into(), qos.into())
        );
    }
    cluster
        .user("clinician", "sbatch -A trial42 --qos=low --wrap=true")
        .fails_with(&[r#"may not use QOS "low""#, "one of high, normal"]);
    cluster.submit("clinician", "--qos=low --wrap=true");
}

#[test]
fn a_class_can_demand_its_account() {
    let cluster = Cluster::with("--accounting", &unconfined("require_account = true", ""));
    cluster
        .user("clinician", "sbatch --data-class=phi --wrap=true")
        .fails_with(&["use --account=trial42"]);
    assert_eq!(cluster.finish(cluster.submit("clinician", "-A trial42 --wrap=true")), "COMPLETED");
}

#[test]
fn a_draft_is_tried_on_what_sacct_really_prints() {
    let cluster = Cluster::with("--accounting", &unconfined("", ""));
    for (user, options) in
        [("student", "--gpus=2"), ("student", "--gpus=1"), ("clinician", "-A trial42")]
    {
        cluster.finish(cluster.submit(user, &format!("{options} --wrap='srun true'")));
    }
    let draft = unconfined("", "")
        .replace("[class.public]", "[class.public]\nmax_gpus = 1")
        .replace("\"clinical\"", "\"finance\"");
    cluster.write("draft.toml", &draft);

    let advised = cluster.admin("sguard policy replay --help | grep -o 'sacct --.*'");
    cluster.until(&format!("{advised} | sguard policy replay | grep '0 of 3 jobs'"));
    let in_columns = "sacct -a -o JobID,User,Account,Partition,ReqTRES%80,AdminComment%20";
    for sacct in [&advised, in_columns] {
        let replay = cluster.on("controller", &format!("{sacct} | sguard policy replay --policy draft.toml | tr -s ' '; exit ${{PIPESTATUS[1]}}"));
        replay.fails_with(&[
            "class.phi.groups: 1 refusal,",
            "1 user clinician account trial42 job 3",
            "class.public.max_gpus: 1 refusal,",
            "1 user student account general job 1",
            "2 of 3 jobs would be refused",
        ]);
    }

    cluster.write("draft.toml", &unconfined("", "").replace("default_class", "# default_class"));
    cluster
        .on("controller", &format!("{advised} | sguard policy replay --policy draft.toml"))
        .fails_with(&[
            "default_class: 2 refusals,",
            "today's default, are taken to have named no class",
        ]);
}

#[test]
fn check_finds_misspelt_accounts_and_qos() {
    let cluster = Cluster::with("--accounting", &unconfined("", ""));
    let check = |draft: &str| {
        cluster.write("draft.toml", draft);
        cluster.on("controller", "sguard policy check draft.toml")
    };
    assert!(!check(&unconfined("qos = [\"High\"]", "")).succeeds().contains("QOS"));
    check(&unconfined("qos = [\"hgih\"]", "").replace("trial42", "trail42"))
        .fails_with(&[r#"names account "trail42", which does not"#, r#"names QOS "hgih""#]);
}

#[test]
fn check_finds_a_subaccount_left_out_and_a_short_max_wall() {
    let cluster = Cluster::with("--accounting", &unconfined("", ""));
    let check = |draft: &str| {
        cluster.write("draft.toml", draft);
        cluster.on("controller", "sguard policy check draft.toml")
    };
    cluster.admin(
        "sacctmgr -i modify qos low set maxwall=60; sacctmgr -i add account arm1 parent=trial42",
    );
    cluster.until("scontrol show assoc_mgr | grep Account=arm1");
    let left_out = r#"has account "trial42", but not its sub-account "arm1""#;
    check(&unconfined("", "")).fails_with(&[left_out, r#"QOS "low" allows 01:00:00"#]);
    cluster.on("controller", "sguard doctor").fails_with(&[left_out]);
    check(&unconfined("", "").replace("\"trial42\"", "\"trial42\", \"arm1\"")).succeeds();
}
