use crate::rig::{Rig, assert_has, state};

#[test]
fn a_fatal_xid_holds_the_node_for_days_and_across_a_restart() {
    let mut rig = Rig::running();
    rig.xid(48);
    assert_has(rig.after(5), &["Xid 48", "reset the GPU"]);
    rig.reload();
    assert_has(rig.after(3 * 86_400), &["Xid 48"]);
    assert_eq!(rig.news.len(), 1);
}

#[test]
fn a_flood_is_one_drain_and_takes_no_room() {
    let mut rig = Rig::running();
    let acted_on = (0..800_000).filter(|_| rig.xid(95)).count();
    assert_has(rig.after(5), &["Xid 95"]);
    assert_eq!((acted_on, rig.news.len(), rig.faults().len()), (2, 1, 1));
    for bus in 0..5000 {
        rig.log(&format!("NVRM: Xid (PCI:{bus:04x}:01:00): 63, text"));
    }
    assert_eq!(rig.faults().len(), 200);
}

#[test]
fn a_jobs_own_faults_never_add_up_to_anything() {
    let mut rig = Rig::running();
    assert!(![13, 31, 43, 45].repeat(2000).into_iter().any(|code| rig.xid(code)));
    assert!(rig.after(60).is_empty() && rig.faults().is_empty());
}

#[test]
fn a_link_error_that_is_not_fatal_warns_once_and_hides_no_fatal_one() {
    let line = |severity| {
        format!("NVRM: Xid (PCI:0000:3b:00): 145, RLW_RXPIPE {severity} XC0 i0 Link 02 (0x1)")
    };
    let mut rig = Rig::running();
    assert!(rig.log(&line("Nonfatal")) && !rig.log(&line("Nonfatal")));
    assert_eq!(rig.after(60), "");
    assert_eq!([(); 2].map(|()| rig.ledger.take_unannounced(&rig.settings).len()), [1, 0]);
    rig.log(&line("Fatal"));
    assert_has(rig.after(5), &["Xid 145"]);
}

#[test]
fn off_the_bus_is_one_fault_with_or_without_its_xid() {
    for has_xid in [false, true] {
        let mut rig = Rig::running();
        rig.log("NVRM: GPU 0000:3b:00.0: GPU has fallen off the bus.");
        assert_eq!(has_xid && rig.xid(79), has_xid);
        assert_has(rig.after(5), &["Xid 79", "reboot the node"]);
        assert_eq!((rig.faults().len(), rig.news.len()), (1, 1));
    }
}

#[test]
fn a_resume_drops_old_events_and_a_new_or_live_fault_drains_again() {
    let mut rig = Rig::running();
    rig.xid(62);
    rig.after(5);
    rig.resume();
    assert!(rig.after(600).is_empty() && rig.faults().is_empty());

    rig.xid(62);
    rig.gpu(0).uncorrectable_ecc = Some(1);
    assert_has(rig.after(5), &["Xid 62", "GPU0 ECC"]);
    rig.resume();
    let reason = rig.after(5);
    assert!(reason.contains("GPU0 ECC") && !reason.contains("Xid"), "{reason}");
}

#[test]
fn an_event_that_an_admins_drain_has_hidden_outlasts_their_resume() {
    let mut rig = Rig::running();
    rig.state = state("idle+drain", "new fans");
    rig.xid(79);
    assert_eq!(rig.after(600), "new fans");
    rig.resume();
    assert_has(rig.after(5), &["Xid 79"]);
}

#[test]
fn the_same_fault_right_after_a_resume_is_followed_up_again() {
    let mut rig = Rig::running();
    for _ in 0..2 {
        let struck = rig.now.uptime;
        rig.xid(119);
        rig.after(5);
        let due = Vec::from_iter(rig.ledger.to_follow_up().map(|it| it.earliest(&rig.settings)));
        assert_eq!(due, [struck]);
        rig.ledger.followed_up("Xid 119 at 0000:3b:00");
        rig.xid(119);
        rig.after(5);
        assert_eq!(rig.ledger.to_follow_up().count(), 0);
        rig.resume();
    }
}

#[test]
fn a_fatal_event_outlasts_the_breakers_return_of_a_node_that_it_saw_only_hot() {
    let mut rig = Rig::running();
    rig.gpu(0).celsius = Some(97);
    rig.after(10);
    rig.xid(79);
    rig.after(5);
    rig.has_room = false;
    rig.resume();
    assert_has(rig.after(5), &["Xid 79"]);
}
