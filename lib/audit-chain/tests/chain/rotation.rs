use std::fs;
use std::os::unix::fs::{PermissionsExt, chown};

use sguard_audit_chain::{Fault, Rotate, Segment};

use crate::host::{DAY, Host};

/// Of three records each, 40 days apart.
fn host_with_files(count: usize) -> Host {
    let host = Host::with_records(3);
    for _ in 1..count {
        host.after(DAY * 40, Rotate::IfDue);
        host.add(0..2);
    }
    host
}

fn names_missing_file(host: &Host, at: usize, record: u64) {
    let (file, aside) = (&host.files()[at], host.path("aside"));
    fs::rename(file, &aside).unwrap();
    let findings = host.report().findings;
    let name = file.file_name().unwrap().to_str().unwrap();
    let text = format!("the file {name} is missing, and all from record {record} to its end");
    assert!(findings.len() == 1 && findings[0].to_string().starts_with(&text), "{findings:?}");
    fs::rename(aside, file).unwrap();
}

#[test]
fn the_chain_verifies_across_its_files() {
    let host = host_with_files(4);
    assert_eq!((host.files().len(), host.faults(), host.report().end.records), (4, vec![], 12));
}

#[test]
fn a_missing_file_is_named() {
    let host = host_with_files(4);
    names_missing_file(&host, 0, 1);
    names_missing_file(&host, 2, 7);
}

#[test]
fn a_clock_that_is_set_back_keeps_the_files_in_order() {
    let host = host_with_files(2);
    host.after(-DAY * 100, Rotate::File);
    host.add(0..1);
    assert_eq!((host.files().len(), host.faults()), (3, vec![]));
}

#[test]
fn files_past_their_retention_may_go_and_no_others() {
    let host = host_with_files(4);
    host.retention_days.set(Some(70));
    host.after(DAY, Rotate::File);
    assert_eq!(host.files().len(), 5, "what rsyslog has not had stays");

    // The files began 121, 81, 41 and 1 days ago, so the second has records from 70 days ago.
    let expire =
        |days| host.report().expire(&host.path("log"), DAY * days, host.now.get()).unwrap().len();
    assert_eq!(expire(100), 0, "the controller's own retention is longer");
    assert_eq!(expire(1), 1, "the host's is");
    assert_eq!((host.faults(), host.notes()), (vec![], vec![(4, Fault::Expired)]));
    names_missing_file(&host, 0, 1);
}

#[test]
fn a_forged_claim_of_retention_excuses_nothing() {
    let host = host_with_files(2);
    fs::remove_file(&host.files()[0]).unwrap();
    let claim =
        format!("\"kept_from\":{}", serde_json::to_string(&host.report().end.last_file).unwrap());
    let faults = host.edit(|lines| {
        lines[0] = lines[0].replace("\"kept_from\":0", &claim);
        crate::host::rebuild(lines);
    });
    assert_eq!(
        faults[..2],
        [(1, Fault::Missing { through: 3 }), (4, Fault::Forged { through: 6 })]
    );
    assert_eq!(host.report().kept_from, Segment::default());
}

#[test]
fn no_expired_file_is_deleted_from_a_directory_that_others_control() {
    let host = host_with_files(3);
    host.retention_days.set(Some(1));
    host.after(DAY, Rotate::File);
    let (report, dir) = (host.report(), host.path("log/n1"));
    let expire = || report.expire(&host.path("log"), DAY, host.now.get());
    let set_mode = |mode| fs::set_permissions(&dir, fs::Permissions::from_mode(mode)).unwrap();
    set_mode(0o770);
    assert!(expire().unwrap_err().to_string().contains("n1 can be written by others"));
    set_mode(0o700);
    chown(&dir, Some(1000), None).unwrap();
    assert!(expire().unwrap_err().to_string().contains("n1 belongs to user 1000"));
    assert_eq!(host.files().len(), 4);

    // As where rsyslog does not run as root.
    chown(host.path("log"), Some(1000), None).unwrap();
    assert_eq!(expire().unwrap().len(), 1);
}
