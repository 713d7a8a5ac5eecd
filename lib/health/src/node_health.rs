//! All that a node remembers of its health since its boot.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};
use sguard_policy::{HealthSettings, Response, Signal};
use sguard_types::Mode;

use crate::rates::Rates;
use crate::{DrainStatus, Event, Fault, Finding, Grade, Hold, KnownGpu, Source};

const DAY: u64 = 86_400_000;
/// For how long an event that only warns is shown, and a repeat of it is not announced.
const EVENT_SECONDS: u32 = 600;
/// Past so many faults, further warnings are only counted.
const MOST_FAULTS: usize = 200;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Now {
    /// In milliseconds. Durations use the uptime, because the wall clock can be set.
    pub uptime: u64,
    /// In seconds since 1970.
    pub unix: i64,
    pub is_busy: bool,
}

impl Now {
    pub(crate) fn is_past(self, start: u64, seconds: u32) -> bool {
        self.uptime >= start.saturating_add(1000 * u64::from(seconds))
    }
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct NodeHealth {
    /// The uptime at which watching began.
    pub(crate) began: u64,
    pub(crate) faults: BTreeMap<String, Fault>,
    #[serde(rename = "roster")]
    pub gpus: Vec<KnownGpu>,
    pub(crate) has_had_mig: bool,
    /// The InfiniBand ports that have been active.
    pub(crate) ports: BTreeSet<String>,
    /// By fault, the uptimes at which the node was resumed automatically.
    pub(crate) returns: BTreeMap<String, Vec<u64>>,
    /// The site's checks that have answered.
    checks: BTreeSet<String>,
    /// The sources that have not answered yet, and so may still have a fault from before the boot.
    #[serde(rename = "unheard")]
    pub(crate) unanswered: Vec<Source>,
    /// The last record of the kernel's log that has been processed.
    pub cursor: Option<u64>,
    /// The GPUs are released, so nothing is known of them.
    #[serde(rename = "is_blind")]
    pub are_gpus_released: bool,
    /// The node's reason may name a fault that has cleared.
    pub(crate) owes_return: bool,
    /// The last review put off checking `max_drained_percent`, so the next one has to check it.
    pub(crate) is_put_off: bool,
    #[serde(skip)]
    pub(crate) rates: Rates,
}

impl NodeHealth {
    pub fn new(now: Now) -> Self {
        let unanswered = vec![Source::Driver, Source::Host];
        Self { began: now.uptime, unanswered, ..Self::default() }
    }

    /// The faults that have lasted long enough to count.
    pub fn faults(&self) -> impl Iterator<Item = &Fault> {
        self.faults.values().filter(|fault| fault.is_raised)
    }

    /// The faults that have not lasted long enough yet.
    pub fn suspects(&self) -> impl Iterator<Item = &Fault> {
        self.faults.values().filter(|fault| !fault.is_raised)
    }

    /// Whether a quick second reading of `sources` could confirm a suspect.
    pub fn is_in_doubt(&self, sources: &[Source], now: Now, settings: &HealthSettings) -> bool {
        self.suspects().any(|fault| {
            let is_near = fault.finding.seconds_needed(settings) <= 5;
            sources.contains(&fault.source) && is_near && !self.is_in_grace(fault, now, settings)
        })
    }

    fn is_in_grace(&self, fault: &Fault, now: Now, settings: &HealthSettings) -> bool {
        // A GPU that was there a moment ago is not still starting.
        let has_vanished =
            fault.finding.signal == Signal::GpuMissing && fault.finding.gpu.is_some();
        let is_early = !now.is_past(self.began, settings.boot_grace_seconds);
        fault.finding.signal.traits().has_boot_grace && is_early && !has_vanished
    }

    /// The N of `/dev/nvidiaN` for the GPU that has the fault.
    pub fn minor_of(&self, fault: &Fault) -> Option<u32> {
        self.gpus.iter().find(|known| Some(known.number) == fault.finding.gpu)?.minor
    }

    /// Takes all findings of one reading of `source`. The source's other faults count as absent.
    pub fn observe(
        &mut self,
        source: Source,
        findings: Vec<Finding>,
        now: Now,
        settings: &HealthSettings,
    ) {
        let mut present = BTreeSet::new();
        for mut finding in findings {
            finding.response = *settings.signals.get(&finding.signal).unwrap_or(&finding.response);
            let is_raised = self.faults.get(&finding.name).is_some_and(|fault| fault.is_raised);
            if finding.response != Response::Ignore && (is_raised || !finding.lingers) {
                present.insert(finding.name.clone());
                self.update_fault(source.clone(), finding, now, settings);
            }
        }
        self.faults.retain(|name, fault| {
            if fault.source == source && !present.contains(name) {
                fault.absent_since.get_or_insert(now.uptime);
                let since = std::mem::replace(&mut fault.looked_at, now.uptime);
                fault.lasted = fault.lasted.saturating_sub(now.uptime.saturating_sub(since));
            }
            fault.is_raised || fault.is_live() || fault.lasted > 0
        });
        self.unanswered.retain(|other| *other != source);
        if let Source::Check(name) = source {
            self.checks.insert(name);
        }
        self.forget_cleared(now, settings);
    }

    /// Ends the faults of the checks that the policy no longer has.
    pub fn keep_checks(&mut self, names: &[String], now: Now) {
        let is_kept = |name: &String| names.contains(name);
        self.checks.retain(is_kept);
        self.unanswered.retain(|source| !matches!(source, Source::Check(_)));
        let new = names.iter().filter(|name| !self.checks.contains(*name));
        self.unanswered.extend(new.cloned().map(Source::Check));
        for fault in self.faults.values_mut() {
            if matches!(&fault.source, Source::Check(name) if !is_kept(name)) {
                fault.absent_since.get_or_insert(now.uptime);
            }
        }
    }

    /// Takes an Xid or SXid. False if there is nothing new to act on or to store.
    pub fn observe_event(&mut self, event: &Event, now: Now, settings: &HealthSettings) -> bool {
        let response = event.response(settings);
        if response == Response::Ignore {
            return false;
        }
        let name = format!("{} at {}", event.code, event.pci);
        if let Some(fault) = self.faults.get_mut(&name).filter(|it| it.finding.response >= response)
        {
            fault.absent_since = Some(now.uptime);
            let drains = response == Response::Drain && settings.mode == Mode::Enforce;
            let is_news = drains && !fault.is_renewed;
            if is_news {
                (fault.is_renewed, fault.renewed_at) = (true, now.uptime);
            }
            return is_news;
        }
        if response == Response::Warn && self.faults.len() >= MOST_FAULTS {
            return false;
        }
        let gpu = self.gpus.iter().find(|it| it.pci.as_ref() == Some(&event.pci));
        let gpu = gpu.map(|known| known.number);
        let finding = Finding::new(Signal::Xid, name.clone(), format!(": {}", event.meaning()));
        self.faults.remove(&name);
        self.update_fault(Source::Log, Finding { gpu, response, ..finding }, now, settings)
            .absent_since = Some(now.uptime);
        true
    }

    fn update_fault(
        &mut self,
        source: Source,
        finding: Finding,
        now: Now,
        settings: &HealthSettings,
    ) -> &mut Fault {
        let name = finding.name.clone();
        let mut fault = self.faults.remove(&name).unwrap_or_else(|| Fault {
            finding: finding.clone(),
            source,
            first_seen: now.uptime,
            since: now.unix,
            lasted: 0,
            looked_at: now.uptime,
            is_raised: false,
            absent_since: None,
            hold: None,
            drain_status: DrainStatus::NotYet,
            is_renewed: false,
            renewed_at: now.uptime,
            is_announced: false,
            is_followed_up: false,
        });
        fault.absent_since = None;
        if !finding.lingers {
            fault.finding = finding;
            if now.is_busy && fault.finding.signal.traits().depends_on_load {
                fault.hold.get_or_insert(Hold::UnderLoad);
            }
        }
        let needed = 1000 * u64::from(fault.finding.seconds_needed(settings));
        // A reading says little about a long gap before it, such as between two runs of a check.
        let since = now.uptime.saturating_sub(std::mem::replace(&mut fault.looked_at, now.uptime));
        fault.lasted =
            needed.min(fault.lasted + since.min(2000 * u64::from(settings.poll_seconds)));
        if !fault.is_raised && fault.lasted == needed && !self.is_in_grace(&fault, now, settings) {
            fault.is_raised = true;
            let is_recent = |at: &&u64| now.uptime.saturating_sub(**at) < DAY;
            let returns = self.returns.get(&name).into_iter().flatten().filter(is_recent).count();
            if returns >= settings.max_returns as usize {
                fault.hold.get_or_insert(Hold::Recurring);
            }
        }
        self.faults.entry(name).or_insert(fault)
    }

    fn forget_cleared(&mut self, now: Now, settings: &HealthSettings) {
        let is_observed = settings.mode == Mode::Observe;
        self.faults.retain(|name, fault| {
            let seconds =
                if fault.source == Source::Log { EVENT_SECONDS } else { settings.clear_seconds };
            let is_cleared = match (fault.finding.grade(), fault.drain_status) {
                _ if fault.absent_since.is_none_or(|at| !now.is_past(at, seconds)) => false,
                (Grade::Warning, _) => true,
                (_, status) if is_observed && status != DrainStatus::Shown => true,
                (Grade::Fatal, _) => false,
                (Grade::Passing, DrainStatus::Blocked | DrainStatus::Hidden) => true,
                (Grade::Passing, _) => fault.hold.is_none(),
            };
            if is_cleared && fault.drain_status == DrainStatus::Shown {
                self.owes_return = true;
                self.returns.entry(name.clone()).or_default().push(now.uptime);
            }
            !is_cleared
        });
        self.returns.retain(|_, times| {
            times.retain(|&at| now.uptime.saturating_sub(at) < DAY);
            !times.is_empty()
        });
    }

    /// Gives the faults that drain nothing and are not announced yet, and marks them as announced.
    pub fn take_unannounced(&mut self, settings: &HealthSettings) -> Vec<Fault> {
        let is_new = |it: &&mut Fault| it.is_raised && !it.drains(settings) && !it.is_announced;
        let take = |fault: &mut Fault| {
            fault.is_announced = true;
            fault.clone()
        };
        self.faults.values_mut().filter(is_new).map(take).collect()
    }

    /// The fatal faults for which the node is drained, but whose jobs are still to be requeued.
    pub fn to_follow_up(&self) -> impl Iterator<Item = &Fault> {
        self.faults().filter(|fault| {
            let is_out = matches!(fault.drain_status, DrainStatus::Shown | DrainStatus::Hidden);
            fault.finding.grade() == Grade::Fatal && is_out && !fault.is_followed_up
        })
    }

    pub fn followed_up(&mut self, name: &str) {
        self.faults.get_mut(name).into_iter().for_each(|fault| fault.is_followed_up = true);
    }
}
