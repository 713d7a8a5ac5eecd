use std::fs;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::os::unix::net::UnixDatagram;
use std::path::Path;
use std::thread;
use std::time::SystemTime;

use sguard_audit_chain::{Outbox, Rotate};

use crate::host::{DAY, Host};

fn listen(host: &Host) -> UnixDatagram {
    let _ = fs::remove_file(host.path("socket"));
    UnixDatagram::bind(host.path("socket")).unwrap()
}

/// The numbers of the records that arrive.
fn forward(host: &Host, socket: &UnixDatagram) -> Vec<u64> {
    let (chain, queue) = (host.chain(), host.path(""));
    arrivals(host, socket, |path| chain.forward(path, &[&queue]).unwrap_or(false))
}

fn arrivals(host: &Host, socket: &UnixDatagram, send: impl Fn(&Path) -> bool + Sync) -> Vec<u64> {
    let (path, mut message) = (host.path("socket"), vec![0; 64 << 10]);
    thread::scope(|scope| {
        scope.spawn(|| {
            while !send(&path) {}
            UnixDatagram::unbound().unwrap().send_to(b"", &path).unwrap();
        });
        let numbers = std::iter::from_fn(|| {
            let length = socket.recv(&mut message).unwrap();
            let start = message[..length].iter().position(|&byte| byte == b'{')?;
            serde_json::from_slice::<serde_json::Value>(&message[start..length]).unwrap()["event.sequence"].as_u64()
        });
        numbers.collect()
    })
}

#[test]
fn each_line_is_sent_once_and_the_last_ones_again_after_a_restart_of_rsyslog() {
    let host = Host::with_records(2000);
    assert!(host.chain().forward(&host.path("socket"), &[]).is_err());
    let socket = listen(&host);
    assert_eq!(forward(&host, &socket), Vec::from_iter(1..=2000));
    host.after(DAY, Rotate::File);
    host.add(2002..=2003);
    assert_eq!(forward(&host, &socket), [2001, 2002, 2003]);
    assert_eq!(forward(&host, &socket), [0; 0]);

    let again = forward(&host, &listen(&host));
    assert!((2..1000).contains(&again[0]), "{}", again[0]);
    assert_eq!(again, Vec::from_iter(again[0]..=2003));

    // While its queue is long, what rsyslog holds in memory can be as old as the queue.
    fs::write(host.path("sguard-audit.00000001"), vec![0; 1 << 20]).unwrap();
    host.add(2004..=4000);
    assert_eq!(forward(&host, &listen(&host)), Vec::from_iter(again[0]..=4000));
    assert_eq!(forward(&host, &listen(&host)), Vec::from_iter(again[0]..=4000));
}

#[test]
fn a_host_deletes_its_old_files_once_they_are_sent() {
    let host = Host::with_records(2);
    host.retention_days.set(Some(30));
    host.after(DAY * 40, Rotate::IfDue);
    forward(&host, &listen(&host));
    host.after(DAY * 40, Rotate::IfDue);
    assert_eq!((host.files().len(), host.faults(), host.messages()), (2, vec![], vec![]));
}

#[test]
fn the_central_copy_gets_the_same_files() {
    let host = Host::with_records(2);
    host.after(DAY, Rotate::File);
    let text: String = host.files().iter().map(|file| fs::read_to_string(file).unwrap()).collect();
    for line in text.lines() {
        sguard_audit_chain::gather(&host.path("central"), line.as_bytes()).unwrap();
    }
    for file in host.files() {
        assert_eq!(
            fs::read(host.path("central/n1").join(file.file_name().unwrap())).unwrap(),
            fs::read(file).unwrap()
        );
    }
}

#[test]
fn no_line_leads_out_of_the_central_copy() {
    let host = Host::with_records(1);
    for line in
        [r#"{"host.name":"n1"}"#, r#"{"host.name":"../out"}"#, r#"{"host.name":""}"#, "text"]
    {
        sguard_audit_chain::gather(&host.path("central"), line.as_bytes()).unwrap();
    }
    assert_eq!(fs::read_dir(host.path("central")).unwrap().count(), 1);
    assert!(!host.path("out").exists());
}

#[test]
fn all_is_sent_again_that_came_after_any_queue_stopped_taking_lines() {
    for (working, is_all_sent_again) in [(&["", "-2"][..], false), (&[""], true)] {
        let host = Host::with_records(10);
        let socket = listen(&host);
        let take_lines = |queues: &[&str]| {
            for queue in queues {
                let file = fs::File::create(host.path(&format!("sguard-audit{queue}.00000001")));
                file.unwrap().set_modified(SystemTime::now()).unwrap();
            }
        };
        take_lines(&["", "-2"]);
        forward(&host, &socket);
        for records in [11..=2000, 2001..=2001] {
            host.add(records);
            take_lines(working);
            forward(&host, &socket);
        }
        assert_eq!(forward(&host, &listen(&host))[0] == 1, is_all_sent_again);
    }
}

#[test]
fn the_outbox_keeps_what_may_have_to_be_sent_again_and_no_more() {
    let host = Host::with_records(1);
    let dir = host.path("siem");
    let add = |number: u64| {
        let line = format!(r#"{{"event.sequence":{number},"message":"{}"}}"#, "x".repeat(30_000));
        Outbox(&dir).add(line.as_bytes()).unwrap();
    };
    let send = |socket| arrivals(&host, socket, |path| Outbox(&dir).forward(path, &[]).unwrap());
    (1..=300).for_each(add);
    let socket = listen(&host);
    assert_eq!((send(&socket), send(&socket)), (Vec::from_iter(1..=300), vec![]));
    assert!(sguard_audit_chain::bytes(&dir).unwrap() < 4 << 20);
    let restarted = listen(&host);
    assert_eq!(send(&restarted), Vec::from_iter(267..=300));
}

#[test]
fn an_outbox_takes_no_line_while_others_can_write_it() {
    let host = Host::with_records(1);
    let dir = host.path("siem");
    let add = || Outbox(&dir).add(br#"{"event.sequence":1}"#);
    add().unwrap();
    fs::set_permissions(&dir, fs::Permissions::from_mode(0o777)).unwrap();
    assert!(add().unwrap_err().to_string().contains("can be written by others"));
}

#[test]
fn a_symlink_in_an_outbox_is_not_followed() {
    let host = Host::with_records(1);
    let (dir, victim) = (host.path("siem"), host.path("victim"));
    Outbox(&dir).add(br#"{"event.sequence":1}"#).unwrap();
    fs::write(&victim, "kept").unwrap();
    symlink(&victim, dir.join("forwarded")).unwrap();
    let _socket = listen(&host);
    assert!(Outbox(&dir).forward(&host.path("socket"), &[]).is_err());
    assert_eq!(fs::read_to_string(victim).unwrap(), "kept");
}
