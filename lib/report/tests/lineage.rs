//! Lineage on logs whose every path is known.

use jiff::Timestamp;
use serde_json::{Value, json};
use sguard_audit::event::{Export, ExportSummary, Start};
use sguard_report::lineage::{Subject, Tracer};

fn line(at: i64, action: &str, job: u32, stores: &[&str], details: Value) -> Value {
    json!({
        "@timestamp": Timestamp::from_second(at).unwrap(), "event.action": action, "event.outcome": "success", "message": "",
        "user.name": format!("user{job}"), "sguard.job": job, "sguard.stores": stores, "sguard.details": details,
        "sguard.version": 2, "event.id": "",
    })
}

/// It reads `from` and writes `to`, on one node.
fn job(id: u32, from: &str, to: &str, start: i64, end: Option<i64>) -> Vec<Value> {
    let details = json!(Start { writable_stores: vec![to.into()], ..Start::default() });
    let started = line(start, "start", id, &[from, to], details);
    [started].into_iter().chain(end.map(|at| line(at, "wipe", id, &[], json!({})))).collect()
}

fn export(id: &str, from: &str, to: Option<&str>, as_of: i64) -> Vec<Value> {
    let details = json!(Export::Approve(ExportSummary {
        subject: id.into(),
        to_store: to.map(String::from),
        as_of: Timestamp::from_second(as_of).unwrap(),
        ..ExportSummary::default()
    }));
    vec![line(as_of + 5, "export", 0, &[from], details)]
}

/// The jobs, and the stores.
fn trace(subject: Subject, log: &[Vec<Value>]) -> (Vec<u32>, String) {
    let mut tracer = Tracer::new(subject);
    log.iter().flatten().for_each(|line| tracer.see(line.to_string().as_bytes()));
    let lineage = tracer.finish(true).unwrap();
    let stores = Vec::from_iter(lineage.stores.iter().map(|it| it.store.as_str())).join(" ");
    (lineage.jobs.iter().map(|it| it.job).collect(), stores)
}

#[test]
fn data_flows_only_forward_in_time() {
    let log = [
        job(1, "a", "b", 10, Some(20)),
        job(2, "b", "c", 30, Some(40)),
        // While job 2 was still reading.
        job(3, "during", "b", 35, Some(60)),
        job(4, "after", "b", 45, Some(50)),
        // After job 2 had stopped reading what job 3 wrote.
        job(5, "late", "during", 45, Some(50)),
        job(6, "c", "elsewhere", 41, Some(42)),
        export("e", "c", None, 70),
        job(7, "last", "c", 72, Some(90)),
    ];
    assert_eq!(trace(Subject::Export("e".into()), &log), (vec![1, 2, 3], "a b c during".into()));
    assert_eq!(trace(Subject::Store("c".into()), &log).0, [1, 2, 3, 7]);
    assert_eq!(trace(Subject::Store("b".into()), &log).0, [1, 3, 4, 5]);
}

#[test]
fn a_job_that_a_node_has_not_ended_may_still_be_reading() {
    let two_nodes = |end| {
        [job(1, "a", "b", 10, Some(20)), job(1, "a", "b", 10, end), job(2, "x", "a", 30, Some(40))]
    };
    assert_eq!(trace(Subject::Store("b".into()), &two_nodes(Some(21))).0, [1]);
    assert_eq!(trace(Subject::Store("b".into()), &two_nodes(None)).0, [1, 2]);
}

#[test]
fn it_follows_cycles_further_stores_and_exports_into_a_store() {
    let more = line(11, "stores", 1, &["extra"], json!({ "writable_stores": [] }));
    let log = [
        job(1, "b", "a", 10, None),
        vec![more],
        job(2, "a", "b", 10, None),
        job(3, "source", "vault", 1, Some(2)),
        export("e", "vault", Some("extra"), 3),
        job(4, "late", "vault", 4, Some(5)),
    ];
    assert_eq!(
        trace(Subject::Store("b".into()), &log),
        (vec![3, 1, 2], "a b extra source vault".into())
    );
    assert!(Tracer::new(Subject::Store("b".into())).finish(true).is_err());
}

#[test]
fn it_follows_an_ingest_from_a_store_for_as_long_as_that_took() {
    let step = |at, event| {
        let details =
            json!({ "event": event, "subject": "i", "origin": "", "from_stores": ["atlas"] });
        line(at, "ingest", 0, &["b"], details)
    };
    let log = [
        job(1, "a", "atlas", 10, Some(20)),
        vec![step(30, "begin"), step(40, "end")],
        job(2, "late", "atlas", 50, Some(60)),
    ];
    assert_eq!(trace(Subject::Store("b".into()), &log), (vec![1], "a atlas b".into()));
}

#[test]
fn a_record_that_cannot_be_read_is_named_among_the_limits() {
    let mut tracer = Tracer::new(Subject::Store("b".into()));
    let unfit = line(11, "start", 2, &["b"], json!({ "node_count": "many" }));
    for line in job(1, "a", "b", 10, None).iter().chain([&unfit]) {
        tracer.see(line.to_string().as_bytes());
    }
    assert_eq!(tracer.finish(true).unwrap().limits[0], "1 record could not be read.");
}
