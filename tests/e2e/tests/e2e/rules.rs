//! A class's rules, on real nodes.

use sguard_e2e::{Cluster, unconfined};

#[test]
fn users_and_regions_are_judged_at_submission() {
    let keys = "users = [\"analyst\"]\nregions = [\"EU\"]";
    let tables = "[partition.secure]\nregion = \"eu\"\n[partition.open]\nregion = \"us\"\n";
    let cluster = Cluster::with_policy(
        &unconfined(keys, tables).replace("[\"secure\"]", "[\"open\", \"secure\"]"),
    );
    let ask = |user, options: &str| {
        cluster.user(user, &format!("srun --data-class=phi {options} hostname"))
    };
    assert_eq!(ask("analyst", "").succeeds(), "secure1");
    ask("student", "").fails_with(&["only for members"]);

    ask("clinician", "-p open").fails_with(&[
        r#"partition "open" is not in a region of class "phi" (eu)"#,
        "--partition=secure",
    ]);
}

#[test]
fn the_agreement_is_judged_at_submission() {
    let cluster = Cluster::unconfined("agreement = { id = \"IRB-9\", expires = 2999-01-01 }", "");
    let ask = |user, options: &str| {
        cluster.user(user, &format!("srun --data-class=phi {options} hostname"))
    };
    cluster.edit_policy("sed -i \"s/2999-01-01/$(date -u -d '3 hours' +%FT%TZ)/\" sguard.toml");
    ask("clinician", "")
        .fails_with(&[r#"would not end before agreement "IRB-9""#, "before then: --time=0"]);
    ask("clinician", "--time=60 --begin=now+150minutes").fails_with(&["before then: --time=00:"]);
    ask("clinician", "--time=60").succeeds();
    cluster.edit_policy("sed -i 's/expires = [^ ]*/expires = 2020-01-01/' sguard.toml");
    ask("clinician", "--time=1").fails_with(&["have the agreement renewed"]);
}

#[test]
fn the_gpu_limit_counts_every_way_to_ask() {
    let cluster = Cluster::with_policy(
        &unconfined("isolation = \"node\"\nmax_gpus = 1", "")
            .replace("[class.public]", "[class.public]\nmax_gpus = 1"),
    );
    for options in [
        "--gpus=2",
        "--gres=gpu:2",
        "-N2 --gpus-per-node=1",
        "-n2 --gpus-per-task=1",
        "-n4 --ntasks-per-gpu=2",
    ] {
        cluster
            .user("student", &format!("sbatch {options} --wrap=true"))
            .fails_with(&["at least 2 GPUs", "allows 1"]);
    }
    cluster
        .user("clinician", "sbatch --data-class=phi -N2 --wrap=true")
        .fails_with(&["at least 3 GPUs", "a whole node comes with its GPUs"]);
}

#[test]
fn the_gpu_limit_counts_what_the_job_really_gets() {
    let cluster = Cluster::with_policy(
        &unconfined("isolation = \"node\"\nmax_gpus = 1", "")
            .replace("[class.public]", "[class.public]\nmax_gpus = 1"),
    );
    for options in ["--exclusive", "-n8 --gres=gpu:1", "--data-class=phi -n8"] {
        let job = cluster.submit("clinician", &format!("{options} --wrap='touch ran'"));
        assert!(cluster.held(job).contains("allows 1"), "{options}");
        let explained = cluster.user("clinician", &format!("sguard explain --job {job}"));
        assert!(explained.stdout.contains("allows 1"), "{explained:#?}");
    }
    cluster.assert_nothing_ran_or_drained();
    cluster.user("clinician", "srun --gpus=1 true; srun --data-class=phi --gpus=1 true").succeeds();
}

#[test]
fn required_features_bind_the_users_own_constraint() {
    let cluster = Cluster::unconfined("features = [\"locked\"]", "");
    cluster
        .user("clinician", "sbatch --data-class=phi --wrap=true")
        .fails_with(&["no node of the partition suits", r#"lacks the feature "locked""#]);
    let set = |node: &str, features: &str| {
        format!(
            "scontrol update NodeName={node} AvailableFeatures={features} ActiveFeatures={features}"
        )
    };
    cluster.admin(&format!("{}; {}", set("secure1", "fast"), set("secure2", "locked,big")));
    cluster.until("runuser -u clinician -- sbatch --test-only --data-class=phi --wrap=true");
    for options in ["", "-C 'fast|big'", "-C '[fast|big]'", "--prefer='fast|big'"] {
        assert_eq!(
            cluster
                .user("clinician", &format!("srun --data-class=phi {options} hostname"))
                .succeeds(),
            "secure2",
            "{options}"
        );
    }
    cluster
        .user("clinician", "srun --data-class=phi -w secure1 true")
        .fails_with(&[r#""secure1", which lacks the feature"#]);
}

#[test]
fn required_features_outlast_an_update() {
    let cluster = Cluster::unconfined("features = [\"locked\"]", "");
    cluster
        .admin("scontrol update NodeName=secure2 AvailableFeatures=locked ActiveFeatures=locked");
    cluster.until("runuser -u clinician -- sbatch --test-only --data-class=phi --wrap=true");
    let job = cluster.submit("clinician", "--hold --data-class=phi --wrap='touch ran'");
    cluster.user("clinician", &format!("scontrol update JobId={job} Features=")).succeeds();
    assert_eq!(cluster.job(job, "Feature"), "locked");
    cluster
        .admin(&format!("sed -i s/locked/sealed/ /etc/slurm/sguard.toml; scontrol release {job}"));
    assert!(cluster.held(job).contains(r#"lacks the feature "sealed""#));
}

#[test]
fn a_class_shares_nodes_with_itself_only_where_no_other_class_can_come() {
    let cluster = Cluster::unconfined("isolation = \"class\"\nnodes = \"secure[2]\"", "");
    for number in 1..=2 {
        cluster.submit(
            "clinician",
            &format!("--data-class=phi --mem=100 --wrap='hostname >up{number}; sleep 600'"),
        );
    }
    cluster.until("test \"$(cat up1 up2 | uniq -c | tr -d ' ')\" = 2secure2");

    cluster.edit_policy("printf '[class.other]\npartitions = [\"secure\"]\n' >>sguard.toml");
    assert!(cluster.is_alone(cluster.submit("clinician", "--hold --data-class=phi --wrap=true")));
    let other =
        cluster.submit("student", "--data-class=other -w secure2 --mem=100 --wrap='touch ran'");
    cluster.pending_with(other, "another job is on its node");
}

#[test]
fn a_record_number_in_a_jobs_name_reaches_neither_mail_nor_the_audit_log() {
    let cluster = Cluster::unconfined("", "");
    cluster.write("/usr/local/bin/mailer", "#!/bin/sh\necho \"$@\" >>/data/public/mail");
    cluster.admin("sed -i 's,^MailProg=.*,MailProg=/usr/local/bin/mailer,' $SLURM_CONF");
    cluster.restart_slurmctld();
    for (class, number) in [("phi", "MRN-4711"), ("public", "MRN-0815")] {
        let options = format!(
            "--data-class={class} --mail-type=ALL -J {number} --comment={number} --wrap='echo {number}'"
        );
        cluster.finish(cluster.submit("clinician", &options));
    }
    cluster.until("grep 'MRN-0815 Ended' /data/public/mail");
    cluster.record("end", "");
    cluster.record("wipe", "");
    cluster.admin("! grep MRN-4711 /data/public/mail");
    cluster.admin("! grep -r MRN- /var/log/sguard");
}
