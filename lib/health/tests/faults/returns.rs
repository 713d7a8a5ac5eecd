use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use sguard_health::review::Urgency;
use sguard_health::{NoSample, Source};
use sguard_policy::{Response, Signal};
use sguard_types::Mode;

use crate::test_node::{TestNode, assert_has, state};

fn hot() -> TestNode {
    let mut node = TestNode::running();
    node.gpu(0).celsius = Some(97);
    assert_has(node.after(10), &["GPU0 hot"]);
    node
}

#[test]
fn a_node_returns_once_it_has_been_well_below_the_limit_for_a_while() {
    let mut node = hot();
    node.gpu(0).celsius = Some(85);
    assert_has(node.after(600), &["GPU0 hot 97C"]);
    node.gpu(0).celsius = Some(84);
    assert_has(node.after(60), &["GPU0 hot"]);
    assert_eq!(node.after(5), "");
}

#[test]
fn a_fault_that_was_seen_under_load_holds_the_idle_node() {
    let mut node = hot();
    node.now.is_busy = true;
    node.after(5);
    (node.now.is_busy, node.gpu(0).celsius) = (false, Some(30));
    assert_has(node.after(86_400), &["[held: seen under load]"]);
    node.resume();
    assert_eq!(node.after(600), "");
}

#[test]
fn a_fault_that_keeps_coming_back_holds_the_node() {
    let mut node = TestNode::running();
    let reasons = [(); 3].map(|()| {
        node.gpu(0).celsius = Some(97);
        assert_has(node.after(10), &["GPU0 hot"]);
        node.gpu(0).celsius = Some(40);
        node.after(600).to_owned()
    });
    assert_eq!(reasons[..2], ["", ""]);
    assert_has(&reasons[2], &["[held: keeps coming back]"]);
}

#[test]
fn two_faults_hold_the_node_until_both_have_cleared() {
    let mut node = hot();
    node.gpu(1).active_nvlinks = Some(2);
    assert_has(node.after(10), &["GPU0 hot", "GPU1 NVLink"]);
    node.gpu(0).celsius = Some(40);
    assert!(node.after(600).starts_with("sguard: GPU1 NVLink"));
    node.gpu(1).active_nvlinks = Some(12);
    assert_eq!(node.after(600), "");
}

#[test]
fn nothing_returns_that_needs_service_is_dirty_or_cannot_be_seen() {
    let mut node = TestNode::running();
    node.gpu(0).uncorrectable_ecc = Some(1);
    node.after(5);
    node.gpu(0).uncorrectable_ecc = Some(0);
    assert_has(node.after(600), &["GPU0 ECC"]);

    let mut node = hot();
    node.state.reason += "; wipe failed for job 7: why";
    node.gpu(0).celsius = Some(40);
    assert_eq!(node.after(600), "sguard: wipe failed for job 7: why");

    for silence in [NoSample::Released, NoSample::Hang] {
        let mut node = hot();
        node.sample = Err(silence);
        assert_has(node.after(600), &["GPU0 hot"]);
    }
}

#[test]
fn after_a_reboot_a_passing_fault_is_taken_out_of_the_reason_and_a_held_one_is_not() {
    for (tag, stays) in [("[may pass]", false), ("[held: seen under load]", true)] {
        let mut node = TestNode::booting();
        node.state = state("idle+drain", &format!("sguard: GPU0 hot 97C {tag}"));
        assert_ne!(node.after(55), "");
        assert_eq!(node.after(10).contains("GPU0 hot"), stays);
    }
}

#[test]
fn after_a_reboot_a_link_is_not_taken_for_mended() {
    let mut node = TestNode::booting();
    node.state = state("idle+drain", "sguard: IB down: 1 of 2 [may pass]");
    assert_eq!(node.after(600), "sguard: IB down: 1 of 2 [held: check it after the reboot]");
}

#[test]
fn after_a_reboot_a_check_is_waited_for() {
    let mut node = TestNode::booting();
    node.state = state("idle+drain", "sguard: check nhc: failed [may pass]");
    node.health.keep_checks(&["nhc".into()], node.now);
    assert_has(node.after(600), &["check nhc"]);
    node.health.observe(Source::Check("nhc".into()), Vec::new(), node.now, &node.settings);
    assert_eq!(node.after(5), "");
}

#[test]
fn observe_mode_resumes_no_node() {
    let mut node = hot();
    node.settings.mode = Mode::Observe;
    assert_has(node.after(600), &["GPU0 hot"]);
}

#[test]
fn a_signal_that_is_made_a_warning_resumes_the_node_soon() {
    let mut node = hot();
    node.settings.signals.insert(Signal::GpuHot, Response::Warn);
    node.health.observe_gpus(Ok(node.sample.as_ref().unwrap()), None, node.now, &node.settings);
    assert_eq!(node.health.urgency(&node.settings), Urgency::Recheck);
    assert_eq!(node.after(5), "");
}

#[test]
fn a_passing_fault_leaves_a_node_that_is_down_alone() {
    let mut node = TestNode::running();
    node.state = state("down+not_responding", "Not responding");
    node.gpu(0).celsius = Some(97);
    assert_eq!(node.after(600), "Not responding");
}

#[test]
fn a_passing_fault_drains_a_node_that_only_saves_power() {
    let mut node = TestNode::running();
    node.gpu(0).celsius = Some(97);
    node.state = state("idle+powering_down", "");
    assert_has(node.after(10), &["GPU0 hot"]);
}

#[test]
fn an_open_breaker_stops_only_passing_faults() {
    let mut node = TestNode::running();
    (node.has_room, node.gpu(0).celsius) = (false, Some(97));
    assert_eq!(node.after(600), "");
    assert_eq!(node.updates.len(), 1);
    node.gpu(1).uncorrectable_ecc = Some(1);
    assert_has(node.after(5), &["GPU0 hot", "GPU1 ECC"]);
}

#[test]
fn observe_mode_stops_every_drain() {
    let mut node = TestNode::running();
    node.settings.mode = Mode::Observe;
    (node.gpu(0).celsius, node.gpu(1).uncorrectable_ecc) = (Some(97), Some(1));
    assert_eq!(node.after(600), "");
    assert_eq!(node.health.take_unannounced(&node.settings).len(), 2);
    node.settings.mode = Mode::Enforce;
    assert_has(node.after(5), &["GPU0 hot", "GPU1 ECC"]);
}

#[test]
fn a_busy_controller_puts_a_passing_fault_off_once() {
    let mut node = TestNode::running();
    (node.slurm_takes, node.gpu(0).celsius) = (std::time::Duration::from_secs(1), Some(97));
    assert_eq!(node.after(10), "");
    assert_has(node.after(5), &["GPU0 hot"]);
}

#[test]
fn a_busy_controller_never_puts_a_fatal_fault_off() {
    let mut node = TestNode::running();
    node.slurm_takes = std::time::Duration::from_secs(1);
    node.gpu(0).uncorrectable_ecc = Some(1);
    assert_has(node.after(5), &["GPU0 ECC"]);
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(6), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn whatever_happens_an_admins_drain_stays_and_a_live_fatal_fault_is_out_of_service(
        steps in prop::collection::vec((0..9_u8, 1..30_u64), 1..40),
    ) {
        let (mut node, mut is_admins) = (TestNode::running(), false);
        for (step, polls) in steps {
            match step {
                0 | 1 => node.gpu(0).celsius = Some(40 + 57 * u32::from(step)),
                2 | 3 => node.gpu(1).uncorrectable_ecc = Some((step - 2).into()),
                4 => _ = node.xid(79),
                5 => (node.state, is_admins) = (state("idle+drain", "new fans"), true),
                6 => (node.state, is_admins) = (state("idle", ""), false),
                7 => node.has_room ^= true,
                _ => node.reload(),
            }
            prop_assert_eq!(node.after(5 * polls) == "new fans", is_admins);
            let is_broken = step == 4 || node.gpu(1).uncorrectable_ecc == Some(1);
            prop_assert!(node.state.is_out() || !is_broken);
        }
    }
}
