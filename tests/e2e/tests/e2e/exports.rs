//! The way out of a store, and the lineage of what took it.

use serde_json::Value;
use sguard_e2e::{Cluster, PHI, steps};

use crate::data::{killed_at, with_vault};

/// From inside a job, once `script` has made the files.
fn ask(cluster: &Cluster, script: &str, what: &str) -> String {
    let script =
        format!("cd /data/phi; {script}; sguard data export {what} --reason 'for Doe' --json");
    let asked: Value =
        serde_json::from_str(&cluster.srun("clinician", PHI, &script).succeeds()).unwrap();
    asked["summary"]["id"].as_str().unwrap().to_owned()
}

fn at_home(cluster: &Cluster) -> String {
    cluster.admin("cd ~clinician; find . -type f -printf '%P\\n' | sort | xargs")
}

#[test]
fn a_job_asks_another_person_approves_and_lineage_leads_back_to_the_ingest() {
    let cluster = with_vault("", "");
    cluster.admin("echo data >~steward/raw; gpasswd -a clinician sguard-steward");
    cluster.sudo("steward", "data ingest raw --store reference --origin atlas").succeeds();
    cluster.srun("student", "", "echo more >/data/public/more").succeeds();
    cluster.srun("clinician", PHI, "cp /data/public/raw /data/finance").fails_with(&["Read-only"]);
    let id =
        ask(&cluster, "mkdir out; seq 2000000 >out/model; cp /data/public/raw out/table", "out");
    assert!(
        cluster
            .sudo("steward", "data export list")
            .succeeds()
            .contains(&format!("waiting  export {id}: 2 files"))
    );
    assert!(
        cluster.sudo("steward", &format!("data export show {id}")).succeeds().contains("out/table")
    );
    assert_eq!(
        cluster.sudo("steward", &format!("data export show {id} --file out/table")).succeeds(),
        "data"
    );
    cluster
        .sudo("steward", &format!("data export show {id} --file /etc/shadow"))
        .fails_with(&["has no file"]);

    let (approve, release) =
        (format!("data export approve {id}"), format!("data export release {id}"));
    cluster.sudo("clinician", &approve).fails_with(&["you asked for it"]);
    cluster.on("controller", &format!("sguard {approve}")).fails_with(&["a person's name"]);
    cluster.sudo("steward", &release).fails_with(&["it is waiting"]);
    assert_eq!(at_home(&cluster), "");
    cluster.sudo("steward", &format!("{approve} --no-release")).succeeds();
    killed_at(&cluster, "write", 3, &release);
    assert_eq!(at_home(&cluster), format!("sguard-export-{id}.partial/out/model"));
    killed_at(&cluster, "syncfs", 2, &release);
    cluster.sudo("steward", &release).succeeds();
    let folder = format!("/home/clinician/sguard-export-{id}");
    assert_eq!(cluster.admin(&format!("diff -r /vault/trial/out {folder}/out; ls ~clinician | wc -l; stat -c '%U %a' {folder}/out/model")), "1\nclinician 600");
    let own = cluster.srun("clinician", PHI, "sguard data export list").succeeds();
    assert_eq!(own, format!("{id} from store \"trial\" is released by steward"));

    // It comes too late to have fed the export.
    cluster.srun("analyst", "", "true").succeeds();
    let record = cluster.record("export", "released export")["sguard.details"].take();
    assert_eq!([&record["asked_by"], &record["approved_by"]], ["clinician", "steward"]);
    cluster.until("test $(sguard audit show --event end,wipe | wc -l) = 5");
    let sum = cluster.admin(&format!("sha256sum <{folder}/out/model | cut -c -64"));
    let lineage = cluster.sudo_json("auditor", &format!("data lineage --sha256 {sum}"));
    assert_eq!(lineage["users"], serde_json::json!({ "clinician": 2, "student": 1 }));
    assert_eq!(
        [
            &lineage["stores"][0]["store"],
            &lineage["ingests"][0]["origin"],
            &lineage["exports"][0]["id"]
        ],
        ["reference", "atlas", &id]
    );
    let of_store = cluster.sudo("steward", "data lineage --store reference").succeeds();
    assert!(of_store.contains("user   analyst") && !of_store.contains("clinician"), "{of_store}");
    cluster.sudo("auditor", "data lineage --export 0123456789ab").fails_with(&["no approval"]);

    let (report, forms) = cluster.report();
    let expected = [
        "ask clinician",
        "view steward",
        "!refuse clinician",
        "!refuse root",
        "!refuse steward",
        "approve steward",
        "begin steward",
        "begin steward",
        "release steward",
    ];
    assert_eq!(steps(&report, "export"), expected);
    assert_eq!(steps(&report, "lineage").len(), 2);
    assert_eq!(
        [&report["stores"][1]["store"], &report["stores"][1]["inputs"][0]],
        ["trial", "reference"]
    );
    assert!(forms.contains("asked for by clinician and approved by steward"));
    assert!(
        forms.contains("No job was refused.") && forms.contains("another steward has to decide")
    );
    assert_eq!(cluster.on("controller", "grep -rE 'Doe|out/' /var/log/sguard").status, 1);
}

#[test]
fn lineage_counts_what_a_job_can_reach_outside_its_class_and_an_ingest_from_a_store() {
    let tables = "[class.lab]\npartitions = [\"open\"]\n[store.own]\npath = \"/data/finance\"\nclass = \"lab\"\n";
    let cluster = with_vault("", tables);
    cluster.srun("analyst", "--data-class=lab", "cp /etc/hostname /data/public/fromlab").succeeds();
    cluster.sudo("steward", "data ingest /data/public/fromlab --store Trial --origin x").succeeds();
    cluster.record("ingest", "has brought in");
    cluster.record("start", "started");
    let lineage = cluster.sudo_json("auditor", "data lineage --store trial");
    assert_eq!(lineage["users"], serde_json::json!({ "analyst": 1 }));
    assert_eq!(lineage["jobs"][0]["writable"], serde_json::json!(["own", "reference"]));
}

#[test]
fn only_the_approved_bytes_leave_to_where_the_researcher_could_put_them() {
    let cluster = with_vault("", "");
    let steward = |line: String| cluster.sudo("steward", &format!("data export {line}"));
    cluster.admin("cd /vault/trial; echo 123-45-6789 | tee patients >roots; chmod 600 roots; install -d -o clinician ~clinician/to");
    let id = ask(
        &cluster,
        "mkdir a b; echo 'mean is 4.2' | tee a/result >b/result",
        "a/result --to ~/to",
    );
    cluster.admin("chown root ~clinician/to");
    steward(format!("approve {id}")).fails_with(&["cannot write to /home/clinician/to"]);
    steward(format!("release {id}")).fails_with(&["it is waiting"]);
    cluster.admin("chown clinician ~clinician/to");
    for (to, cause) in [("/tmp", "local to each job"), ("~/none", "has to exist")] {
        let line = format!("sguard data export /data/phi/a --reason x --to {to}");
        cluster.srun("clinician", PHI, &line).fails_with(&[cause]);
    }
    steward(format!("approve {id} --no-release")).succeeds();
    for (swap, back, cause) in [
        ("cat patients >a/result", "cp b/result a", "it has changed"),
        ("ln -sf ../b/result a/result", "rm a/result; cp b/result a", "symlink"),
        ("mv a c; ln -s b a", "rm a; mv c a", "symlink"),
        ("rm a/result; mkfifo a/result", "rm a/result; cp b/result a", "not a regular file"),
        (
            "mv ~clinician/to{,2}; ln -s /tmp ~clinician/to",
            "rm ~clinician/to; mv ~clinician/to{2,}",
            "symlink",
        ),
        ("chown root ~clinician/to", "chown clinician ~clinician/to", "Permission denied"),
    ] {
        cluster.admin(&format!("cd /vault/trial; {swap}"));
        steward(format!("release {id}")).fails_with(&["is refused", cause]);
        assert_eq!(at_home(&cluster), "", "{swap}");
        cluster.admin(&format!("cd /vault/trial; {back}"));
    }
    steward(format!("release {id}")).succeeds();
    assert_eq!(cluster.admin("cat ~clinician/to/*/a/result"), "mean is 4.2");
}

#[test]
fn likely_identifiers_hold_up_an_approval() {
    let cluster = with_vault("", "");
    let steward = |line: String| cluster.sudo("steward", &format!("data export {line}"));
    cluster.admin("echo 123-45-6789 >/vault/trial/patients");
    let id = ask(&cluster, "printf '\\0' >weights", "patients weights");
    steward(format!("approve {id}")).fails_with(&[
        "patients: 1 ssn (line 1)",
        "likely identifiers in 1 file",
        "could not see into 1",
        "--accept",
    ]);
    steward(format!("reject {id} --reason identifiers")).succeeds();
    steward(format!("approve {id} --accept anyway")).fails_with(&["it is rejected"]);
}

#[test]
fn a_rejection_after_an_interrupted_release_says_that_files_have_left() {
    let cluster = with_vault("", "");
    let steward = |line: String| cluster.sudo("steward", &format!("data export {line}"));
    let id = ask(&cluster, "mkdir b; echo 'mean is 4.2' >b/result", "b");
    killed_at(&cluster, "syncfs", 1, &format!("data export approve {id}"));
    steward(format!("reject {id} --reason late")).succeeds();
    cluster.record("export", "some or all of it has left already");
}

#[test]
fn an_export_needs_a_new_approval_once_its_user_has_lost_the_store() {
    let cluster = with_vault("", "");
    let steward = |line: String| cluster.sudo("steward", &format!("data export {line}"));
    let id = ask(&cluster, "printf '\\0' >weights", "weights");
    steward(format!("approve {id} --no-release --accept 'only weights'")).succeeds();
    cluster.admin("gpasswd -d clinician clinical; chmod o+x /vault/trial{,/.sguard-exports}");
    steward(format!("release {id}")).fails_with(&["may no longer use", "approve it again"]);
    steward(format!("approve {id}")).fails_with(&["clinician may not use the store today"]);
    steward(format!("approve {id} --no-release --accept 'has left; only weights'")).succeeds();
    steward(format!("release {id}")).succeeds();
    cluster.record("export", "Reason: has left");
}

#[test]
fn a_request_written_by_hand_gets_no_more_than_its_writer_could_read() {
    let cluster = with_vault("", "");
    let steward = |line: String| cluster.sudo("steward", &format!("data export {line}"));
    cluster.admin("cd /vault/trial; echo 123-45-6789 | tee patients >roots; chmod 600 roots");
    // This makes the folder for requests.
    ask(&cluster, "true", "patients");
    let forge = |id: &str, path: &str, mode: &str| {
        cluster.admin(&format!(
            r#"cd /vault/trial; file=.sguard-exports/{id}.request
            printf '{{"version":1,"to":"/home/clinician","reason":"x","files":[{{"path":"{path}","bytes":12,"sha256":"%s"}}]}}' $(sha256sum <roots | cut -c -64) >$file
            chown clinician $file; chmod {mode} $file"#
        ));
        steward(format!("approve {id} --accept x"))
    };
    forge("aaaaaaaaaaaa", "roots", "400").fails_with(&["Permission denied"]);
    forge("bbbbbbbbbbbb", "../trial/patients", "400").fails_with(&["not a plain path"]);
    forge("cccccccccccc", "patients", "664").fails_with(&["passed over", "there is no export"]);
    cluster.admin("! grep -r 6789 ~clinician");
    forge("dddddddddddd", "patients", "400").succeeds();
    cluster.admin("grep -r 6789 ~clinician");
}
