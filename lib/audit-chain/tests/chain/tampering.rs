use std::fs;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use sguard_audit_chain::{Fault, Keys, Rotate, Trust};

use crate::host::{DAY, Host, rebuild};

#[test]
fn a_change_to_any_byte_is_found_and_its_record_named() {
    let host = Host::with_records(3);
    let intact = fs::read(host.file()).unwrap();
    assert_eq!(host.faults(), []);
    for at in 0..intact.len() {
        // Bit 5 turns a hash's letters to upper case, which a hex decoder would forgive.
        for bit in [0x01, 0x20] {
            let mut bytes = intact.clone();
            bytes[at] ^= bit;
            fs::write(host.file(), bytes).unwrap();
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
    assert_eq!(Host::with_records(5).edit(|lines| lines.extend(other))[0], (1, Fault::Conflicting));
}

#[test]
fn one_hosts_chain_does_not_pass_as_anothers() {
    let host = Host::with_records(1);
    fs::rename(host.path("log/n1"), host.path("log/n2")).unwrap();
    assert_eq!(host.faults(), [(1, Fault::OfAnotherHost)]);
}

#[test]
fn lines_delivered_twice_count_once() {
    let host = Host::with_records(3);
    assert_eq!(host.edit(|lines| lines.extend_from_within(1..)), []);
    assert_eq!(host.messages(), ["event 2", "event 3"]);
}

#[test]
fn lines_saved_on_windows_verify() {
    let host = Host::with_records(3);
    assert_eq!(host.edit(|lines| lines.iter_mut().for_each(|line| line.push_str("\r\n\r"))), []);
    assert_eq!(host.messages(), ["event 2", "event 3"]);
}

#[test]
fn an_oversized_line_is_one_finding_and_the_rest_is_read() {
    let host = Host::with_records(3);
    assert_eq!(host.edit(|lines| lines[1] = "x".repeat(1 << 20)), [(2, Fault::Changed)]);
    assert_eq!(host.messages(), ["event 3"]);
}

#[test]
fn a_rebuilt_chain_is_named_from_its_first_forged_record() {
    let host = Host::with_records(2100);
    let intact = host.lines();
    for first in [1, 2, 700, 2049, 2050, 2100] {
        let forge = |lines: &mut Vec<String>| {
            lines.clone_from(&intact);
            lines[first - 1] = lines[first - 1].replace("success", "failure");
            rebuild(lines);
        };
        assert_eq!(host.edit(forge), [(first as u64, Fault::Forged { through: 2100 })]);
    }
}

#[test]
fn the_daemon_does_not_vouch_for_a_forgery_by_going_on_from_it() {
    let host = Host::with_records(4);
    host.edit(|lines| {
        lines[2] = lines[2].replace("event 3", "event 9");
        rebuild(lines);
    });
    host.add(5..=6);
    assert_eq!(host.faults(), [(3, Fault::Forged { through: 4 })]);
}

#[test]
fn a_line_without_a_signature_is_a_finding_and_never_a_record() {
    let strip = |lines: &mut Vec<String>| {
        for line in &mut *lines {
            *line = line.replace(r#""sguard.version":2"#, r#""sguard.version":1"#);
            for (name, length) in [(r#","sguard.signature""#, 150), (r#","sguard.file""#, 29)] {
                let at = line.find(name).unwrap();
                line.replace_range(at..at + length, "");
            }
        }
        rebuild(lines);
    };
    let host = Host::with_records(2);
    assert_eq!(host.edit(strip), [(1, Fault::Changed), (2, Fault::Changed)]);
    assert_eq!(host.messages(), [""; 0]);
}

#[test]
fn a_cut_tail_shows_only_against_another_copy() {
    let host = Host::with_records(5);
    let anchor = host.report().end;
    assert_eq!(host.edit(|lines| lines.truncate(3)), []);
    host.trust.borrow_mut().anchors.push(anchor);
    assert_eq!(host.faults(), [(4, Fault::Cut { through: 5 })]);
    // Root on the host has the key, and can go on from the cut.
    host.add(4..=6);
    assert_eq!(host.faults(), [(5, Fault::Differs)]);
}

#[test]
fn a_host_that_goes_on_from_a_cut_is_one_finding_in_the_central_copy() {
    let host = Host::with_records(5);
    let central = host.lines();
    host.edit(|lines| lines.truncate(3));
    host.add(4..=7);
    assert_eq!(host.edit(|lines| drop(lines.splice(..3, central))), [(4, Fault::Conflicting)]);
}

#[test]
fn a_host_is_silent_unless_it_sends_checkpoints_or_is_retired() {
    let host = Host::with_records(2);
    let since = host.now.get();
    host.trust.replace_with(|it| Trust {
        silent_after: Some(DAY * 2),
        now: Some(since + DAY * 3),
        ..it.clone()
    });
    host.after(DAY / 2, Rotate::IfDue);
    assert_eq!(host.faults(), [(2, Fault::Silent { since })]);
    host.trust.borrow_mut().keys = Keys::parse(&(host.key_lines() + "retired N1")).unwrap();
    assert_eq!(host.faults(), []);
    host.enrol();
    host.after(DAY, Rotate::IfDue);
    assert_eq!((host.faults(), host.lines().len()), (vec![], 3));
}

#[test]
fn an_enrolled_host_whose_directory_is_gone_is_named() {
    let host = Host::with_records(2);
    fs::remove_dir_all(host.path("log/n1")).unwrap();
    assert_eq!(host.faults(), [(1, Fault::NoRecords)]);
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
        let host = Host::with_records(1);
        host.write(&message);
        host.collect();
        prop_assert_eq!(host.faults(), []);
        prop_assert_eq!(host.messages(), [message]);
    }
}

#[test]
fn a_stray_line_or_a_moved_stretch_puts_no_blame_on_other_records() {
    assert_eq!(
        Host::with_records(3).edit(|lines| lines.insert(2, "junk".into())),
        [(3, Fault::Damaged)]
    );
    let moved = Host::with_records(6).edit(|lines| lines[1..5].rotate_left(2));
    assert_eq!(moved, [(2, Fault::OutOfOrder), (3, Fault::OutOfOrder)]);
}
