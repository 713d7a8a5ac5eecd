//! Records from the spool to the chain, and every kind of damage to a chain.

use std::collections::BTreeSet;
use std::fs::{self, OpenOptions};
use std::io::Write;
use std::path::PathBuf;
use std::thread;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use sguard_audit::{Action, Chain, Fault, Outcome, Record, Spool, entries, verify};
use tempfile::TempDir;

struct Host(TempDir);

impl Host {
    fn with_records(count: usize) -> Self {
        let host = Self(tempfile::tempdir().unwrap());
        (1..=count).for_each(|n| host.write(&format!("event {n}")));
        host.collect();
        host
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    fn write(&self, message: &str) {
        let record = Record::new(Action::Submit, Outcome::Success, message.into()).unwrap();
        Spool::new(&self.path("spool"), "test").append(&record).unwrap();
    }

    fn collect(&self) {
        Chain::new(&self.path("log"), "n1").collect(&self.path("spool")).unwrap();
    }

    fn chain(&self) -> PathBuf {
        self.path("log/n1/audit.jsonl")
    }

    fn lines(&self) -> Vec<String> {
        fs::read_to_string(self.chain()).unwrap().lines().map(String::from).collect()
    }

    fn edit(&self, change: impl FnOnce(&mut Vec<String>)) -> Vec<(u64, Fault)> {
        let mut lines = self.lines();
        change(&mut lines);
        fs::write(self.chain(), lines.join("\n") + "\n").unwrap();
        self.faults()
    }

    fn faults(&self) -> Vec<(u64, Fault)> {
        let report = verify(&self.path("log")).unwrap().remove(0);
        report.findings.iter().map(|finding| (finding.record, finding.fault)).collect()
    }

    fn messages(&self) -> Vec<String> {
        let (entries, _) = entries(&self.path("log"), |_| true).unwrap();
        entries.into_iter().map(|entry| entry.record.message).collect()
    }
}

#[test]
fn a_change_to_any_byte_is_found_and_its_record_named() {
    let host = Host::with_records(3);
    let intact = fs::read(host.chain()).unwrap();
    assert_eq!(host.faults(), []);
    for at in 0..intact.len() {
        // Bit 5 turns a hash's letters to upper case, which a hex decoder would forgive.
        for bit in [0x01, 0x20] {
            let mut bytes = intact.clone();
            bytes[at] ^= bit;
            fs::write(host.chain(), bytes).unwrap();
            let record = 1 + intact[..at].iter().filter(|&&byte| byte == b'\n').count() as u64;
            assert_eq!(host.faults().first(), Some(&(record, Fault::Changed)), "byte {at}");
        }
    }
}

#[test]
fn removed_records_are_named() {
    let missing = |first, through| [(first, Fault::Missing { through })];
    assert_eq!(Host::with_records(5).edit(|lines| drop(lines.remove(0))), missing(1, 1));
    assert_eq!(Host::with_records(5).edit(|lines| drop(lines.drain(1..4))), missing(2, 4));
    assert_eq!(Host::with_records(5).edit(Vec::clear), [(1, Fault::NoRecords)]);
}

#[test]
fn a_moved_record_is_out_of_order_and_not_missing() {
    assert_eq!(Host::with_records(5).edit(|lines| lines.swap(1, 2)), [(2, Fault::OutOfOrder)]);
    assert_eq!(Host::with_records(5).edit(|lines| lines.swap(0, 1)), [(1, Fault::OutOfOrder)]);
}

#[test]
fn a_record_with_a_valid_hash_of_its_own_does_not_pass_in_anothers_place() {
    let other = Host::with_records(5).lines();
    let faults = Host::with_records(5).edit(|lines| lines[2].clone_from(&other[2]));
    assert!(faults.contains(&(3, Fault::Replaced)), "{faults:?}");
    let faults = Host::with_records(5).edit(|lines| lines.push(other[2].clone()));
    assert_eq!(faults, [(3, Fault::Conflicting)]);
    assert_eq!(Host::with_records(5).edit(|lines| lines.extend(other)), [(1, Fault::Conflicting)]);
}

#[test]
fn one_hosts_chain_does_not_pass_as_anothers() {
    let host = Host::with_records(1);
    fs::rename(host.path("log/n1"), host.path("log/n2")).unwrap();
    assert_eq!(host.faults(), [(1, Fault::OfAnotherHost)]);
}

#[test]
fn lines_delivered_twice_or_saved_on_windows_verify_and_show_once() {
    let host = Host::with_records(3);
    assert_eq!(host.edit(|lines| lines.extend_from_within(1..)), []);
    assert_eq!(host.edit(|lines| lines.iter_mut().for_each(|line| line.push_str("\r\n\r"))), []);
    assert_eq!(host.messages(), ["event 1", "event 2", "event 3"]);
}

#[test]
fn an_oversized_line_is_one_finding_and_the_rest_is_read() {
    let host = Host::with_records(3);
    assert_eq!(host.edit(|lines| lines[1] = "x".repeat(1 << 20)), [(2, Fault::Changed)]);
    assert_eq!(host.messages(), ["event 1", "event 3"]);
}

#[test]
fn a_crash_at_any_point_of_chaining_loses_and_repeats_nothing() {
    let host = Host::with_records(1);
    let before = fs::read(host.chain()).unwrap().len();
    host.write("event 2");
    host.write("event 3");
    let batch = fs::read(host.path("spool/test.jsonl")).unwrap();
    host.collect();
    let after = fs::read(host.chain()).unwrap();
    for written in (before..after.len()).step_by(37).chain([after.len()]) {
        fs::write(host.chain(), &after[..written]).unwrap();
        fs::write(host.path("spool/taken"), &batch).unwrap();
        host.collect();
        assert_eq!(fs::read(host.chain()).unwrap(), after, "crash after {written} bytes");
    }
}

#[test]
fn a_torn_write_in_the_spool_is_recorded_and_spoils_no_other_record() {
    let host = Host::with_records(0);
    host.write("before");
    let mut spool = OpenOptions::new().append(true).open(host.path("spool/test.jsonl")).unwrap();
    spool.write_all(b"\n{\"sguard.version\":1,\"@time").unwrap();
    host.write("after");
    host.collect();
    assert_eq!(host.faults(), []);
    let messages = host.messages();
    assert_eq!(messages[..2], ["before", "after"]);
    assert!(messages[2].contains("no whole record"), "{messages:?}");
}

#[test]
fn no_record_is_lost_while_writers_race_the_daemon() {
    let host = Host::with_records(0);
    thread::scope(|scope| {
        let write = |writer| {
            let host = &host;
            scope.spawn(move || (0..500).for_each(|n| host.write(&format!("{writer}/{n}"))))
        };
        let writers: Vec<_> = (0..4).map(write).collect();
        while !writers.iter().all(|writer| writer.is_finished()) {
            host.collect();
        }
    });
    host.collect();
    assert_eq!(host.faults(), []);
    assert_eq!(host.lines().len(), 2000);
    assert_eq!(host.messages().into_iter().collect::<BTreeSet<_>>().len(), 2000);
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        cases: 64,
        ..ProptestConfig::default()
    })]

    #[test]
    fn only_the_true_order_verifies(order in Just(vec![0, 1, 2, 3, 4]).prop_shuffle()) {
        let shuffle = |lines: &mut Vec<String>| *lines = order.iter().map(|&at| lines[at].clone()).collect();
        prop_assert_eq!(Host::with_records(5).edit(shuffle).is_empty(), order.is_sorted());
    }

    #[test]
    fn any_text_stays_inside_its_record(message in "(\\PC|[\n\r\"\\\\}\0]){0,40}") {
        let host = Host::with_records(0);
        host.write(&message);
        host.collect();
        prop_assert_eq!(host.faults(), []);
        prop_assert_eq!(host.messages(), [message]);
    }
}
