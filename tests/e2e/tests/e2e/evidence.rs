//! The report and the certificate, on what a real cluster has done.

use serde_json::{Value, json};
use sguard_audit_chain::Chain;
use sguard_e2e::{Cluster, PHI, QUICK_HEALTH, phi_with, wait_for};
use sguard_report::certificate::Certificate;

const REPORT: &str = "sguard report --from $(date -ud yesterday +%F) --to $(date -ud tomorrow +%F)";

fn report(cluster: &Cluster) -> Value {
    let made = cluster.on("controller", &format!("{REPORT} --json"));
    let report: Value = serde_json::from_str(&made.stdout).unwrap_or_else(|_| panic!("{made:#?}"));
    assert_eq!(made.status, i32::from(report["exceptions"] != json!([])), "{made:#?}");
    report
}

fn exceptions(cluster: &Cluster) -> Value {
    let rows = report(cluster)["exceptions"].take();
    rows.as_array().unwrap().iter().map(|it| json!([it["kind"], it["job"], it["host"]])).collect()
}

#[test]
fn the_report_has_no_exception_until_there_is_one_of_each_kind() {
    let policy = phi_with("users = [\"analyst\"]", QUICK_HEALTH);
    let cluster = Cluster::with("--accounting", &policy);
    cluster.srun("clinician", &format!("{PHI} -N2 --gpus=2"), "true").succeeds();
    let array = cluster.submit("student", "--array=1-2 --wrap=true");
    cluster.cancel(cluster.submit("student", "--hold --wrap=true"));
    cluster.user("student", &format!("sbatch {PHI} --wrap=true")).fails_with(&["refused"]);
    cluster.until(&format!("test $(sacct -nXj {array} | grep -c COMPLETED) = 2"));
    cluster.until("test $(sguard audit show --event wipe,end | wc -l) = 4");
    let running = cluster.allocate("clinician", &format!("{PHI} -w secure1"));
    cluster.until_watched();
    cluster.inject("open2", &["xid=79"]);
    cluster.metric("controller", &["sguard_node_out_since_seconds{node=\"open2\""]);
    cluster.undrain("open2");
    cluster.record("resume", "Slurm shows open2 in service");
    cluster.until(&format!("sguard audit show --job {running} | grep started"));

    let clean = report(&cluster);
    assert_eq!(clean["exceptions"], json!([]));
    assert!(!clean["not_checked"].to_string().contains("accounting"), "{clean}");
    assert_eq!([&clean["classes"][0]["jobs"], &clean["classes"][1]["jobs"]], [2, 2]);
    assert_eq!(clean["refusals"][0]["rule"], "class.phi.groups");
    assert_eq!(
        [&clean["access"][0]["users"][0]["user"], &clean["access"][0]["users"][1]["user"]],
        ["analyst", "clinician"]
    );
    assert!(
        clean["incidents"][0]["seconds_to_detect"].is_f64()
            && clean["incidents"][0]["returned_at"].is_string()
    );
    assert!(clean["availability"]["percent"].as_f64().unwrap() < 100.0);
    let written = cluster.admin(&format!("cd /tmp; {REPORT}; grep -c '^\"job\"' sguard-report.csv; grep -c 'never used it' sguard-report.html"));
    assert!(written.ends_with("sguard-report.csv\n4\n1"), "{written}");

    // A wipe that is given up, a job that sguard never saw on its node, an edit, and observe mode.
    cluster.step(running, "true").succeeds();
    cluster
        .on("secure1", &format!("echo garbage >/var/lib/sguard/jobs/{running}.0.json"))
        .succeeds();
    cluster.cancel(running);
    cluster.wait_for_reason("secure1", "wipe failed");
    cluster
        .on("secure1", &format!("sguard wipe --abandon {running} --reason 'disk shredded'"))
        .succeeds();
    cluster.wrap("prolog", "$real; : >/var/spool/sguard/root.jsonl");
    cluster.stop_healthd("open1");
    let unseen = cluster.submit("student", "-w open1 --wrap=true");
    cluster.until(&format!("sacct -nXj {unseen} | grep COMPLETED"));
    cluster.admin("sed -i 2s/policy/polici/ /var/log/sguard/open1/*");
    cluster.edit_policy("sed -i '/^\\[class.public/a mode = \"observe\"' sguard.toml");
    let expected = json!([
        ["override", running, "secure1"],
        ["no_receipt", running, "secure1"],
        ["not_in_log", unseen, ""],
        ["broken_chain", null, "open1"],
        ["observe_mode", null, ""],
    ]);
    wait_for(&format!("{expected}, after {}", exceptions(&cluster)), || {
        (exceptions(&cluster) == expected).then_some(())
    });
    assert_eq!(report(&cluster)["policy_changes"].as_array().unwrap().len(), 1);
    cluster
        .on("controller", &format!("sguard certificate {running}"))
        .fails_with(&["no certificate", "secure1"]);
}

#[test]
fn only_a_wiped_job_gets_a_certificate() {
    let cluster = Cluster::start();
    let job = cluster.allocate("clinician", &format!("{PHI} -N2 --gpus=2"));
    cluster.until(&format!("test $(sguard audit show --job {job} --event start | wc -l) = 2"));
    let issue =
        |job| cluster.on("controller", &format!("sguard certificate {job} --output /tmp/c.json"));
    issue(job).fails_with(&["has sent no receipt"]);
    cluster.cancel(job);
    cluster.srun("student", "", "true").succeeds();
    cluster.record("end", "nothing to wipe");
    issue(job + 1).fails_with(&["nothing was wiped"]);
    issue(99).fails_with(&["no start"]);
    cluster.until(&format!("sguard certificate {job} --output /tmp/c.json"));

    cluster.admin("rm -r /var/log/sguard/secure2");
    issue(job).fails_with(&["only 1 of its 2 nodes"]);
}

#[test]
fn a_certificate_verifies_away_from_the_cluster() {
    let cluster = Cluster::with_whole_nodes();
    let job = cluster.allocate("clinician", &format!("{PHI} -N2 --gpus=2"));
    cluster.until(&format!("test $(sguard audit show --job {job} --event start | wc -l) = 2"));
    cluster.cancel(job);
    cluster.until(&format!("sguard certificate {job} --output /tmp/c.json"));

    let text = cluster.admin("cat /tmp/c.json");
    let signed: Value = serde_json::from_str(&text).unwrap();
    let media = signed["certificate"]["media"].as_array().unwrap();
    let methods = Vec::from_iter(media.iter().map(|it| it["method"].as_str().unwrap()));
    assert_eq!(methods, ["Purge", "Clear", "Clear"].repeat(2));

    let keys = cluster.admin("cat /etc/slurm/sguard.keys");
    let verify = |text: &str, keys: &str| {
        let dir = tempfile::tempdir().unwrap();
        [("c", text), ("k", keys)]
            .iter()
            .for_each(|(name, text)| std::fs::write(dir.path().join(name), text).unwrap());
        let mut command = std::process::Command::new(sguard_e2e::built("sguard"));
        command.args(["certificate", "--verify=c", "--keys=k"]).env("SLURM_CONF", "/nonexistent");
        sguard_e2e::Outcome::of(command.current_dir(&dir))
    };
    assert!(
        verify(&text.replace('\n', "\r\n"), &keys).succeeds().ends_with("the certificate verifies")
    );
    verify(&text.replacen("Clear", "Purge", 1), &keys)
        .fails_with(&["does not match its signature"]);
    verify(&text.replacen("\"job\":", "\"job\": 77, \"job\":", 1), &keys)
        .fails_with(&["duplicate field"]);
    // Root on another node has a key too.
    let mut forged: Certificate = serde_json::from_value(signed["certificate"].clone()).unwrap();
    forged.media[0].technique = "Shredded".into();
    cluster.on("open1", "cp -r /var/lib/sguard/audit{,.key} /data").succeeds();
    let own = tempfile::tempdir().unwrap();
    let mut copy = std::process::Command::new("cp");
    copy.arg("-r").args(["/data/audit", "/data/audit.key"].map(|it| cluster.path(it)));
    assert!(copy.arg(own.path()).status().unwrap().success());
    let chain = Chain::new(&own.path().join("audit"), "open1");
    let forged = forged.sign(&chain.open(forged.issued_at).unwrap().signer).unwrap();
    verify(&forged, &keys).fails_with(&["do not show what it says"]);
    verify(&text, &keys.replace("controller", "other")).fails_with(&["not enrolled"]);
    verify(&text, &keys.replace("secure2", "other"))
        .fails_with(&["not signed with its node's enrolled key"]);
}
