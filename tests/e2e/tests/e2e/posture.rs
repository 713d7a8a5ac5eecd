//! A class's `node_requires`, and the inventory.

use serde_json::{Value, json};
use sguard_e2e::{Cluster, PHI, QUICK_HEALTH, phi_with};

const JOB: &str = "--data-class=phi --chdir=/data/phi --wrap=hostname";
const HEALTHD: &str = "/run/sguard/sguard-healthd.pid";

fn secure_boot(more: &str) -> Cluster {
    Cluster::with_phi("node_requires = [\"secure-boot\"]", &format!("{more}{QUICK_HEALTH}"))
}

/// The daemon reads the posture at once when it starts.
fn inject_and_restart(cluster: &Cluster, node: &str, faults: &[&str]) {
    cluster.inject(node, faults);
    cluster.stop(node, HEALTHD);
    cluster.start_daemon(node, "sguard-healthd");
}

#[test]
fn jobs_wait_with_a_reason_and_then_go_to_the_node_that_qualifies() {
    let cluster = secure_boot("[class.other]\npartitions = [\"secure\"]\n");
    cluster.admin("scontrol update NodeName=secure1 Comment='rack 7'");
    cluster.until_unfit("secure1 secure2");
    let job = cluster.submit("clinician", JOB);
    let array = cluster.submit("clinician", &format!("{JOB} --array=1-7:3%2"));
    let [on_hold, both, not_there] = ["--hold", "--nodes=2", "--exclude=secure2"]
        .map(|option| cluster.submit("clinician", &format!("{JOB} {option}")));
    let why = "too few nodes are fit for class \"phi\": \"secure1\" does not meet \"secure-boot\"";
    assert_eq!(cluster.waiting(job), format!("[sguard: waiting: {why}] data-class=phi"));
    assert!(cluster.admin(&format!("sguard explain --job {job}")).contains(why));
    let status = cluster.on("controller", "sguard status");
    assert_eq!(status.status, 1);
    for part in [
        "0 of 2 nodes can take its jobs; ",
        "waiting for such nodes",
        "not met by secure1, secure2",
    ] {
        assert!(status.stdout.contains(part), "{}", status.stdout);
    }
    assert!(cluster.admin(&format!("sguard explain -u clinician {PHI}")).contains(why));
    cluster.srun("clinician", PHI, "true").fails_with(&[why, "use sbatch"]);
    let kept_back = cluster.submit("clinician", JOB);
    cluster.admin(&format!("scontrol hold {kept_back}"));
    assert_eq!(
        cluster.srun("student", "--data-class=other -w secure1", "hostname").succeeds(),
        "secure1"
    );
    assert!(
        cluster
            .on("secure1", "sguard doctor --only posture")
            .succeeds()
            .contains("shows no Secure Boot")
    );

    inject_and_restart(&cluster, "secure2", &["secure-boot"]);
    assert_eq!((cluster.finish(job), cluster.output(job)), ("COMPLETED".into(), "secure2".into()));
    cluster.until(&format!(
        "test \"$(cat /vault/trial/slurm-{array}_[147].out | xargs)\" = 'secure2 secure2 secure2'"
    ));
    cluster.until_unfit("secure1");
    let status = cluster.user("student", "sguard status --json").stdout;
    assert_eq!(serde_json::from_str::<Value>(&status).unwrap()["classes"]["phi"]["fit"], 1);
    assert_eq!(cluster.srun("clinician", PHI, "hostname").succeeds(), "secure2");
    cluster
        .srun("clinician", &format!("{PHI} -w secure1"), "true")
        .fails_with(&["not run on node \"secure1\""]);
    cluster.waiting(both);
    cluster.waiting(not_there);
    cluster.until(&format!("scontrol show job {on_hold} | grep ExcNodeList=secure1"));

    inject_and_restart(&cluster, "secure1", &["secure-boot"]);
    assert_eq!([cluster.finish(both), cluster.finish(not_there)], ["COMPLETED"; 2]);
    assert_eq!(cluster.admin(&format!("squeue -h -t all -j {not_there} -o %x")), "secure2");
    cluster.until(&format!("scontrol show job {on_hold} | grep -F 'ExcNodeList=(null)'"));
    assert_eq!(
        [cluster.job(on_hold, "Reason"), cluster.job(on_hold, "admin_comment")],
        ["JobHeldUser", "data-class=phi"]
    );
    assert_eq!(
        cluster.admin("sinfo -hN -n secure1 -O Comment:; sinfo -hR"),
        "rack 7 sguard-meets=secure-boot"
    );

    assert_eq!(cluster.job(kept_back, "Reason"), "JobHeldAdmin");

    let (report, page) = cluster.report();
    let mut nodes = report["trust"]["nodes"].as_array().unwrap().iter();
    let secure2 = nodes.find(|it| it["node"] == "secure2").unwrap();
    assert_eq!([&secure2["meets"], &secure2["jobs"]], [&json!(["secure-boot"]), &json!(6)]);
    assert_eq!(report["refusals"][0]["rule"], "class.phi.node_requires");
    assert!(page.contains("secure1 does not meet &quot;secure-boot&quot;"), "{page}");
}

#[test]
fn a_node_that_has_lost_what_it_reported_starts_no_job_and_a_queued_one_follows() {
    let cluster =
        Cluster::with_phi("node_requires = [\"secure-boot\"]\nisolation = \"class\"", QUICK_HEALTH);
    ["secure1", "secure2"]
        .iter()
        .for_each(|node| inject_and_restart(&cluster, node, &["secure-boot"]));
    cluster.until_unfit("");
    let later = cluster.submit("clinician", &format!("{JOB} --begin=now+1hour -w secure1"));
    cluster.stop("secure1", HEALTHD);
    cluster.inject("secure1", &["no-secure-boot"]);

    // Both reach the node before either has told the controller.
    let jobs = [(); 2].map(|()| {
        cluster.submit(
            "clinician",
            &format!("{PHI} --hold --chdir=/data/phi -w secure1 --wrap='touch ran'"),
        )
    });
    let [job, sibling] = jobs;
    cluster.admin(&format!("scontrol release {job},{sibling}"));
    assert!(jobs.iter().all(|&it| cluster.waiting(it).contains("may not run on node \"secure1\"")));
    cluster.waiting(later);
    cluster.assert_nothing_ran_or_drained();

    // An admin's release does not get past the controller's own check.
    cluster.stop("controller", "/run/sguard/sguard-controld.pid");
    cluster
        .admin(&format!("scontrol release {later}; scontrol update JobId={later} StartTime=now"));
    cluster.until(&format!("test $(squeue -h -j {later} -O RestartCnt:) = 1"));
    cluster.start_daemon("controller", "sguard-controld");
    cluster.record("hold", "requeued at its start: class \"phi\" may not run on node \"secure1\"");

    // With the rule only observed, the same node runs it.
    cluster.waiting(later);
    cluster.edit_policy("sed -i '/^node_requires/a mode = \"observe\"' sguard.toml");
    cluster.until(&format!("! squeue -h -j {job} -O Reason | grep Held"));
    cluster.bring_back(job, "test -e /vault/trial/ran");
}

/// Gives the node a copy of the policy that is not the controller's.
fn give_stale_policy(cluster: &Cluster, node: &str, keys: &str, tables: &str) {
    cluster.write("/etc/stale.toml", &phi_with(keys, &format!("{tables}{QUICK_HEALTH}")));
    cluster.on(node, "mount --bind /etc/stale.toml /etc/slurm/sguard.toml").succeeds();
}

#[test]
fn a_node_that_still_observes_refuses_a_job_that_the_controller_enforces() {
    let cluster = secure_boot("");
    inject_and_restart(&cluster, "secure1", &["secure-boot"]);
    cluster.until_unfit("secure2");
    cluster.stop("secure1", HEALTHD);
    cluster.inject("secure1", &["no-secure-boot"]);
    give_stale_policy(
        &cluster,
        "secure1",
        "node_requires = [\"secure-boot\"]\nmode = \"observe\"",
        "",
    );
    let job = cluster.submit("clinician", &format!("{PHI} -D /data/phi --wrap='touch ran'"));
    cluster.waiting(job);
    cluster.start_daemon("secure1", "sguard-healthd");
    cluster.record("start", "refused: class \"phi\" may not run on node \"secure1\"");
    cluster.assert_nothing_ran_or_drained();
}

#[test]
fn a_node_that_still_enforces_runs_a_job_that_the_controller_has_freed_and_records_it() {
    let keys = "node_requires = [\"secure-boot\", \"attested\"]";
    let verifier = "[attestation]\ncommand = [\"/usr/bin/false\"]\n";
    let cluster = Cluster::with_phi(keys, &format!("{verifier}{QUICK_HEALTH}"));
    cluster.until_unfit("secure1 secure2");
    let job = cluster.submit("clinician", &format!("{JOB} -w secure1"));
    cluster.waiting(job);
    give_stale_policy(&cluster, "secure1", keys, verifier);
    cluster.edit_policy("sed -i '/^node_requires/a mode = \"observe\"' sguard.toml");
    assert_eq!(cluster.finish(job), "COMPLETED");
    assert!(cluster.job(job, "admin_comment").ends_with("sguard-observed=0 data-class=phi"));
    assert_eq!(
        cluster.record("start", "would be refused")["sguard.rules"],
        json!(["class.phi.node_requires"])
    );
}

#[test]
fn a_node_with_a_stricter_policy_than_the_controllers_stops_taking_the_class() {
    let cluster = Cluster::with_phi("", QUICK_HEALTH);
    give_stale_policy(&cluster, "secure1", "node_requires = [\"secure-boot\"]", "");
    cluster.until("scontrol show node secure1 | grep sguard-lacks=secure-boot");
    let job = cluster.submit("clinician", JOB);
    cluster.wait_for_reason("secure1", "its policy is stricter than the controller's");
    cluster.bring_back(job, &format!("grep -x secure2 /vault/trial/slurm-{job}.out"));
}

#[test]
fn a_later_part_of_a_heterogeneous_job_waits_for_its_node_and_is_released() {
    let cluster = secure_boot("");
    inject_and_restart(&cluster, "secure2", &["secure-boot"]);
    cluster.until_unfit("secure1");
    let job = cluster.submit("clinician", &format!("{JOB} : {PHI} --nodelist=secure1"));
    cluster.waiting(job + 1);
    inject_and_restart(&cluster, "secure1", &["secure-boot"]);
    cluster.until(&format!("grep -x secure2 /vault/trial/slurm-{job}.out"));
}

#[test]
fn a_job_from_before_sguard_is_steered_once_it_has_met_an_unfit_node() {
    let cluster = secure_boot("");
    inject_and_restart(&cluster, "secure2", &["secure-boot"]);
    cluster.until_unfit("secure1");
    cluster.admin("sed -i /^JobSubmitPlugins/d $SLURM_CONF");
    cluster.restart_slurmctld();
    let job = cluster.submit(
        "clinician",
        "-A trial42 -p secure --exclusive -t 5 -D /data/phi --wrap='hostname >ran'",
    );
    cluster.until(&format!("scontrol show job {job} | grep ExcNodeList=secure1"));
    cluster.bring_back(job, "test -s /vault/trial/ran");
    assert_eq!(cluster.admin("cat /vault/trial/ran"), "secure2");
}

#[test]
fn each_requirement_is_met_and_missed() {
    let all = r#"mode = "observe"
        node_requires = ["secure-boot", "lockdown", "encrypted-swap", "encrypted-disks", "fips", "ecc",
                         "approved-driver", "approved-vbios", "confidential-gpu"]"#;
    let cluster =
        Cluster::with_phi(all, "[posture]\ndrivers = [\"570.1.01\"]\nvbios = [\"96.00.ab.00.01\"]");
    let lacks = |script: &str| {
        let shown = cluster
            .on("secure1", &format!("{script}\nsguard doctor --only posture --json"))
            .succeeds();
        let shown: Value = serde_json::from_str(&shown).unwrap();
        let findings = shown["findings"].as_array().unwrap().iter();
        Vec::from_iter(
            findings.filter_map(|it| Some(it["message"].as_str()?.split('"').nth(1)?.to_owned())),
        )
        .join(" ")
    };
    assert_eq!(lacks(""), "secure-boot lockdown fips confidential-gpu");
    let inject =
        |faults: &str| format!("for it in {faults}; do sguard-sandbox inject secure1 $it; done");
    let lock_down = "mount -t tmpfs made-up /sys/kernel; mkdir /sys/kernel/security
        echo 'none [integrity] confidentiality' >/sys/kernel/security/lockdown";
    assert_eq!(lacks(&format!("{}; {lock_down}", inject("secure-boot confidential"))), "fips");
    let gpus = inject("other-driver dev-tools 'ecc-off --gpu=1' 'other-vbios --gpu=1'");
    assert_eq!(lacks(&gpus), "fips ecc approved-driver approved-vbios confidential-gpu");
    let disk = "mkdir /run/disk; mknod /dev/sdz b 240 0; mount -t tmpfs /dev/sdz /run/disk
        printf 'Filename\\n/dev/sdz partition\\n' >/run/swaps; mount --bind /run/swaps /proc/swaps";
    assert!(lacks(disk).starts_with("encrypted-swap encrypted-disks fips"));
    assert!(lacks("mount -o remount,ro /run/disk; umount /proc/swaps").starts_with("fips"));
}

#[test]
fn observe_mode_only_records_a_requirement_that_is_missed() {
    let cluster = Cluster::with_phi("mode = \"observe\"\nnode_requires = [\"secure-boot\"]", "");
    cluster.srun("clinician", &format!("{PHI} -p secure -w secure1"), "true").succeeds();
    assert_eq!(
        cluster.record("start", "would be refused")["sguard.rules"],
        json!(["class.phi.node_requires"])
    );
}

#[test]
fn a_swapped_gpu_is_on_record_until_an_admin_accepts_it() {
    let cluster = Cluster::with_health("");
    let first = cluster.on("secure1", "sguard inventory").succeeds();
    let parts = [
        "sguard: the baseline of secure1:\n",
        "  kernel ",
        "gpu driver              570.1.01",
        "3b:00 serial",
        "3c:00 uuid",
        "recorded a new baseline",
    ];
    assert!(parts.iter().all(|part| first.contains(part)), "{first}");
    assert!(cluster.on("secure1", "sguard inventory").succeeds().contains("matches its baseline"));
    cluster.metric("secure1", &["sguard_inventory_changes", "} 0"]);

    // A node without a baseline shows nothing of the same swap.
    ["secure1", "secure2"].iter().for_each(|node| cluster.inject(node, &["swapped --gpu=1"]));
    let change = cluster
        .record("inventory", "secure1 has 2 changes: gpu 0000:3c:00 serial was 1000015000001");
    assert_eq!(change["event.outcome"], "failure");
    cluster.metric("secure1", &["sguard_inventory_changes", "} 2"]);
    cluster.on("secure1", "sguard inventory").fails_with(&["uuid was GPU-", "--accept"]);
    cluster
        .sudo("technician", "inventory")
        .fails_with(&["secure1 has 2 changes", "secure2 has no baseline"]);
    let (report, page) = cluster.report();
    assert_eq!(report["exception_counts"]["part_changed"], 1);
    assert!(page.contains("Changed parts that no admin has accepted: 1"), "{page}");

    let accept = |user| {
        cluster.on(
            "secure1",
            &format!("runuser -u {user} -- sudo sguard inventory --accept --reason 'RMA 7'"),
        )
    };
    accept("technician").fails_with(&["sguard-admin"]);
    accept("manager").succeeds();
    assert_eq!(cluster.record("inventory", "new baseline of")["sguard.details"]["node"], "secure1");
    assert_eq!(cluster.record("inventory", "RMA 7")["user.name"], "manager");
    cluster.metric("secure1", &["sguard_inventory_changes", "} 0"]);
    cluster.sudo("technician", "inventory").succeeds();
    assert_eq!(cluster.report().0["exception_counts"]["part_changed"], Value::Null);
}

#[test]
fn the_spare_that_is_fit_for_a_class_comes_in_before_one_that_is_not() {
    let class = "[class.booted]\npartitions = [\"open\"]\nnode_requires = [\"secure-boot\"]";
    let cluster =
        Cluster::with_health(&format!("[incident]\nspares = [\"open2\", \"secure1\"]\n{class}"));
    cluster.admin("scontrol update PartitionName=open Nodes=open[1-2],secure1");
    let is_unfit = "curl --silent --noproxy '*' 127.0.0.1:9467/metrics | grep ^sguard_node_lacks";
    cluster.until(&format!("{is_unfit} | grep secure1"));
    inject_and_restart(&cluster, "secure1", &["secure-boot"]);
    cluster.until(&format!("test \"$({is_unfit} | cut -d'\"' -f2 | xargs)\" = 'open1 open2'"));
    for spare in ["open2", "secure1"] {
        cluster.wait_for_reason(spare, "sguard: spare");
    }

    cluster.inject("open1", &["ecc"]);
    cluster.record("incident", "secure1 is in service, as the spare for open1");
    assert_eq!(cluster.reason("open2"), "sguard: spare");
    let job = cluster.srun("student", "--data-class=booted", "hostname");
    assert_eq!(job.succeeds(), "secure1");
}
