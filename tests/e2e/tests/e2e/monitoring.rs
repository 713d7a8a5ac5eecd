//! The files in `monitoring/`, on a real Prometheus and Alertmanager.

use std::fs;
use std::path::Path;
use std::process::Command;

use serde_json::Value;
use sguard_e2e::{Cluster, DiskFault, Outcome, PHI, quote, wait_for};

const DIR: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../monitoring");

fn shipped(name: &str) -> String {
    fs::read_to_string(Path::new(DIR).join(name)).unwrap()
}

#[test]
fn the_rules_pass_their_tests() {
    Outcome::of(
        Command::new("promtool").args(["test", "rules", "alerts-test.yml"]).current_dir(DIR),
    )
    .succeeds();
}

#[test]
fn each_alert_has_a_test_and_a_runbook() {
    let (rules, tests, runbooks) =
        (shipped("alerts.yml"), shipped("alerts-test.yml"), shipped("../docs/runbooks.md"));
    let alerts =
        Vec::from_iter(rules.lines().filter_map(|line| line.trim().strip_prefix("- alert: ")));
    assert!(alerts.len() > 10);
    for alert in alerts {
        assert!(tests.contains(alert) && runbooks.contains(&format!("`{alert}`")), "{alert}");
    }
}

/// As they are shipped, but for the times.
fn start_servers(cluster: &Cluster) {
    let quick = |name, waits: &[(&str, &str)]| {
        let text = waits.iter().fold(shipped(name), |text, (from, to)| text.replace(from, to));
        cluster.write(&format!("/run/m/{name}"), &text);
    };
    quick("alerts.yml", &[]);
    quick("prometheus.yml", &[(": 15s", ": 1s")]);
    quick(
        "alertmanager.yml",
        &[("wait: 30s", "wait: 0s"), ("wait: 10s", "wait: 0s"), ("wait: 1h", "wait: 3s")],
    );
    let receiver = r#"#!/bin/bash
        read -r _ path _
        while read -r name value && [[ $value ]]; do [[ $name != Content-Length: ]] || length=${value%?}; done
        head -c "$length" | grep -o '"groupLabels":{"alertname":"[A-Za-z]*' | sed "s|.*\"|$path |" >>/run/m/received
        printf 'HTTP/1.0 200 OK\r\n\r\n'"#;
    cluster.write("/run/m/receiver", receiver);
    for server in [
        "socat TCP-LISTEN:5001,bind=127.0.0.1,fork EXEC:/run/m/receiver",
        "prometheus-alertmanager --config.file=/run/m/alertmanager.yml --storage.path=/run/m/a --cluster.listen-address=",
        "prometheus --config.file=/run/m/prometheus.yml --storage.tsdb.path=/run/m/p --rules.alert.resend-delay=1s",
    ] {
        cluster.start_daemon("controller", server);
    }
}

#[test]
fn prometheus_answers_each_query_of_the_dashboard_and_alerts_reach_their_tiers() {
    let cluster = Cluster::with_health("");
    let from_afar = "curl --silent --noproxy '*' secure1:9466/metrics";
    cluster.metric("secure1", &["sguard_health_polls_total"]);
    assert_ne!(cluster.on("controller", from_afar).status, 0, "by default it is on loopback");
    let open = "[class.booted]\npartitions = [\"open\"]\nnode_requires = [\"secure-boot\"]\n\
                [metrics]\nnode = \"0.0.0.0:9466\"\ncontroller = \"0.0.0.0:9467\"";
    cluster.admin(&format!("printf '\n%s\n' '{open}' >>/etc/slurm/sguard.toml"));
    start_servers(&cluster);

    let job = cluster.allocate(
        "clinician",
        &format!("{PHI} -w secure1 --gpus=2 --account=trial42 --job-name=JaneDoe"),
    );
    cluster.inject("secure1", &["busy"]);
    cluster.inject("open1", &["xid=79"]);
    cluster.break_dir("open1", "/vault/trial", DiskFault::Dead);
    cluster.admin("sguard quarantine open2");
    cluster.user("student", &format!("sbatch {PHI} --wrap=true")).fails_with(&["refused"]);
    let labels = format!("hpc_job=\"{job}\",account=\"trial42\",class=\"phi\"}} 90\n");
    cluster
        .metric("secure1", &["DCGM_FI_DEV_GPU_UTIL", "pci_bus_id=\"00000000:3B:00.0\"", &labels]);
    cluster.metric("controller", &["sguard_queue_jobs{class=\"phi\",state=\"running\"} 1"]);
    cluster.metric("controller", &["sguard_refusals_total{stage=\"submit\"} 1"]);
    cluster.until(from_afar);
    assert!(!cluster.admin(from_afar).contains("JaneDoe"));

    let has_answer = |query: &str| {
        let ask = format!(
            "curl --silent --noproxy '*' localhost:9090/api/v1/query --data-urlencode query={}",
            quote(query)
        );
        let answer: Value = serde_json::from_str(&cluster.on("controller", &ask).stdout).ok()?;
        assert_eq!(answer["status"], "success", "{query}: {answer}");
        answer["data"]["result"].get(0).map(drop)
    };
    let dashboard: Value = serde_json::from_str(&shipped("dashboard.json")).unwrap();
    let targets = dashboard["panels"]
        .as_array()
        .unwrap()
        .iter()
        .flat_map(|it| it["targets"].as_array().unwrap());
    let queries = targets.map(|target| target["expr"].as_str().unwrap().replace("$node", ".+"));
    // A rule on a metric that no daemon has would never fire.
    let rules = shipped("alerts.yml");
    let names = rules
        .split(|it: char| !it.is_alphanumeric() && it != '_')
        .filter(|it| it.starts_with("sguard_"));
    for query in queries.chain(names.map(String::from)).chain(["sum(up) == 5".into()]) {
        wait_for(&query, || has_answer(&query));
    }

    let tiers = "/management SguardNodeQuarantined\n/on-call SguardNodeQuarantined\n/tickets SguardNodeCannotStartJobs\n/tickets SguardNodeFaulty\n/tickets SguardNodeQuarantined\n/tickets SguardPolicyChanged";
    cluster.until(&format!("test \"$(sort -u /run/m/received)\" = '{tiers}'"));

    cluster.cancel(job);
    let uses = cluster.receipt(job)["gpu_use"].take();
    let busy = Vec::from_iter(
        uses.as_object().unwrap().values().map(|gpu| gpu["busy_seconds"].as_f64() > Some(0.0)),
    );
    assert_eq!(busy, [true, false], "{uses}");
    cluster.metric("secure1", &["sguard_wipes_total{outcome=\"success\"} 1"]);
}
