//! The report on logs whose every figure is known.

use std::collections::BTreeMap;

use jiff::{SignedDuration, Timestamp};
use serde_json::{Value, json};
use sguard_audit::event::Start;
use sguard_audit_chain::{Fault, Finding, HostReport};
use sguard_policy::{PolicyText, Source};
use sguard_report::{Gatherer, Period, Report, Site};

const POLICY: &str = r#"version = 1
[class.public]
partitions = ["open"]
[class.phi]
sensitive = true
partitions = ["secure"]
groups = ["clinical"]
regions = ["eu"]
agreement = { id = "BAA-7", expires = 2027-02-20 }
[store.trial]
class = "phi"
path = "/data/trial"
source = "/vault/trial"
[store.brief]
class = "phi"
path = "/data/brief"
source = "/vault/brief"
retention_days = 1
[report]
repair_hours = 24
availability_percent = 99.5
"#;

/// The period is the first 240 hours, and the report is made at hour 300.
fn hour(hours: f64) -> Timestamp {
    "2027-01-01T00:00:00Z".parse::<Timestamp>().unwrap()
        + SignedDuration::from_secs_f64(hours * 3600.0)
}

#[derive(Default)]
struct Log {
    hosts: BTreeMap<&'static str, Vec<Value>>,
    running: Vec<u32>,
    is_copy: bool,
    findings: Vec<Finding>,
    accounted: Vec<(u32, f64)>,
}

impl Log {
    fn add(
        &mut self,
        host: &'static str,
        at: f64,
        action: &str,
        is_success: bool,
        mut fields: Value,
    ) -> &mut Self {
        (fields["@timestamp"], fields["event.action"]) = (json!(hour(at)), action.into());
        (fields["sguard.version"], fields["event.id"]) = (2.into(), "".into());
        fields["event.outcome"] = if is_success { "success" } else { "failure" }.into();
        fields.as_object_mut().unwrap().entry("message").or_insert("text".into());
        self.hosts.entry(host).or_default().push(fields);
        self
    }

    fn details(&mut self, host: &'static str, at: f64, action: &str, details: Value) -> &mut Self {
        self.add(host, at, action, true, json!({ "sguard.details": details }))
    }

    fn start(
        &mut self,
        host: &'static str,
        at: f64,
        job: u32,
        user: &str,
        node_count: u32,
    ) -> &mut Self {
        let details = json!({
            "node": host, "node_count": node_count, "sensitive": true, "partition": "secure", "region": "eu",
            "agreement": { "id": "BAA-7", "expires": "2027-02-20T00:00:00Z" },
        });
        let fields = json!({ "sguard.job": job, "user.name": user, "sguard.class": "phi", "sguard.stores": ["trial"], "sguard.details": details });
        self.add(host, at, "start", true, fields)
    }

    fn wipe(&mut self, host: &'static str, at: f64, job: u32, is_success: bool) -> &mut Self {
        let details =
            json!({ "scratch": { "method": "fscrypt-key-removal", "already_absent": false } });
        self.add(
            host,
            at,
            "wipe",
            is_success,
            json!({ "sguard.job": job, "sguard.details": details }),
        )
    }

    fn report(&self) -> Report {
        let policy =
            PolicyText { main: Source { file: "p".into(), text: POLICY.into() }, included: None };
        let mut gatherer = Gatherer::new(Site {
            period: Period { from: hour(0.0), until: hour(240.0) },
            now: hour(300.0),
            is_live: !self.is_copy,
            cluster: None,
            policy: Some(policy.parse().unwrap()),
            members: [("phi".into(), ["ann".into(), "idle".into()].into())].into(),
            running: Some(self.running.iter().map(|&job| (job, 0)).collect()),
            roles: [("sguard-steward".into(), ["sam".into()].into())].into(),
            node_count: 10,
            not_checked: Vec::new(),
        });
        for (host, lines) in &self.hosts {
            lines.iter().for_each(|line| gatherer.see(host, line.to_string().as_bytes()));
        }
        self.accounted
            .iter()
            .for_each(|&(job, at)| gatherer.see_accounted(job, "ann", "secure", hour(at)));
        let host = HostReport { findings: self.findings.clone(), ..HostReport::default() };
        gatherer.finish(Vec::from_iter((!self.findings.is_empty()).then_some(host)), Ok(()))
    }

    fn page(&self) -> String {
        let mut page = Vec::new();
        self.report().write_html(&mut page).unwrap();
        String::from_utf8(page).unwrap()
    }

    fn json(&self) -> Value {
        serde_json::to_value(self.report()).unwrap()
    }

    /// The named fields of each row of a list.
    fn rows(&self, list: &str, fields: &[&str]) -> Value {
        let report = self.json();
        let rows = report.pointer(list).unwrap().as_array().unwrap().iter();
        rows.map(|row| Value::from_iter(fields.iter().map(|&field| row[field].clone()))).collect()
    }
}

#[test]
fn a_job_is_an_exception_for_each_node_that_owes_it_a_receipt() {
    let mut log = Log { running: vec![5, 7], ..Log::default() };
    log.start("a", 1.0, 1, "ann", 2).start("b", 1.0, 1, "ann", 2).wipe("a", 2.0, 1, true);
    log.start("a", 3.0, 2, "ann", 1).wipe("a", 4.0, 2, false).wipe("a", 5.0, 2, true);
    log.start("a", 6.0, 3, "ann", 2).wipe("a", 7.0, 3, true);
    log.start("a", 239.0, 4, "ann", 1).wipe("a", 290.0, 4, true);
    log.start("c", 8.0, 5, "ann", 1);
    log.start("c", -500.0, 6, "ann", 1);
    log.start("d", 9.0, 7, "ann", 1).wipe("d", 10.0, 7, false);
    log.start("e", -50.0, 8, "ann", 1).wipe("e", -1.0, 8, true).start("e", 241.0, 9, "ann", 1);
    log.wipe("f", 12.0, 10, true).start("f", 11.0, 10, "ann", 2);
    log.add(
        "g",
        11.0,
        "start",
        false,
        json!({ "sguard.job": 10, "sguard.details": Start::default() }),
    );
    let expected = json!([
        ["no_receipt", 6, "c"],
        ["no_receipt", 1, "b"],
        ["no_receipt", 3, ""],
        ["no_receipt", 7, "d"]
    ]);
    assert_eq!(log.rows("/exceptions", &["kind", "job", "host"]), expected);
    assert_eq!(log.json()["totals"]["jobs"], 7);
}

#[test]
fn the_receipt_of_another_run_or_of_an_earlier_job_with_that_id_does_not_count() {
    for other in [
        json!({ "sguard.job": 1, "sguard.restart": 1, "sguard.details": {} }),
        json!({ "sguard.job": 1, "sguard.submission": "x", "sguard.details": {} }),
    ] {
        let mut log = Log::default();
        log.start("a", 1.0, 1, "ann", 1).add("a", 2.0, "wipe", true, other);
        assert_eq!(log.rows("/exceptions", &["kind"]), json!([["no_receipt"]]));
    }
}

#[test]
fn a_job_that_only_the_accounting_has_seen_start_is_an_exception() {
    let mut log = Log {
        accounted: vec![(1, 1.0), (2, 2.0), (1, 3.0), (3, 4.0), (4, -1.0), (5, 250.0)],
        ..Log::default()
    };
    log.start("a", 1.0, 1, "ann", 1).wipe("a", 2.0, 1, true).add(
        "c",
        4.0,
        "hold",
        false,
        json!({ "sguard.job": 3 }),
    );
    assert_eq!(
        log.rows("/exceptions", &["kind", "job"]),
        json!([["not_in_log", 2], ["not_in_log", 1]])
    );
}

#[test]
fn time_in_observe_mode_is_merged_across_hosts_and_cut_to_the_period() {
    let mut log = Log::default();
    let policy = |mode, observed: &[&str]| json!({ "mode": mode, "health_mode": "enforce", "observed": observed, "observed_count": observed.len() });
    for (host, ends) in [("a", 10.0), ("b", 12.0)] {
        log.details(host, -5.0, "policy", policy("enforce", &["phi"]));
        log.details(host, 3.0, "policy", policy("enforce", &["phi"]));
        log.details(host, ends, "policy", policy("enforce", &[]));
    }
    log.details("a", 216.0, "policy", policy("observe", &[]));
    log.add("a", 299.0, "checkpoint", true, json!({}));
    let expected = json!([
        ["class \"phi\" was only observed for 12.0 h, until 2027-01-01T12:00:00Z"],
        ["the policy as a whole was only observed for 24.0 h, until 2027-01-11T00:00:00Z"],
    ]);
    assert_eq!(log.rows("/exceptions", &["text"]), expected);
}

#[test]
fn incidents_have_their_times_and_take_from_availability() {
    let mut log = Log::default();
    let drain = || json!({ "event": "drain" });
    let resume = |node| json!({ "event": "in-service", "node": node });
    let start = || json!(Start { node: "c".into(), ..Start::default() });
    log.details("a", -2.0, "drain", json!({ "event": "drain", "milliseconds": 4500 }));
    log.details("a", 1.0, "drain", drain()).details("controller", 6.0, "resume", resume("a"));
    log.details("b", 192.0, "drain", drain()).details("controller", 250.0, "resume", resume("b"));
    log.details("c", 20.0, "drain", drain());
    log.details("c", 20.01, "start", start()).details("c", 26.0, "start", start());
    log.add("d", 30.0, "drain", false, json!({ "sguard.details": drain() }));
    let expected = json!([
        ["b", null, 172_800.0, true],
        ["a", 4.5, 28_800.0, false],
        ["c", null, 21_600.0, false]
    ]);
    assert_eq!(
        log.rows("/incidents", &["node", "seconds_to_detect", "seconds_out", "past_target"]),
        expected
    );
    assert_eq!(log.rows("/exceptions", &["kind", "host"]), json!([["repair_overdue", "b"]]));
    let availability = log.report().availability;
    assert_eq!(
        (availability.hours_out, availability.percent, availability.target_percent),
        (60.0, Some(97.5), 99.5)
    );
}

#[test]
fn the_access_review_has_who_may_who_did_and_who_never_did() {
    let mut log = Log::default();
    for (job, user) in [(1, "ann"), (2, "ann"), (3, "gone")] {
        log.start("a", job.into(), job, user, 1).wipe("a", f64::from(job) + 0.5, job, true);
    }
    let expected = json!([["gone", false, 1], ["idle", true, 0], ["ann", true, 2]]);
    assert_eq!(log.rows("/access/0/users", &["user", "may_use", "jobs"]), expected);
    assert_eq!(
        log.rows("/classes", &["class", "jobs", "users", "node_hours"]),
        json!([["phi", 3, 2, 1.5]])
    );
    assert_eq!(
        log.rows("/residency", &["region", "allowed_regions", "jobs"]),
        json!([["eu", ["eu"], 3]])
    );
    assert_eq!(
        log.rows("/agreements", &["id", "state", "jobs"]),
        json!([["BAA-7", "ends within 90 days", 3]])
    );
    assert_eq!(log.json()["wipes"], json!({ "fscrypt-key-removal": 3 }));
}

#[test]
fn refusals_count_by_rule_and_apart_from_those_that_were_only_observed() {
    let mut log = Log::default();
    for (at, is_success, user) in
        [(1.0, false, "a"), (2.0, false, "b"), (3.0, true, "a"), (241.0, false, "c")]
    {
        log.add(
            "c",
            at,
            "submit",
            is_success,
            json!({ "user.name": user, "sguard.rules": ["class.phi.groups"] }),
        );
    }
    assert_eq!(
        log.rows("/refusals", &["rule", "refused", "observed", "users"]),
        json!([["class.phi.groups", 2, 1, 2]])
    );
}

const MARKUP: &str = "=1+1\"<script>&";

fn log_with_markup() -> Log {
    let (mut log, abandon) =
        (Log::default(), json!({ "event": "abandon", "admin": 0, "reason": "" }));
    log.start("a", 1.0, 1, MARKUP, 1);
    log.add("a", 2.0, "override", true, json!({ "message": MARKUP, "sguard.details": abandon }));
    log
}

#[test]
fn text_stays_text_in_the_page() {
    let page = log_with_markup().page();
    assert!(page.contains("=1+1&quot;&lt;script&gt;&amp;") && !page.contains("<script"));
    assert!(!page.to_lowercase().contains("complian"));
}

#[test]
fn text_stays_text_in_the_sheet() {
    let mut sheet = Vec::new();
    log_with_markup().report().write_csv(&mut sheet).unwrap();
    let rows = Vec::from_iter(csv::Reader::from_reader(&*sheet).into_records().map(Result::unwrap));
    let cells = Vec::from_iter(rows.iter().flatten().filter(|cell| cell.contains("1+1")));
    assert_eq!(cells.len(), 4);
    assert!(cells.iter().all(|cell| cell.starts_with(&format!("'{MARKUP}"))), "{cells:?}");
}

#[test]
fn a_period_without_records_gives_a_page() {
    assert!(Log::default().page().contains("No job ran."));
}

#[test]
fn a_line_that_is_no_record_is_an_exception() {
    let mut log = Log::default();
    log.hosts.insert("a", vec![json!({ "@timestamp": 1 })]);
    log.add("b", 5e7, "drain", true, json!({}));
    log.report().write_html(Vec::new()).unwrap();
    assert_eq!(log.rows("/exceptions", &["kind"]), json!([["record_gap"], ["record_gap"]]));
}

#[test]
fn a_copy_says_nothing_of_the_time_after_its_last_record() {
    let mut log = Log { is_copy: true, ..Log::default() };
    log.details("a", 0.0, "quarantine", json!({ "event": "quarantine" }));
    log.details("a", 1.0, "quarantine", json!({ "event": "release" }));
    log.add("a", 10.0, "checkpoint", true, json!({}));
    let report = log.report();
    assert_eq!(report.availability.percent, Some(99.0));
    assert_eq!(
        report.not_checked,
        ["The log ends at 2027-01-01T10:00:00Z, before the period does."]
    );
}

#[test]
fn a_record_that_this_release_does_not_know_is_an_exception() {
    let unknown_method = json!({ "scratch": { "method": "later" } });
    for (action, details) in [("later", json!({})), ("wipe", unknown_method)] {
        let mut log = Log::default();
        log.start("a", 1.0, 1, "ann", 1);
        log.add("a", 2.0, action, true, json!({ "sguard.job": 1, "sguard.details": details }));
        assert_eq!(
            log.rows("/exceptions", &["kind", "job"]),
            json!([["no_receipt", 1], ["record_gap", 1]])
        );
        assert_eq!(log.json()["totals"]["receipts"], 0);
    }
}

#[test]
fn a_user_with_an_active_grant_may_use_the_class() {
    let person = |name| json!({ "uid": 1000, "name": name });
    let terms = json!({
        "id": "g", "user": person("guest"), "class": "phi", "rule": "groups", "is_override": false,
        "reason": "", "seconds": 1, "asked_by": person("sam"), "asked_at": hour(1.0), "until": hour(400.0),
    });
    let mut log = Log::default();
    log.details("c", 1.0, "grant", json!({ "event": "give", "grant": "g", "terms": terms }));
    log.start("a", 2.0, 1, "guest", 1);
    assert_eq!(log.rows("/access/0/users", &["user", "may_use"])[2], json!(["guest", true]));
}

#[test]
fn each_count_has_its_noun_in_the_right_number() {
    let mut log = Log::default();
    let page = log.start("a", 1.0, 1, "ann", 1).page();
    for text in [
        "1</b>exception<",
        "1</b>sensitive job<",
        "0</b>incidents<",
        "checked 1 record ",
        "with 1 exception<",
        "0 receipts, 1 missing",
    ] {
        assert!(page.contains(text), "{text}");
    }
    let page = log.start("a", 2.0, 2, "ann", 1).page();
    assert!(
        page.contains("2</b>exceptions<") && page.contains("2 records, 2 jobs, 0 file accesses")
    );
    assert!(!page.contains("(s)") && !page.contains("(es)"));
}

#[test]
fn the_page_gives_each_stores_retention_in_words() {
    let page = Log::default().page();
    assert!(page.contains("<td>brief<td>phi<td>1 day<"));
    assert!(page.contains("<td>trial<td>phi<td>no limit<"));
}

#[test]
fn lost_records_are_a_gap_only_in_the_period_of_their_record() {
    let finding = Finding { record: 1, fault: Fault::Lost { count: 6 }, file: "f".into(), line: 1 };
    let mut log = Log { findings: vec![finding], ..Log::default() };
    for at in [-5.0, 7.0, 250.0] {
        log.add("a", at, "lost", false, json!({ "sguard.details": { "count": 2 } }));
    }
    assert_eq!(log.rows("/exceptions", &["kind", "time"]), json!([["record_gap", hour(7.0)]]));
}
