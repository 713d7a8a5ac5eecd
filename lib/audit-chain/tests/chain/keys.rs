use std::fs;
use std::os::unix::fs::PermissionsExt;

use sguard_audit_chain::{Fault, Keys, Rotate};

use crate::host::{DAY, Host};

#[test]
fn nothing_verifies_until_an_admin_has_enrolled_its_key() {
    let host = Host::with_records(3);
    assert_eq!(fs::metadata(host.path("log.key")).unwrap().permissions().mode() & 0o777, 0o600);
    host.trust.borrow_mut().keys = Keys::default();
    assert_eq!(host.faults(), [(0, Fault::NotEnrolled)]);
    host.trust.borrow_mut().keys = Keys::parse(&Host::with_records(1).key_lines()).unwrap();
    assert_eq!(host.faults(), [(1, Fault::Forged { through: 3 })]);
}

#[test]
fn a_rotated_key_has_to_be_enrolled_and_the_old_one_then_signs_nothing_more() {
    let host = Host::with_records(2);
    let stolen = fs::read(host.path("log.key")).unwrap();
    host.after(DAY, Rotate::FileAndKey);
    host.add(4..=4);
    assert_eq!(host.faults(), [(3, Fault::Forged { through: 4 })]);
    host.enrol();
    assert_eq!(host.faults(), []);

    fs::remove_file(host.file()).unwrap();
    fs::write(host.path("log.key"), stolen).unwrap();
    host.add(3..=4);
    assert!(matches!(host.faults()[..], [(0, Fault::MissingFile { .. })]));
    host.after(DAY, Rotate::File);
    assert_eq!(host.faults()[0], (5, Fault::Forged { through: 5 }));
}

#[test]
fn a_host_that_has_lost_its_key_goes_on_with_a_new_one() {
    let host = Host::with_records(2);
    let old = host.key_lines();
    fs::remove_file(host.path("log.key")).unwrap();
    host.add(4..=4);
    host.trust.borrow_mut().keys = Keys::parse(&(old + &host.key_lines())).unwrap();
    assert_eq!((host.faults(), host.report().end.records), (vec![], 4));
}

#[test]
fn a_host_that_has_lost_its_chain_is_a_finding_until_its_new_key_is_enrolled() {
    let host = Host::with_records(3);
    let (file, central) = (host.file(), fs::read(host.file()).unwrap());
    fs::remove_dir_all(host.path("log")).unwrap();
    host.now.set(host.now.get() + DAY);
    host.add(2..=2);
    fs::write(file, central).unwrap();
    assert_eq!(host.faults(), [(1, Fault::Conflicting), (1, Fault::Forged { through: 2 })]);
    host.enrol();
    assert_eq!((host.faults(), host.notes()), (vec![], vec![(3, Fault::BeganAnew)]));
}

#[test]
fn a_file_of_keys_may_be_saved_any_way() {
    let line = Host::with_records(1).key_lines();
    let keys = |text: &str| Vec::from_iter(Keys::parse(text).unwrap().of("N1").cloned());
    let saved = format!(
        "\u{feff}# keys\r\n\r\n {} # again:\r\nn1.example.org: {line}",
        line.trim().to_uppercase()
    );
    assert_eq!(keys(&saved), keys(&line));
    assert_eq!(keys(&line).len(), 1);
}

#[test]
fn a_fault_in_a_file_of_keys_names_its_line() {
    let line = Host::with_records(1).key_lines();
    for (text, cause) in [
        (format!("\nn2: {line}"), "line 2: the key of n1 comes from another host"),
        (line[..line.len() - 2].into(), "line 1: a key must have 64 hex digits"),
        (line.replace("n1", "../n1"), "line 1: a host's name"),
        (line.replace("key-1", "key-2"), "line 1: expected"),
        (line.clone() + &Host::with_records(1).key_lines(), "line 2: n1 has another key"),
    ] {
        assert!(Keys::parse(&text).unwrap_err().to_string().starts_with(cause), "{text}");
    }
}

#[test]
fn a_new_key_cannot_be_enrolled_for_the_past() {
    let host = Host::with_records(1);
    let known = host.trust.borrow().keys.clone();
    let rival = Keys::parse(&Host::with_records(1).key_lines()).unwrap();
    assert!(known.new_among(&rival).unwrap_err().to_string().contains("sign the past"));
    host.after(DAY, Rotate::FileAndKey);
    assert_eq!(known.new_among(&Keys::parse(&host.key_lines()).unwrap()).unwrap().len(), 1);
}

#[test]
fn a_key_of_version_1_goes_on_signing() {
    // The first test vector of RFC 8032.
    let seed = "9d61b19deffd5a60ba844af492ec2cc44449c5697b326919703bac031cae7f60";
    let public = "d75a980182b10ab7d54bfed3c964073a0ee172f3daa62325af021a68f707511a";
    let host = Host::with_records(1);
    fs::write(host.file(), "").unwrap();
    let key = format!(
        r#"{{"version":1,"seed":"{seed}","public":{{"host":"n1","since":20270101000000,"ed25519":"{public}"}},"earlier":[]}}"#
    );
    fs::write(host.path("log.key"), key).unwrap();
    host.add(2..=2);
    host.trust.borrow_mut().keys =
        Keys::parse(&format!("sguard-key-1 n1 20270101000000 {public}")).unwrap();
    assert_eq!(host.faults(), []);
}
