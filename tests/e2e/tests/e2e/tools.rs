//! The commands that ask the running cluster.

use serde_json::Value;
use sguard_e2e::{Cluster, unconfined};

#[test]
fn explain_gives_the_verdict_of_sbatch_with_its_source() {
    let cluster = Cluster::unconfined("", "");
    let digest = cluster.admin("sha256sum </etc/slurm/sguard.toml | cut -c-64");
    for user in ["clinician", "student"] {
        for options in [
            "",
            "--data-class=phi",
            "-A trial42 -p open",
            "--data-class=phi -t 3-0",
            "-w secure1",
            "--data-class=x",
        ] {
            let sbatch = cluster.user(user, &format!("sbatch --test-only {options} --wrap=true"));
            let explain = cluster.user(user, &format!("sguard explain --json {options}"));
            assert_eq!(explain.status, sbatch.status, "{explain:#?} {sbatch:#?}");
            let explanation: Value = serde_json::from_str(&explain.stdout).unwrap();
            assert_eq!(explanation["policy"], digest);
            for rule in
                explanation["rules"].as_array().unwrap().iter().filter(|_| sbatch.status != 0)
            {
                assert!(
                    sbatch.stderr.contains(rule["message"].as_str().unwrap()),
                    "{rule} {sbatch:#?}"
                );
            }
        }
    }
    cluster
        .user("student", "sguard explain --data-class=phi")
        .fails_with(&["rule class.phi.groups (/etc/slurm/sguard.toml:15): ", &digest]);
}

#[test]
fn explain_judges_a_queued_job_by_todays_groups() {
    let cluster = Cluster::unconfined("", "");
    let job = cluster.submit("clinician", "--hold --data-class=phi --wrap=true");
    assert!(
        cluster
            .user("clinician", &format!("sguard explain --job {job}"))
            .succeeds()
            .contains(r#"admitted as class "phi""#)
    );
    let array = cluster.submit("clinician", "--hold --array=1-3 --data-class=phi --wrap=true");
    cluster.admin("gpasswd -d clinician clinical");
    for name in [job.to_string(), format!("{array}_2")] {
        cluster
            .user("clinician", &format!("sguard explain --job {name}"))
            .fails_with(&["only for members"]);
    }
}

#[test]
fn classes_shows_each_researcher_their_own() {
    let cluster = Cluster::unconfined("", "");
    assert_eq!(
        cluster.user("student", "sguard classes").succeeds(),
        "--data-class=public (default)\n  partitions  open"
    );
    let shown = cluster.user("clinician", "sguard classes").succeeds();
    assert!(
        shown.contains("--data-class=phi (sensitive): Patient data\n  partitions  secure"),
        "{shown}"
    );

    let keys = "features = [\"locked\"]\nregions = [\"eu\"]\nagreement = { id = \"A\", expires = 2020-01-01 }";
    cluster.write("draft.toml", &unconfined(keys, ""));
    let shown = cluster.user("clinician", "sguard classes --policy draft.toml").succeeds();
    for text in ["features    locked", "regions     eu", "A: expired at 2020-01-01"] {
        assert!(shown.contains(text), "{shown}");
    }
}

#[test]
fn check_compares_a_draft_with_the_cluster() {
    let cluster = Cluster::unconfined("", "");
    cluster.admin(
        "sguard policy check; ln -s /data/public /data/link; mkdir /data/public/inner /data/phi2",
    );
    let check = |from: &str, to: &str| {
        cluster.write("draft.toml", &unconfined("", "").replace(from, to));
        cluster.on("controller", "sguard policy check draft.toml")
    };
    check("\"secure\"", "\"secrue\"").fails_with(&[r#"draft.toml:14: class "phi" names partition "secrue", which does not exist; the nearest is "secure""#]);
    check("\"secure\"", "\"gpu[01-08]\"").fails_with(&["does not exist"]);
    check("\"clinical\"", "\"clinic\"")
        .fails_with(&[r#"draft.toml:15: class "phi" names Unix group "clinic""#]);
    check("sensitive = true", "sensitive = true\nnodes = \"secure[1-3]\"")
        .fails_with(&["in no partition: secure3"]);
    for path in ["/data/link", "/data/link/inner/"] {
        check("/vault/trial", path)
            .fails_with(&[r#"lies inside store "reference""#, "through a symlink"]);
    }
    check("isolation = \"user\"", "max_gpus = 0").fails_with(&["allows no GPU"]);
    check("/data/public", "/data/phi2").succeeds();
    assert!(
        check("/vault/trial", "/data/gone")
            .succeeds()
            .contains("missing or not mounted on this host: /data/gone")
    );
    cluster.write("draft.toml", &unconfined("", "").replace("\"clinical\"", "\"clinic\""));
    cluster.admin("sguard policy check --offline draft.toml");

    cluster.admin("scontrol update PartitionName=secure OverSubscribe=FORCE:2 PreemptMode=SUSPEND");
    cluster
        .on("controller", "sguard policy check")
        .fails_with(&["is forced to share nodes", "can be suspended"]);
}
