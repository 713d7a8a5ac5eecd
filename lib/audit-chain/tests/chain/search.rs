use std::fs;

use jiff::Timestamp;
use sguard_audit::{Action, Spool};
use sguard_audit_chain::{Chain, Fault, Rotate, entries};

use crate::host::{DAY, Host};

/// The messages, and the number of damaged lines.
fn search(host: &Host, from: Option<Timestamp>) -> (String, u64) {
    let (found, damage) =
        entries(&host.path("log"), from, |_, it| it.action() == Action::Submit).unwrap();
    (found.map(|entry| entry.unwrap().record.message).collect(), damage.lines)
}

fn day(number: i32) -> Timestamp {
    "2027-01-01T00:00:00Z".parse::<Timestamp>().unwrap() + DAY * number
}

fn write_on(host: &Host, days: &[(i32, &str)]) {
    for &(number, message) in days {
        host.now.set(day(number));
        host.write(message);
    }
    host.collect();
}

#[test]
fn records_come_by_time_then_host_then_number_and_each_once() {
    let host = Host::with_records(1);
    write_on(&host, &[(5, "f"), (2, "c"), (2, "d"), (-30_000, "a")]);
    host.edit(|lines| lines.extend(lines.clone()));
    for (number, message) in [(2, "e"), (1, "b")] {
        host.now.set(day(number));
        Spool::new(&host.path("spool"), "test").append(&host.record(message)).unwrap();
    }
    let other = Chain::new(&host.path("log"), "n2");
    other.open(day(0)).unwrap().collect(&host.path("spool"), |_| {}).unwrap();
    assert_eq!(search(&host, None), ("abcdef".into(), 0));
}

#[test]
fn from_skips_old_files_and_no_record_of_a_clock_that_was_set_back() {
    let host = Host::with_records(1);
    write_on(&host, &[(1, "a")]);
    host.after(DAY, Rotate::File);
    write_on(&host, &[(3, "b"), (20, "e"), (4, "c")]);
    host.after(DAY, Rotate::File);
    write_on(&host, &[(6, "d")]);
    // Only a search that reads the first file meets this line.
    let first = host.files().remove(0);
    fs::write(&first, fs::read_to_string(&first).unwrap() + "damage\n").unwrap();
    for (from, found, damaged) in [(1, "abcde", 1), (2, "bcde", 0), (20, "e", 0), (21, "", 0)] {
        assert_eq!(search(&host, Some(day(from))), (found.into(), damaged), "day {from}");
    }
}

#[test]
fn from_finds_a_record_behind_an_older_one_that_was_torn() {
    let host = Host::with_records(1);
    write_on(&host, &[(1, "a"), (9, "b")]);
    host.edit(|lines| lines[2] = format!("{}{}", &lines[1][..300], lines[2]));
    assert_eq!(search(&host, Some(day(5))), ("b".into(), 0));
}

#[test]
fn a_host_that_dates_a_file_too_early_has_a_finding() {
    let host = Host::with_records(1);
    write_on(&host, &[(9, "hidden"), (1, "a")]);
    let (first, whole) = (host.file(), fs::read(host.file()).unwrap());
    host.edit(|lines| drop(lines.remove(1)));
    host.after(DAY, Rotate::File);
    fs::write(first, whole).unwrap();
    assert_eq!(host.faults(), [(4, Fault::Misdated)]);
}
