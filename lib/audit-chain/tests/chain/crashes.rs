use std::collections::BTreeSet;
use std::fs::{self, OpenOptions};
use std::io::Write;
use std::thread;

use sguard_audit::Spool;
use sguard_audit_chain::Fault;

use crate::host::Host;

#[test]
fn a_crash_at_any_point_of_chaining_loses_and_repeats_nothing() {
    let host = Host::with_records(1);
    let before = fs::read(host.file()).unwrap().len();
    host.write("event 2");
    host.write("event 3");
    let batch = fs::read(host.path("spool/test.jsonl")).unwrap();
    host.collect();
    let after = fs::read(host.file()).unwrap();
    for written in (before..after.len()).step_by(37).chain([after.len()]) {
        fs::write(host.file(), &after[..written]).unwrap();
        fs::write(host.path("spool/taken"), &batch).unwrap();
        host.collect();
        assert_eq!(fs::read(host.file()).unwrap(), after, "crash after {written} bytes");
    }
}

#[test]
fn a_torn_write_in_the_spool_is_recorded_and_spoils_no_other_record() {
    let host = Host::with_records(1);
    host.write("before");
    let mut spool = OpenOptions::new().append(true).open(host.path("spool/test.jsonl")).unwrap();
    spool.write_all(b"\n{\"sguard.version\":1,\"@time").unwrap();
    host.write("after");
    host.collect();
    assert_eq!(host.faults(), []);
    let messages = host.messages();
    assert!(messages.contains(&"before".into()) && messages.contains(&"after".into()));
    assert!(messages.iter().any(|it| it.contains("no whole record")), "{messages:?}");
}

#[test]
fn no_record_is_lost_while_writers_race_the_daemon() {
    let host = Host::with_records(1);
    thread::scope(|scope| {
        let write = |writer| {
            let spool = Spool::new(&host.path("spool"), "test");
            let records = Vec::from_iter((0..500).map(|n| host.record(&format!("{writer}/{n}"))));
            scope.spawn(move || records.iter().for_each(|record| spool.append(record).unwrap()))
        };
        let writers: Vec<_> = (0..4).map(write).collect();
        while !writers.iter().all(|writer| writer.is_finished()) {
            host.collect();
        }
    });
    host.collect();
    assert_eq!(host.faults(), []);
    assert_eq!(host.lines().len(), 2001);
    assert_eq!(host.messages().into_iter().collect::<BTreeSet<_>>().len(), 2000);
}

#[test]
fn a_last_line_that_is_torn_anywhere_is_a_note_and_no_finding() {
    let host = Host::with_records(3);
    let (whole, last) = (fs::read(host.file()).unwrap(), host.lines()[2].len());
    for (kept, zeros) in (1..last).map(|kept| (kept, kept % 2 * 500)) {
        fs::write(host.file(), [&whole[..whole.len() - 1 - last + kept], &vec![0; zeros]].concat())
            .unwrap();
        assert_eq!((host.faults(), host.notes()), (vec![], vec![(3, Fault::Torn)]), "{kept}");
    }
    assert_eq!(host.messages(), ["event 2"]);
}

#[test]
fn an_edit_does_not_pass_for_a_torn_line() {
    let host = Host::with_records(3);
    let whole = fs::read_to_string(host.file()).unwrap();
    let short = whole.len() - 100;
    for text in [whole.replace("event 3", "event 9").trim_end(), &format!("{}\n", &whole[..short])]
    {
        fs::write(host.file(), text).unwrap();
        assert_eq!(host.faults(), [(3, Fault::Changed)]);
    }
}

#[test]
fn a_line_that_rsyslog_tore_is_harmless_only_if_the_record_comes_again() {
    let join = |lines: &mut Vec<String>, next: usize| {
        lines[next] = format!("{}{}", &lines[2][..90], lines[next])
    };
    let host = Host::with_records(4);
    assert_eq!((host.edit(|lines| join(lines, 2)), host.notes()), (vec![], vec![(3, Fault::Torn)]));
    assert_eq!(host.messages().len(), 3);
    let lost = Host::with_records(4).edit(|lines| {
        join(lines, 3);
        lines.remove(2);
    });
    assert_eq!(lost, [(3, Fault::Missing { through: 3 })]);
}

#[test]
fn records_that_rsyslog_lost_verify_once_they_come_in_a_stretch_that_is_sent_again() {
    let host = Host::with_records(6);
    let order = [1, 2, 5, 6, 2, 3, 4, 5, 6, 3, 4];
    assert_eq!(
        host.edit(|lines| *lines = order.map(|number| lines[number - 1].clone()).into()),
        []
    );
    let mut seen = 0;
    sguard_audit_chain::verify_and(&host.path("log"), &host.trust.borrow(), |_, _| seen += 1)
        .unwrap();
    assert_eq!(seen, 6);
}

#[test]
fn a_stretch_that_is_sent_again_puts_right_what_rsyslog_lost_or_moved_and_no_more() {
    let faults = |order: &[usize]| {
        let arrange = |lines: &mut Vec<String>| {
            *lines = order.iter().map(|number| lines[number - 1].clone()).collect();
        };
        Host::with_records(6).edit(arrange)
    };
    assert_eq!(faults(&[3, 4, 1, 2, 3, 4, 5, 6]), []);
    assert_eq!(faults(&[1, 2, 4, 5, 3, 1, 2, 3, 4, 5, 6]), []);
    assert_eq!(faults(&[1, 5, 3, 1, 2, 3, 4, 5, 6]), []);
    assert_eq!(faults(&[1, 2, 4, 5, 3, 3, 6]), [(3, Fault::OutOfOrder)]);
    let missing = |record| (record, Fault::Missing { through: record });
    assert_eq!(faults(&[1, 5, 3, 6]), [missing(2), missing(4), (3, Fault::OutOfOrder)]);
}

#[test]
fn a_record_of_a_later_release_is_chained_whole() {
    let host = Host::with_records(1);
    let known = serde_json::to_string(&host.record("later")).unwrap();
    let tails = [r#""teleport","sguard.details":[1],"new":2"#, r#""start","sguard.details":7"#];
    let lines = tails.map(|tail| known.replace(r#""submit""#, tail));
    fs::create_dir_all(host.path("spool")).unwrap();
    fs::write(host.path("spool/later.jsonl"), lines.join("\n") + "\n").unwrap();
    host.collect();
    assert_eq!((host.faults(), host.messages()), (vec![], vec!["later".to_owned(); 2]));
    for (chained, line) in host.lines()[1..].iter().zip(lines) {
        assert!(chained.contains(&line[1..line.len() - 1]), "{chained}");
    }
}
