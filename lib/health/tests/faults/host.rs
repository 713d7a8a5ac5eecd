use sguard_health::{HostReading, ScratchDisk};

use crate::test_node::{TestNode, assert_has};

#[test]
fn each_signal_of_the_host_drains_or_warns() {
    type Break = fn(&mut HostReading);
    let cases: [(Break, &str, bool); 6] = [
        (|it| it.uncorrectable_ecc = Some(1), "RAM ECC", true),
        (|it| it.corrected_ecc = Some(701), "RAM corrected errors", false),
        (|it| it.cpu_celsius[1].0 = 98, "CPU hot", true),
        (|it| it.infiniband[0].1 = false, "IB down", true),
        (|it| it.scratch = Some(ScratchDisk::Failing("read-only".into())), "scratch failing", true),
        (|it| it.scratch = Some(ScratchDisk::Writable { free_percent: 0 }), "scratch full", false),
    ];
    for (breakage, fault, drains) in cases {
        let mut node = TestNode::booting();
        node.host = HostReading {
            uncorrectable_ecc: Some(0),
            corrected_ecc: Some(600),
            cpu_celsius: vec![(99, 100), (60, 98)],
            // The second has no cable.
            infiniband: vec![("a/1".into(), true), ("a/2".into(), false)],
            scratch: Some(ScratchDisk::Writable { free_percent: 50 }),
        };
        assert!(node.after(600).is_empty() && node.faults().is_empty());
        breakage(&mut node.host);
        assert_eq!(node.after(65).contains(fault), drains, "{fault}");
        assert_eq!(node.faults(), [fault]);
    }
}

#[test]
fn the_policy_can_expect_a_port_that_never_came_up() {
    let mut node = TestNode::running();
    node.settings.infiniband_ports = Some(1);
    assert_eq!(node.after(60), "", "a node without the hardware is left alone");
    node.host.infiniband = vec![("a/1".into(), false)];
    assert_has(node.after(10), &["IB down: 0 of 1"]);
}
