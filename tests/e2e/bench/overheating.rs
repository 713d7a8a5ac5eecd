//! 5,000 nodes overheat in the same moment. They are simulated, each with the product's own ledger and
//! timing. slurmctld is a queue that serves one request at a time, at the cost measured on a real one.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::time::Duration;

use sguard_e2e::Cluster;
use sguard_health::fleet::{Breaker, Fleet};
use sguard_health::review::Review;
use sguard_health::{NodeHealth, Now, Reading};
use sguard_policy::HealthSettings;
use sguard_types::drain::{Change, NodeState};

use crate::measure::{random, report};

const NODES: usize = 5000;
/// All times are in microseconds.
const SECOND: u64 = 1_000_000;
const END: u64 = 3600 * SECOND;
/// Slurm's default `MessageTimeout`.
const TIMEOUT: u64 = 10 * SECOND;

/// The kinds of request, as places among the costs.
const OWN: usize = 0;
const ALL: usize = 1;
const CHANGE: usize = 2;

/// slurmctld's time on a CPU for one node's state, for the list of all, and for a change.
fn measure_costs() -> [u64; 3] {
    let cluster = Cluster::without_sguard();
    cluster.stop("controller", "/run/slurmctld.pid");
    cluster.admin(&format!(
        "echo 'NodeName=n[1-{NODES}] CPUs=128 Gres=gpu:8 State=CLOUD' >>$SLURM_CONF
         echo 'PartitionName=large Nodes=n[1-{NODES}]' >>$SLURM_CONF
         printf '%s\\n' PrivateData=jobs,cloud SuspendTime=9999 {{Suspend,Resume}}Program=/bin/true >>$SLURM_CONF"
    ));
    cluster.start_slurmctld();
    assert_eq!(cluster.admin("sinfo -h -N -p large | wc -l"), NODES.to_string());
    ["sinfo -N -n n7", "sinfo -N -n n7,n8", "scontrol update NodeName=n$n State=DRAIN Reason=hot"].map(|command| {
        let script = format!(
            "ticks() {{ awk '{{print $14 + $15}}' /proc/$(cat /run/slurmctld.pid)/stat; }}
             before=$(ticks); for n in {{1..300}}; do {command} >/dev/null; done; echo $(($(ticks) - before))"
        );
        (cluster.admin(&script).parse::<u64>().unwrap() * 10_000 / 300).max(1)
    })
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Step {
    Poll(usize),
    AskOwn(usize),
    AskAll(usize),
    Decide(usize, Duration),
    Drain(usize, String),
    ControldAsks,
    ControldLifts,
}

#[derive(Default)]
struct Simulation {
    settings: HealthSettings,
    ledgers: Vec<(NodeHealth, Option<Review>)>,
    fleet: Fleet,
    drained: usize,
    events: BinaryHeap<Reverse<(u64, Step)>>,
    costs: [u64; 3],
    /// When slurmctld will have served all that it has.
    free_at: u64,
    longest_wait: u64,
    /// When each request came, and its cost.
    requests: Vec<(u64, u64)>,
    timeouts: usize,
}

fn now(at: u64) -> Now {
    Now { uptime: at / 1000, ..Now::default() }
}

impl Simulation {
    fn plan(&mut self, at: u64, step: Step) {
        self.events.push(Reverse((at, step)));
    }

    /// When the answer comes. A request that is given up on is served all the same.
    fn ask(&mut self, at: u64, kind: usize) -> Option<u64> {
        self.free_at = self.free_at.max(at) + self.costs[kind];
        self.longest_wait = self.longest_wait.max(self.free_at - at);
        self.requests.push((at, self.costs[kind]));
        (self.free_at - at < TIMEOUT).then_some(self.free_at)
    }

    fn plan_review(&mut self, at: u64, node: usize) {
        let chance = random((node, at), 1000) as f64 / 1e3;
        let delay =
            self.ledgers[node].0.urgency(&self.settings).delay(NODES, chance, &self.settings);
        self.plan(at + 1000 * delay, Step::AskOwn(node));
    }

    fn go_on(&mut self, at: u64, node: usize, kind: usize, next: Step) {
        if let Some(answered) = self.ask(at, kind) {
            return self.plan(answered, next);
        }
        let (ledger, review) = &mut self.ledgers[node];
        ledger.end_review(review.take().unwrap(), None);
        self.timeouts += 1;
        self.plan_review(at + TIMEOUT, node);
    }

    fn take(&mut self, at: u64, step: Step, limit: usize) {
        match step {
            Step::Poll(node) => {
                let gpu = Reading { celsius: Some(97), ..Reading::default() };
                let ledger = &mut self.ledgers[node].0;
                ledger.observe_gpus(Ok(&Ok(vec![Ok(gpu)])), None, now(at), &self.settings);
                let is_raised = ledger.faults().count() > 0;
                if is_raised { self.plan_review(at, node) } else { self.plan(at + SECOND, step) }
            }
            Step::AskOwn(node) => {
                let (ledger, review) = &mut self.ledgers[node];
                let took = Duration::from_micros(self.free_at.saturating_sub(at) + self.costs[OWN]);
                let begun = review.insert(ledger.begin_review(now(at), &self.settings));
                let needs_all =
                    begun.decide(&self.fleet[&node.to_string()], took, || Err(())).is_err();
                self.go_on(
                    at,
                    node,
                    OWN,
                    if needs_all { Step::AskAll(node) } else { Step::Decide(node, took) },
                );
            }
            Step::AskAll(node) => self.go_on(at, node, ALL, Step::Decide(node, Duration::ZERO)),
            Step::Decide(node, took) => {
                let (ledger, review) = &mut self.ledgers[node];
                let (review, name) = (review.take().unwrap(), node.to_string());
                let has_room = || Ok::<_, ()>(self.drained < limit);
                let (change, verdict) = review.decide(&self.fleet[&name], took, has_room).unwrap();
                ledger.end_review(review, Some(verdict));
                if let Change::Drain(reason) = change {
                    self.ask(at, CHANGE);
                    self.plan(self.free_at, Step::Drain(node, reason.to_string()));
                }
                self.plan_review(at, node);
            }
            Step::Drain(node, reason) => {
                let since = Some((at / SECOND) as i64);
                self.fleet.insert(
                    node.to_string(),
                    NodeState { flags: "drain".into(), reason, since, ..Default::default() },
                );
                self.drained += 1;
            }
            Step::ControldAsks => match self.ask(at, ALL) {
                Some(answered) => self.plan(answered, Step::ControldLifts),
                None => self.plan(at + TIMEOUT + 5 * SECOND, step),
            },
            Step::ControldLifts => {
                for name in Breaker::of(&self.fleet, &self.settings).excess() {
                    self.fleet.insert(name.clone(), NodeState::default());
                    self.drained -= 1;
                }
                self.plan(at + 5 * SECOND, Step::ControldAsks);
            }
        }
    }
}

pub fn run() -> bool {
    let mut simulation = Simulation {
        ledgers: vec![(); NODES].into_iter().map(|()| (NodeHealth::new(now(0)), None)).collect(),
        fleet: (0..NODES).map(|node| (node.to_string(), NodeState::default())).collect(),
        costs: measure_costs(),
        ..Simulation::default()
    };
    let limit = Breaker::of(&simulation.fleet, &simulation.settings).limit;
    (0..NODES).for_each(|node| {
        simulation.plan(random(node, 5 * SECOND as usize) as u64, Step::Poll(node))
    });
    simulation.plan(0, Step::ControldAsks);
    let (mut most, mut settled) = (0, 0);
    while let Some(Reverse((at, step))) = simulation.events.pop().filter(|it| it.0.0 < END) {
        simulation.take(at, step, limit);
        most = most.max(simulation.drained);
        settled = if simulation.drained == limit { settled } else { at / SECOND + 1 };
    }
    let later = Vec::from_iter(simulation.requests.iter().filter(|(at, _)| *at >= END / 2));
    let load = 100.0 * later.iter().map(|(_, cost)| cost).sum::<u64>() as f64 / (END / 2) as f64;
    let [own, all, change] = simulation.costs.map(|cost| cost as f64 / 1e3);
    let (wait, timeouts) = (simulation.longest_wait as f64 / 1e6, simulation.timeouts);
    let drained = format!("at most {most}; at the limit from {settled} s on");
    let waited = format!(
        "{timeouts} time out; later {load:.0}% of a core; {own:.2} ms for one node, {all:.2} for all, {change:.2} for a drain"
    );
    report(
        "drained of 5,000 nodes that overheat together",
        &simulation.drained.to_string(),
        &limit.to_string(),
        simulation.drained == limit,
        &drained,
    ) & report(
        "slurmctld's longest queue then, on one core",
        &format!("{wait:.1} s"),
        "< 10 s",
        timeouts == 0,
        &waited,
    )
}
