use crate::test_node::{TestNode, assert_has, state};

#[test]
fn a_fatal_xid_holds_the_node_for_days_and_across_a_restart() {
    let mut node = TestNode::running();
    node.xid(48);
    assert_has(node.after(5), &["Xid 48", "reset the GPU"]);
    node.reload();
    assert_has(node.after(3 * 86_400), &["Xid 48"]);
    assert_eq!(node.updates.len(), 1);
}

#[test]
fn a_flood_of_one_xid_is_one_drain() {
    let mut node = TestNode::running();
    let acted_on = (0..800_000).filter(|_| node.xid(95)).count();
    assert_has(node.after(5), &["Xid 95"]);
    assert_eq!((acted_on, node.updates.len(), node.faults().len()), (2, 1, 1));
}

#[test]
fn a_flood_of_warnings_keeps_at_most_200_faults() {
    let mut node = TestNode::running();
    for bus in 0..5000 {
        node.log(&format!("NVRM: Xid (PCI:{bus:04x}:01:00): 63, text"));
    }
    assert_eq!(node.faults().len(), 200);
}

#[test]
fn a_jobs_own_faults_never_add_up_to_anything() {
    let mut node = TestNode::running();
    assert!(![13, 31, 43, 45].repeat(2000).into_iter().any(|code| node.xid(code)));
    assert!(node.after(60).is_empty() && node.faults().is_empty());
}

#[test]
fn a_link_error_that_is_not_fatal_warns_once_and_hides_no_fatal_one() {
    let line = |severity| {
        format!("NVRM: Xid (PCI:0000:3b:00): 145, RLW_RXPIPE {severity} XC0 i0 Link 02 (0x1)")
    };
    let mut node = TestNode::running();
    assert!(node.log(&line("Nonfatal")) && !node.log(&line("Nonfatal")));
    assert_eq!(node.after(60), "");
    assert_eq!([(); 2].map(|()| node.health.take_unannounced(&node.settings).len()), [1, 0]);
    node.log(&line("Fatal"));
    assert_has(node.after(5), &["Xid 145"]);
}

#[test]
fn off_the_bus_is_one_fault_with_or_without_its_xid() {
    for has_xid in [false, true] {
        let mut node = TestNode::running();
        node.log("NVRM: GPU 0000:3b:00.0: GPU has fallen off the bus.");
        assert_eq!(has_xid && node.xid(79), has_xid);
        assert_has(node.after(5), &["Xid 79", "reboot the node"]);
        assert_eq!((node.faults().len(), node.updates.len()), (1, 1));
    }
}

#[test]
fn a_resume_drops_old_events() {
    let mut node = TestNode::running();
    node.xid(62);
    node.after(5);
    node.resume();
    assert!(node.after(600).is_empty() && node.faults().is_empty());
}

#[test]
fn a_live_fault_drains_again_after_a_resume() {
    let mut node = TestNode::running();
    node.xid(62);
    node.gpu(0).uncorrectable_ecc = Some(1);
    assert_has(node.after(5), &["Xid 62", "GPU0 ECC"]);
    node.resume();
    let reason = node.after(5);
    assert!(reason.contains("GPU0 ECC") && !reason.contains("Xid"), "{reason}");
}

#[test]
fn an_event_that_an_admins_drain_has_hidden_outlasts_their_resume() {
    let mut node = TestNode::running();
    node.state = state("idle+drain", "new fans");
    node.xid(79);
    assert_eq!(node.after(600), "new fans");
    node.resume();
    assert_has(node.after(5), &["Xid 79"]);
}

#[test]
fn the_same_fault_right_after_a_resume_is_followed_up_again() {
    let mut node = TestNode::running();
    for _ in 0..2 {
        let struck = node.now.uptime;
        node.xid(119);
        node.after(5);
        let due = Vec::from_iter(node.health.to_follow_up().map(|it| it.earliest(&node.settings)));
        assert_eq!(due, [struck]);
        node.health.followed_up("Xid 119 at 0000:3b:00");
        node.xid(119);
        node.after(5);
        assert_eq!(node.health.to_follow_up().count(), 0);
        node.resume();
    }
}

#[test]
fn a_fatal_event_outlasts_the_breakers_return_of_a_node_that_it_saw_only_hot() {
    let mut node = TestNode::running();
    node.gpu(0).celsius = Some(97);
    node.after(10);
    node.xid(79);
    node.after(5);
    node.has_room = false;
    node.resume();
    assert_has(node.after(5), &["Xid 79"]);
}
