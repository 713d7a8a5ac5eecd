//! What sguard has stored opens whole in each later release. The samples come from a sandbox, and
//! never change: a new version of a format gets a new sample.

use std::fs;
use std::process::Command;

use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use sguard_data::{Entry, expire, export, listing, manifest};
use sguard_state::format::{self, Format};

const DIR: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../tests/formats");

fn sample(name: &str) -> String {
    fs::read_to_string(format!("{DIR}/{name}")).unwrap()
}

/// A later release may have added fields.
fn holds(now: &Value, then: &Value) -> bool {
    match (now, then) {
        (_, Value::Object(fields)) => fields.iter().all(|(name, value)| holds(&now[name], value)),
        (Value::Array(now), Value::Array(then)) => {
            now.len() == then.len() && now.iter().zip(then).all(|(a, b)| holds(a, b))
        }
        _ => now == then,
    }
}

fn opens_whole<T: Serialize + DeserializeOwned>(text: &str) {
    let now = serde_json::to_value(serde_json::from_str::<T>(text).unwrap()).unwrap();
    assert!(holds(&now, &serde_json::from_str(text).unwrap()), "{now}\n{text}");
}

fn opens_whole_as<T: Serialize + DeserializeOwned>(format: Format, name: &str) {
    let text = sample(name);
    let now = json!(format.versioned(format.decode::<T>(text.as_bytes()).unwrap()));
    assert!(holds(&now, &serde_json::from_str(&text).unwrap()), "{now}\n{text}");
}

fn sguard(arguments: &str) -> String {
    let mut command = Command::new(env!("CARGO_BIN_EXE_sguard"));
    let output = command
        .args(arguments.split(' '))
        .current_dir(DIR)
        .env("SLURM_CONF", "/nonexistent")
        .output()
        .unwrap();
    assert!(output.status.success(), "{arguments}: {output:?}");
    String::from_utf8(output.stdout).unwrap()
}

#[test]
fn the_state_of_jobs() {
    opens_whole::<sguard_state::job_record::JobRecord>(&sample("job-record.json"));
    opens_whole::<sguard_state::job_record::JobRecord>(&sample("job-record-4.json"));
    opens_whole::<sguard_state::job_record::JobRecord>(&sample("job-record-5.json"));
    opens_whole::<sguard_state::status::Status>(&sample("status.json"));
    opens_whole::<sguard_firewall::Allowed>(&sample("firewall.json"));
    opens_whole_as::<sguard_state::gpu_use::UsesByRun>(format::GPU_USE, "gpu-use.json");
}

#[test]
fn a_stamp() {
    opens_whole::<sguard_slurm::Stamp>(&sample("stamp.json"));
    sguard_slurm::Stamp::decode(&sample("stamp.json")).unwrap();
}

#[test]
fn a_stamp_with_images() {
    opens_whole::<sguard_slurm::Stamp>(&sample("stamp-2.json"));
    assert!(sguard_slurm::Stamp::decode(&sample("stamp-2.json")).unwrap().images().is_some());
}

#[test]
fn the_state_of_daemons() {
    opens_whole_as::<sguard_policy::Snapshot>(format::SNAPSHOT, "snapshot.json");
    opens_whole_as::<sguard_policy_file::LastGood>(format::LAST_GOOD_POLICY, "last-good.json");
    opens_whole::<sguard_audit_chain::local::Anchors>(&sample("anchors.json"));
    opens_whole_as::<sguard_monitor::health_file::HealthFile>(format::HEALTH, "health.json");
    opens_whole_as::<sguard_access::grants::LedgerContent>(format::GRANTS, "grants.ledger");
    // Others may be able to write the checkout.
    let own = tempfile::tempdir().unwrap();
    let snapshot = own.path().join("snapshot.json");
    fs::write(&snapshot, sample("snapshot.json")).unwrap();
    sguard_policy_file::snapshot::read_snapshot(&snapshot).unwrap();
}

#[test]
fn what_is_kept_about_nodes() {
    opens_whole_as::<sguard_attest::verdicts::Verdicts>(
        format::ATTESTATION_VERDICTS,
        "attested.json",
    );
    opens_whole_as::<sguard_attest::reports::StoredReports>(format::NODE_REPORTS, "reports.json");
    opens_whole_as::<sguard_attest::inventory::Baseline>(format::INVENTORY, "inventory.json");
    opens_whole::<sguard_attest::tpm::Enrolment>(&sample("enrolment.json"));
    format::TPM
        .decode::<sguard_attest::tpm::Enrolment>(sample("enrolment.json").as_bytes())
        .unwrap();
}

/// Read and written again, its head and each of its rows hold what they did.
fn listing_opens_whole<Head, Row>(kind: &str)
where
    Head: Serialize + DeserializeOwned,
    Row: Serialize + DeserializeOwned,
{
    let name = format!("data/trial.{kind}");
    let (head, rows) = listing::read::<Head, Row>(format!("{DIR}/{name}").as_ref()).unwrap();
    let head =
        serde_json::from_slice(&format::STORE_RECORD.encode(&head.unwrap()).unwrap()).unwrap();
    let now = Value::from_iter([head].into_iter().chain(rows.map(|row| json!(row.unwrap()))));
    let then = Value::from_iter(
        sample(&name).lines().map(|it| serde_json::from_str::<Value>(it).unwrap()),
    );
    assert!(holds(&now, &then), "{now}\n{then}");
}

fn document_opens_whole<T: Serialize + DeserializeOwned>(kind: &str) {
    let text = sample(&format!("data/trial.{kind}"));
    let decoded: T = format::STORE_RECORD.decode(text.as_bytes()).unwrap();
    let now = format::STORE_RECORD.encode(&decoded).unwrap();
    assert!(holds(&serde_json::from_slice(&now).unwrap(), &serde_json::from_str(&text).unwrap()));
}

#[test]
fn what_is_kept_about_a_store() {
    listing_opens_whole::<manifest::Head, Entry>("manifest");
    listing_opens_whole::<expire::ListHead, expire::Due>("due");
    listing_opens_whole::<expire::ReceiptHead, expire::ReceiptRow>("receipt");
    document_opens_whole::<export::Request>("request");
    document_opens_whole::<export::Answer>("answer");
    document_opens_whole::<export::Export>("export");
}

#[test]
fn the_policy_is_valid() {
    sguard("policy check --offline sguard.toml");
}

#[test]
fn the_policys_tests_pass() {
    sguard("policy test sguard-tests.toml --policy sguard.toml");
}

#[test]
fn the_log_verifies() {
    sguard("audit verify log --keys sguard.keys --against anchors.json --against report.json");
}

#[test]
fn the_certificate_verifies() {
    sguard("certificate --verify certificate.json --keys sguard.keys");
}

#[test]
fn each_audit_record_opens_whole() {
    let lines = sguard("audit show log --json");
    assert!(lines.lines().count() > 10);
    for line in lines.lines() {
        let mut record: Value = serde_json::from_str(line).unwrap();
        let of_chain = [
            "event.sequence",
            "host.name",
            "sguard.previous",
            "sguard.file",
            "sguard.signature",
            "event.hash",
        ];
        record.as_object_mut().unwrap().retain(|name, _| !of_chain.contains(&name.as_str()));
        opens_whole::<sguard_audit::Record>(&record.to_string());
    }
}

#[test]
fn the_report_keeps_its_fields() {
    let now: Value = serde_json::from_str(&sguard(
        "report log --keys sguard.keys --from 2026-12-26 --to 2026-12-26 --json",
    ))
    .unwrap();
    let then: Value = serde_json::from_str(&sample("report.json")).unwrap();
    assert!(then.as_object().unwrap().keys().all(|field| now.get(field).is_some()));
    assert!(["refusals", "wipes", "classes"].iter().all(|field| holds(&now[field], &then[field])));
}
