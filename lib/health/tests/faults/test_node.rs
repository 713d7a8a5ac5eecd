//! A node's health, with a clock and readings that a test sets.

use std::convert::Infallible;
use std::time::Duration;

use sguard_health::review::Update;
use sguard_health::{HostReading, NoSample, NodeHealth, Now, Reading, Sample, Scanner};
use sguard_policy::HealthSettings;
use sguard_types::drain::{Change, NodeState};

pub struct TestNode {
    pub health: NodeHealth,
    pub now: Now,
    pub settings: HealthSettings,
    pub sample: Result<Sample, NoSample>,
    pub expected: Option<u64>,
    pub host: HostReading,
    pub state: NodeState,
    pub has_room: bool,
    pub slurm_takes: Duration,
    pub updates: Vec<Update>,
}

pub fn healthy(number: u32) -> Reading {
    Reading {
        uuid: format!("GPU-{number}"),
        model: "NVIDIA A100-SXM4-80GB".into(),
        pci: Some(format!("0000:{:x}:00", 0x3b + number)),
        minor: Some(number),
        celsius: Some(40),
        slowdown_celsius: Some(89),
        uncorrectable_ecc: Some(0),
        corrected_ecc: Some(9000),
        lifetime_uncorrectable: Some(3),
        is_remap_pending: Some(false),
        active_nvlinks: Some(12),
        ..Reading::default()
    }
}

pub fn state(flags: &str, reason: &str) -> NodeState {
    NodeState { flags: flags.into(), reason: reason.into(), ..Default::default() }
}

impl TestNode {
    pub fn booting() -> Self {
        Self {
            health: NodeHealth::new(Now::default()),
            now: Now::default(),
            settings: HealthSettings::default(),
            sample: Ok(Ok(vec![Ok(healthy(0)), Ok(healthy(1))])),
            expected: Some(2),
            host: HostReading::default(),
            state: state("idle", ""),
            has_room: true,
            slurm_takes: Duration::ZERO,
            updates: Vec::new(),
        }
    }

    /// Healthy, and past its grace.
    pub fn running() -> Self {
        let mut node = Self::booting();
        assert_eq!(node.after(600), "");
        node
    }

    pub fn gpu(&mut self, index: usize) -> &mut Reading {
        self.sample.as_mut().unwrap().as_mut().unwrap()[index].as_mut().unwrap()
    }

    /// The node's reason after a poll and a review every five seconds.
    pub fn after(&mut self, seconds: u64) -> &str {
        for _ in 0..seconds / 5 {
            self.now.uptime += 5000;
            let sample = self.sample.as_ref().map_err(|&silence| silence);
            self.health.observe_gpus(sample, self.expected, self.now, &self.settings);
            self.health.observe_host(&self.host, self.now, &self.settings);
            self.review();
        }
        &self.state.reason
    }

    fn review(&mut self) {
        let review = self.health.begin_review(self.now, &self.settings);
        let Ok((change, verdict)) =
            review.decide(&self.state, self.slurm_takes, || Ok::<_, Infallible>(self.has_room));
        match change {
            Change::None => {}
            Change::Undrain => self.resume(),
            Change::Drain(reason) => self.state = state("idle+drain", &reason.to_string()),
        }
        self.updates.extend(self.health.end_review(review, Some(verdict)));
    }

    pub fn resume(&mut self) {
        self.state = state("idle", "");
    }

    /// Whether the daemon has to act on the line.
    pub fn log(&mut self, message: &str) -> bool {
        let event = Scanner::default().scan(1, message).unwrap();
        self.health.observe_event(&event, self.now, &self.settings)
    }

    pub fn xid(&mut self, code: u16) -> bool {
        self.log(&format!("NVRM: Xid (PCI:0000:3b:00): {code}, pid=7, name=a, text"))
    }

    pub fn faults(&self) -> Vec<&str> {
        self.health.faults().map(|fault| fault.finding.name.as_str()).collect()
    }

    /// As a restart of the daemon does.
    pub fn reload(&mut self) {
        self.health = serde_json::from_str(&serde_json::to_string(&self.health).unwrap()).unwrap();
    }
}

#[track_caller]
pub fn assert_has(text: &str, parts: &[&str]) {
    assert!(parts.iter().all(|part| text.contains(part)), "expected {parts:?} in {text:?}");
}
