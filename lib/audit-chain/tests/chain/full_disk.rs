use std::fs::{self, File};

use sguard_audit::{MemorySpool, Record, Spool};
use sguard_audit_chain::{Fault, Log};

use crate::host::{DAY, Host};

fn memory(host: &Host) -> MemorySpool {
    MemorySpool::new(&host.path("memory"))
}

/// A spool whose disk takes nothing.
fn failing(host: &Host) -> Spool {
    fs::write(host.path("no directory"), "").unwrap();
    Spool::new(&host.path("no directory/spool"), "test").with_memory(memory(host))
}

fn guard(host: &Host) {
    host.chain().guard_against_reboot(&memory(host)).unwrap();
}

/// As the daemon does it.
fn round(host: &Host) -> std::io::Result<()> {
    let chain = host.chain();
    let open = chain.open(host.now.get());
    let chained = open?.collect_with_memory(&host.path("spool"), &memory(host), |_| {});
    guard(host);
    chained
}

fn reboot(host: &Host) {
    fs::remove_dir_all(host.path("memory")).unwrap();
    (0..2).for_each(|_| round(host).unwrap());
}

fn lose(host: &Host, count: usize) {
    File::create(host.path("memory/test.jsonl")).unwrap().set_len(32 << 20).unwrap();
    for _ in 0..count {
        let error = failing(host).append(&host.record("gone")).unwrap_err().to_string();
        assert!(error.ends_with("memory is full; the record is lost"), "{error}");
    }
    fs::remove_file(host.path("memory/test.jsonl")).unwrap();
}

#[test]
fn a_record_waits_in_memory_unless_its_writer_needs_the_disk() {
    let host = Host::with_records(1);
    let spool = failing(&host);
    spool.append(&host.record("a")).unwrap();
    spool.append_and_sync(&host.record("b")).unwrap();
    spool.append_to_disk(&host.record("refused")).unwrap_err();
    spool.append_durably(&host.record("receipt")).unwrap_err();
    guard(&host);
    round(&host).unwrap();
    reboot(&host);
    assert_eq!((host.faults(), host.messages()), (vec![], vec!["a".into(), "b".into()]));
}

#[test]
fn all_losses_of_a_host_are_one_finding_with_their_count() {
    let host = Host::with_records(1);
    guard(&host);
    for count in [3, 0, 4] {
        lose(&host, count);
        round(&host).unwrap();
    }
    assert_eq!(memory(&host).lost().unwrap(), 7);
    reboot(&host);
    assert_eq!(host.edit(|lines| lines.extend(lines.clone())), [(2, Fault::Lost { count: 7 })]);
}

#[test]
fn what_a_reboot_takes_from_memory_is_counted_once() {
    let host = Host::with_records(1);
    guard(&host);
    lose(&host, 2);
    (0..3).for_each(|_| failing(&host).append(&host.record("waits")).unwrap());
    guard(&host);
    // The disk is still full after the first reboot.
    fs::remove_dir_all(host.path("memory")).unwrap();
    guard(&host);
    (0..2).for_each(|_| reboot(&host));
    assert_eq!(host.faults(), [(2, Fault::Lost { count: 5 })]);
}

#[test]
fn a_batch_from_memory_that_is_half_chained_is_finished_before_any_other() {
    let host = Host::with_records(1);
    ["a", "b"].iter().for_each(|text| failing(&host).append(&host.record(text)).unwrap());
    let batch = fs::read(host.path("memory/test.jsonl")).unwrap();
    round(&host).unwrap();
    host.edit(|lines| lines.truncate(2));
    fs::write(host.path("memory/taken"), batch).unwrap();
    host.write("c");
    round(&host).unwrap();
    assert_eq!((host.faults(), host.messages().concat()), (vec![], "abc".into()));
}

#[test]
fn a_batch_that_cannot_be_deleted_holds_up_no_record_and_is_chained_once() {
    let host = Host::with_records(1);
    host.write("a");
    failing(&host).append(&host.record("b")).unwrap();
    // Root can delete any file, so a directory takes the batch's name while it is being chained.
    let (taken, aside, chain) = (host.path("spool/taken"), host.path("aside"), host.chain());
    let block_deletion = |record: &Record| {
        if record.message == "a" {
            fs::rename(&taken, &aside).and_then(|()| fs::create_dir(&taken)).unwrap();
        }
    };
    let mut open = chain.open(host.now.get()).unwrap();
    open.collect_with_memory(&host.path("spool"), &memory(&host), block_deletion).unwrap_err();
    drop(open);
    assert_eq!(host.messages().concat(), "ab");

    fs::remove_dir(&taken).and_then(|()| fs::rename(&aside, &taken)).unwrap();
    host.write("c");
    reboot(&host);
    assert_eq!((host.faults(), host.messages().concat()), (vec![], "abc".into()));
    assert!(!host.path("log.chained").exists());
}

#[test]
fn a_loss_is_a_finding_and_no_sign_of_tampering() {
    let host = Host::with_records(3);
    guard(&host);
    lose(&host, 1);
    round(&host).unwrap();
    fs::write(host.path("keys"), host.key_lines()).unwrap();
    let verdict = || {
        let log = Log::open(&host.path("log"), Some(&host.path("keys")), &[], DAY).unwrap();
        let verified = log.read(|_, _| {}).unwrap();
        (verified.is_intact, verified.is_whole)
    };
    assert_eq!(verdict(), (false, true));
    host.edit(|lines| drop(lines.remove(1)));
    assert_eq!(verdict(), (false, false));
}
