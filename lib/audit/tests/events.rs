//! Each shape of details that sguard has written is read, and written again with the same keys.

use std::fs;

use serde_json::value::RawValue;
use serde_json::{Value, json};
use sguard_audit::{Action, Event, Outcome, Record};

const SAMPLES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../tests/formats");

fn lines_of(file: impl AsRef<std::path::Path>) -> Vec<Value> {
    fs::read_to_string(file).unwrap().lines().map(|it| serde_json::from_str(it).unwrap()).collect()
}

fn written(event: Event) -> Value {
    json!(Record::new(event, Outcome::Success, String::new()).unwrap())
}

/// A whole record with these fields, and its event, which both ways of reading must agree on.
fn read(fields: &Value) -> (Record, Event) {
    let mut line = written(Event::Hold);
    line.as_object_mut().unwrap().extend(fields.as_object().unwrap().clone());
    let record: Record = serde_json::from_str(&line.to_string()).unwrap();
    let text = line.to_string();
    let raw: Record<String, &RawValue> = serde_json::from_str(&text).unwrap();
    let event = Event::decode(raw.action(), raw.details().copied().unwrap_or(RawValue::NULL));
    assert_eq!(record.event(), event);
    (record, event)
}

#[test]
fn each_shape_is_written_again_as_it_was() {
    for sample in lines_of(format!("{SAMPLES}/events.jsonl")) {
        let again = written(read(&sample).1);
        assert_eq!(again["event.action"], sample["event.action"], "{sample}");
        assert_eq!(again.get("sguard.details"), sample.get("sguard.details"));
    }
}

#[test]
fn each_record_of_the_released_log_gives_its_event() {
    let hosts = fs::read_dir(format!("{SAMPLES}/log")).unwrap();
    let files = hosts.flat_map(|host| fs::read_dir(host.unwrap().path()).unwrap());
    let lines = Vec::from_iter(files.flat_map(|file| lines_of(file.unwrap().path())));
    assert!(lines.iter().any(|line| line["sguard.details"]["not_enforced"] == json!([])));
    for line in lines {
        let again = written(read(&line).1);
        assert_eq!(again["event.action"], line["event.action"], "{line}");
        for (key, value) in line["sguard.details"].as_object().into_iter().flatten() {
            let is_untyped = ["not_enforced", "login_uid", "sudo_uid"].contains(&key.as_str());
            assert!(is_untyped || again["sguard.details"].get(key) == Some(value), "{key}: {line}");
        }
    }
}

#[test]
fn unknown_fields_are_passed_over() {
    for mut sample in lines_of(format!("{SAMPLES}/events.jsonl")) {
        let event = read(&sample).1;
        if sample.get("sguard.details").is_some() || event == Event::Hold {
            sample["sguard.details"]["later"] = json!({ "a": [1] });
        }
        sample["sguard.later"] = 1.into();
        assert_eq!(read(&sample).1, event);
    }
}

#[test]
fn an_unknown_action_is_other() {
    let (record, event) = read(&json!({ "event.action": "later", "sguard.details": { "a": 1 } }));
    assert_eq!((record.action(), event), (Action::Other, Event::Other));
}

#[test]
fn details_that_do_not_fit_are_other_and_stay_in_the_record() {
    for (action, details) in [
        ("start", json!({ "node": "n1", "node_count": 1 })),
        ("drain", json!({ "event": "later" })),
        ("deny", json!([1])),
        ("wipe", json!({ "scratch": { "method": "later" } })),
        ("wipe", json!({ "gpus": [{ "uuid": "GPU-1" }] })),
    ] {
        let (record, event) = read(&json!({ "event.action": action, "sguard.details": details }));
        assert_eq!((record.action().name(), event), (action, Event::Other));
        assert_eq!(json!(record)["sguard.details"], details);
    }
}
