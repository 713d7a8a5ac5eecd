use sguard_health::{Fabric, Failure, NoSample, Reading};
use sguard_policy::{Response, Signal};

use crate::test_node::{TestNode, assert_has, healthy};

type Break = fn(&mut Reading);

#[test]
fn each_signal_drains_in_its_time_and_names_the_repair() {
    let cases: [(Break, u64, &[&str]); 14] = [
        (|it| it.celsius = Some(89), 10, &["GPU1 hot 89C", "limit is 89C", "[may pass]"]),
        (|it| (it.celsius, it.slowdown_celsius) = (Some(95), Some(0)), 10, &["limit is 95C"]),
        (|it| (it.celsius, it.headroom) = (Some(84), Some(0)), 10, &["limit is 84C"]),
        (
            |it| (it.memory_celsius, it.memory_max_celsius) = (Some(96), Some(95)),
            10,
            &["memory hot"],
        ),
        (|it| it.slowdown_reasons = Some(0x48), 65, &["slowed: its hardware"]),
        (|it| it.slowdown_reasons = Some(0x88), 65, &["power brake"]),
        (|it| it.uncorrectable_ecc = Some(1), 5, &["GPU1 ECC", "reset the GPU (GPU-1)"]),
        (|it| it.is_sram_worn_out = Some(true), 5, &["SRAM", "replace the GPU"]),
        (|it| it.has_remap_failed = Some(true), 5, &["repair failed", "replace the GPU"]),
        (|it| it.is_retirement_pending = Some(true), 5, &["repair pending", "reset the GPU"]),
        (|it| it.recovery_action = Some(2), 5, &["recovery", "reboot the node"]),
        (|it| it.active_nvlinks = Some(11), 10, &["11 active, at least 12"]),
        (|it| it.fabric = Some(Fabric::Failed), 10, &["GPU1 fabric"]),
        (|it| it.failed = Some("temperature: unknown".into()), 10, &["GPU1 unreadable"]),
    ];
    for (breakage, seconds, parts) in cases {
        let mut node = TestNode::running();
        breakage(node.gpu(1));
        assert_eq!(node.after(seconds - 5), "", "{parts:?}");
        assert_has(node.after(5), parts);
    }
}

#[test]
fn what_is_normal_or_unsupported_is_no_fault() {
    let cases: [Break; 5] = [
        |it| *it = Reading { uuid: "GPU-1".into(), ..Reading::default() },
        |it| it.celsius = Some(88),
        |it| (it.memory_celsius, it.memory_max_celsius) = (Some(95), Some(95)),
        |it| it.slowdown_reasons = Some(0x5),
        |it| (it.is_mig, it.active_nvlinks) = (true, Some(0)),
    ];
    for change in cases {
        let mut node = TestNode::running();
        change(node.gpu(1));
        assert_eq!(node.after(600), "");
        assert_eq!(node.faults(), [""; 0]);
    }
}

#[test]
fn a_warning_drains_nothing() {
    let cases: [(Break, &str); 4] = [
        (|it| it.slowdown_reasons = Some(0x20), "GPU1 throttled"),
        (|it| (it.pcie_width, it.max_pcie_width) = (Some(8), Some(16)), "GPU1 PCIe narrow"),
        (|it| it.corrected_ecc = Some(9101), "GPU1 corrected errors"),
        (|it| it.recovery_action = Some(5), "GPU1 recovery"),
    ];
    for (breakage, fault) in cases {
        let mut node = TestNode::running();
        breakage(node.gpu(1));
        assert_eq!(node.after(600), "");
        assert_eq!(node.faults(), [fault]);
    }
}

#[test]
fn a_rate_counts_the_last_hour_and_the_policy_can_make_it_drain() {
    let mut node = TestNode::running();
    node.settings.signals.insert(Signal::PcieReplays, Response::Drain);
    for replays in [5000, 5090, 5180] {
        node.gpu(0).pcie_replays = Some(replays);
        assert_eq!(node.after(3700), "");
    }
    node.gpu(0).pcie_replays = Some(5300);
    assert_has(node.after(5), &["GPU0 PCIe replays: 120 within an hour"]);
}

#[test]
fn one_slowdown_sample_does_not_drain_however_often_it_comes() {
    let mut node = TestNode::running();
    for bits in [0x8, 0].repeat(50) {
        node.gpu(0).slowdown_reasons = Some(bits);
        assert_eq!(node.after(5), "");
    }
}

#[test]
fn a_slowdown_that_is_there_most_of_the_time_drains_though_it_flickers() {
    let mut node = TestNode::running();
    for bits in [0x8, 0x8, 0x8, 0].repeat(8) {
        node.gpu(0).slowdown_reasons = Some(bits);
        node.after(5);
    }
    assert_has(&node.state.reason, &["GPU0 slowed"]);
}

#[test]
fn two_samples_far_apart_are_no_lasting_slowdown() {
    let mut node = TestNode::running();
    node.gpu(0).slowdown_reasons = Some(0x8);
    node.after(5);
    node.now.uptime += 300_000;
    assert_eq!(node.after(5), "");
}

#[test]
fn past_dram_errors_are_healthy_once_remapped() {
    let mut node = TestNode::running();
    (node.gpu(0).uncorrectable_ecc, node.gpu(0).uncorrectable_in_dram) = (Some(2), Some(2));
    assert_eq!(node.after(600), "");
}

#[test]
fn dram_errors_drain_while_their_repair_is_pending() {
    let mut node = TestNode::running();
    (node.gpu(0).uncorrectable_ecc, node.gpu(0).uncorrectable_in_dram) = (Some(2), Some(2));
    node.gpu(0).is_remap_pending = Some(true);
    assert_has(node.after(5), &["GPU0 repair pending"]);
}

#[test]
fn links_the_fabric_and_the_driver_have_a_grace_after_the_boot() {
    type BreakNode = fn(&mut TestNode);
    let cases: [(BreakNode, &str); 4] = [
        (|node| node.gpu(0).active_nvlinks = Some(3), "GPU0 NVLink down"),
        (|node| node.gpu(0).fabric = Some(Fabric::Starting), "GPU0 fabric"),
        (|node| node.sample = Ok(Err(Failure::Other("not loaded".into()))), "driver lost"),
        (|node| node.expected = Some(3), "GPU missing: 2 of 3"),
    ];
    for (breakage, fault) in cases {
        let [mut late, mut broken] = [TestNode::booting(), TestNode::booting()];
        for node in [&mut late, &mut broken] {
            breakage(node);
            assert_eq!(node.after(290), "");
        }
        assert_has(broken.after(10), &[fault]);
        (late.sample, late.expected) = (TestNode::booting().sample, Some(2));
        assert!(late.after(600).is_empty() && late.updates.is_empty());
    }
}

#[test]
fn links_that_are_all_down_are_a_fault_on_a_board_and_none_on_a_card() {
    for (model, drains) in [
        ("A100-SXM4-40GB", true),
        ("H100 80GB HBM3", true),
        ("A100 80GB PCIe", false),
        ("H200 NVL", false),
    ] {
        let mut node = TestNode::booting();
        for index in 0..2 {
            (node.gpu(index).model, node.gpu(index).active_nvlinks) = (model.into(), Some(0));
        }
        assert_eq!(node.after(600).contains("NVLink down"), drains, "{model}");
    }
}

#[test]
fn a_gpu_keeps_its_number_when_one_before_it_vanishes() {
    let mut node = TestNode::running();
    node.sample = Ok(Ok(vec![Ok(Reading { uncorrectable_ecc: Some(1), ..healthy(1) })]));
    assert_has(node.after(10), &["GPU0 missing: 1 of 2", "GPU1 ECC"]);
}

#[test]
fn a_node_without_gpus_needs_no_driver() {
    let mut node = TestNode::booting();
    (node.sample, node.expected) = (Ok(Err(Failure::Other("no library".into()))), None);
    assert_eq!(node.after(3600), "");
}

#[test]
fn a_node_with_gpus_needs_a_working_driver() {
    for (sample, fault) in
        [(Err(NoSample::Hang), "driver hangs"), (Ok(Err(Failure::Mismatch)), "driver mismatch")]
    {
        let mut node = TestNode::running();
        node.sample = sample;
        assert_has(node.after(5), &[fault]);
    }
}
