use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use sguard_health::review::Urgency;
use sguard_health::{NoSample, Source};
use sguard_policy::{Response, Signal};
use sguard_types::Mode;

use crate::rig::{Rig, assert_has, state};

fn hot() -> Rig {
    let mut rig = Rig::running();
    rig.gpu(0).celsius = Some(97);
    assert_has(rig.after(10), &["GPU0 hot"]);
    rig
}

#[test]
fn a_node_returns_once_it_has_been_well_below_the_limit_for_a_while() {
    let mut rig = hot();
    rig.gpu(0).celsius = Some(85);
    assert_has(rig.after(600), &["GPU0 hot 97C"]);
    rig.gpu(0).celsius = Some(84);
    assert_has(rig.after(60), &["GPU0 hot"]);
    assert_eq!(rig.after(5), "");
}

#[test]
fn a_fault_that_was_seen_under_load_holds_the_idle_node() {
    let mut rig = hot();
    rig.now.is_busy = true;
    rig.after(5);
    (rig.now.is_busy, rig.gpu(0).celsius) = (false, Some(30));
    assert_has(rig.after(86_400), &["[held: seen under load]"]);
    rig.resume();
    assert_eq!(rig.after(600), "");
}

#[test]
fn a_fault_that_keeps_coming_back_holds_the_node() {
    let mut rig = Rig::running();
    let reasons = [(); 3].map(|()| {
        rig.gpu(0).celsius = Some(97);
        assert_has(rig.after(10), &["GPU0 hot"]);
        rig.gpu(0).celsius = Some(40);
        rig.after(600).to_owned()
    });
    assert_eq!(reasons[..2], ["", ""]);
    assert_has(&reasons[2], &["[held: keeps coming back]"]);
}

#[test]
fn two_faults_hold_the_node_until_both_have_cleared() {
    let mut rig = hot();
    rig.gpu(1).active_nvlinks = Some(2);
    assert_has(rig.after(10), &["GPU0 hot", "GPU1 NVLink"]);
    rig.gpu(0).celsius = Some(40);
    assert!(rig.after(600).starts_with("sguard: GPU1 NVLink"));
    rig.gpu(1).active_nvlinks = Some(12);
    assert_eq!(rig.after(600), "");
}

#[test]
fn nothing_returns_that_needs_service_is_dirty_or_cannot_be_seen() {
    let mut rig = Rig::running();
    rig.gpu(0).uncorrectable_ecc = Some(1);
    rig.after(5);
    rig.gpu(0).uncorrectable_ecc = Some(0);
    assert_has(rig.after(600), &["GPU0 ECC"]);

    let mut rig = hot();
    rig.state.reason += "; wipe failed for job 7: why";
    rig.gpu(0).celsius = Some(40);
    assert_eq!(rig.after(600), "sguard: wipe failed for job 7: why");

    for silence in [NoSample::Released, NoSample::Hang] {
        let mut rig = hot();
        rig.sample = Err(silence);
        assert_has(rig.after(600), &["GPU0 hot"]);
    }
}

#[test]
fn after_a_reboot_a_passing_fault_is_taken_out_of_the_reason_and_a_held_one_is_not() {
    for (tag, stays) in [("[may pass]", false), ("[held: seen under load]", true)] {
        let mut rig = Rig::booting();
        rig.state = state("idle+drain", &format!("sguard: GPU0 hot 97C {tag}"));
        assert_ne!(rig.after(55), "");
        assert_eq!(rig.after(10).contains("GPU0 hot"), stays);
    }
}

#[test]
fn after_a_reboot_a_link_is_not_taken_for_mended_and_a_check_is_waited_for() {
    let mut rig = Rig::booting();
    rig.state =
        state("idle+drain", "sguard: IB down: 1 of 2 [may pass]; check nhc: failed [may pass]");
    rig.ledger.keep_checks(&["nhc".into()], rig.now);
    assert_has(rig.after(600), &["check nhc"]);
    rig.ledger.observe(Source::Check("nhc".into()), Vec::new(), rig.now, &rig.settings);
    assert_eq!(rig.after(5), "sguard: IB down: 1 of 2 [held: check it after the reboot]");
}

#[test]
fn observe_mode_returns_no_node_and_a_signal_that_is_made_a_warning_does_so_soon() {
    let mut rig = hot();
    rig.settings.mode = Mode::Observe;
    assert_has(rig.after(600), &["GPU0 hot"]);

    let mut rig = hot();
    rig.settings.signals.insert(Signal::GpuHot, Response::Warn);
    rig.ledger.observe_gpus(Ok(rig.sample.as_ref().unwrap()), None, rig.now, &rig.settings);
    assert_eq!(rig.ledger.urgency(&rig.settings), Urgency::Recheck);
    assert_eq!(rig.after(5), "");
}

#[test]
fn a_passing_fault_leaves_a_node_that_is_down_alone_and_drains_one_that_only_saves_power() {
    let mut rig = Rig::running();
    rig.state = state("down+not_responding", "Not responding");
    rig.gpu(0).celsius = Some(97);
    assert_eq!(rig.after(600), "Not responding");
    rig.state = state("idle+powering_down", "");
    assert_has(rig.after(5), &["GPU0 hot"]);
}

#[test]
fn an_open_breaker_stops_only_passing_faults_and_observe_mode_stops_all() {
    let mut rig = Rig::running();
    (rig.has_room, rig.gpu(0).celsius) = (false, Some(97));
    assert_eq!(rig.after(600), "");
    assert_eq!(rig.news.len(), 1);
    (rig.settings.mode, rig.gpu(1).uncorrectable_ecc) = (Mode::Observe, Some(1));
    assert_eq!(rig.after(600), "");
    assert_eq!(rig.ledger.take_unannounced(&rig.settings).len(), 2);
    rig.settings.mode = Mode::Enforce;
    assert_has(rig.after(5), &["GPU0 hot", "GPU1 ECC"]);
}

#[test]
fn a_busy_controller_puts_a_passing_fault_off_once_and_a_fatal_one_never() {
    let [mut passing, mut fatal] = [Rig::running(), Rig::running()];
    [passing.slurm_takes, fatal.slurm_takes] = [std::time::Duration::from_secs(1); 2];
    (passing.gpu(0).celsius, fatal.gpu(0).uncorrectable_ecc) = (Some(97), Some(1));
    assert_eq!(passing.after(10), "");
    assert_has(passing.after(5), &["GPU0 hot"]);
    assert_has(fatal.after(5), &["GPU0 ECC"]);
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(6), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn whatever_happens_an_admins_drain_stays_and_a_live_fatal_fault_is_out_of_service(
        steps in prop::collection::vec((0..9_u8, 1..30_u64), 1..40),
    ) {
        let (mut rig, mut is_admins) = (Rig::running(), false);
        for (step, polls) in steps {
            match step {
                0 | 1 => rig.gpu(0).celsius = Some(40 + 57 * u32::from(step)),
                2 | 3 => rig.gpu(1).uncorrectable_ecc = Some((step - 2).into()),
                4 => _ = rig.xid(79),
                5 => (rig.state, is_admins) = (state("idle+drain", "new fans"), true),
                6 => (rig.state, is_admins) = (state("idle", ""), false),
                7 => rig.has_room ^= true,
                _ => rig.reload(),
            }
            prop_assert_eq!(rig.after(5 * polls) == "new fans", is_admins);
            let is_broken = step == 4 || rig.gpu(1).uncorrectable_ecc == Some(1);
            prop_assert!(rig.state.is_out() || !is_broken);
        }
    }
}
