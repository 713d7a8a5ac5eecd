//! `sguard health check`: one look at this node, for an admin, `HealthCheckProgram` or Nagios.

use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use nix::unistd::geteuid;
use serde::Serialize;
use sguard_health::review::Urgency;
use sguard_monitor::{Monitor, NodeConfig, Role, Wakers, health_file};
use sguard_slurm::Node;
use sguard_state::daemon::Daemon;

use super::Row;
use crate::Output;

#[derive(clap::Args)]
pub struct Arguments {
    /// Also drain and return the node, unless sguard-healthd is there to do so
    #[arg(long)]
    drain: bool,
    /// Answer as a Nagios plugin: exit with 0, 1 for a warning, 2 for a fault, or 3
    #[arg(long)]
    pub nagios: bool,
}

#[derive(Serialize)]
struct Report {
    node: String,
    healthy: bool,
    /// `daemon`, or `check` if it has taken its own readings.
    source: &'static str,
    gpus: usize,
    faults: Vec<Row>,
    notes: Vec<String>,
}

pub fn run(arguments: &Arguments, out: &mut Output) -> Result<bool> {
    let report = look(arguments.drain)?;
    if out.json {
        out.document(&report)?;
    } else {
        out.line(format_args!("sguard: {}", report.summary()))?;
        report.faults.iter().try_for_each(|row| out.line(row))?;
        report.notes.iter().try_for_each(|note| out.line(format_args!("  note    {note}")))?;
    }
    Ok(report.healthy)
}

/// Gives the exit status.
pub fn for_nagios(arguments: &Arguments, out: &mut Output) -> u8 {
    let (status, text) = match look(arguments.drain) {
        Err(error) => (3, format!("{error:#}")),
        Ok(report) => {
            let words = report.faults.iter().map(|row| &row.message).chain(&report.notes);
            let words = Vec::from_iter(words.map(String::as_str));
            let status = if report.healthy { u8::from(!words.is_empty()) } else { 2 };
            (status, [&[report.summary().as_str()], &words[..]].concat().join("; "))
        }
    };
    let word = ["OK", "WARNING", "CRITICAL", "UNKNOWN"][usize::from(status)];
    // Nagios takes what follows a bar for figures.
    out.line(format_args!("SGUARD {word} - {}", text.replace('|', "/"))).map_or(3, |()| status)
}

impl Report {
    fn summary(&self) -> String {
        match self.faults.iter().filter(|row| row.is_serious).count() {
            0 => format!("{} is healthy, with {} GPU(s)", self.node, self.gpus),
            count => format!("{} has {count} fault(s)", self.node),
        }
    }
}

fn look(may_drain: bool) -> Result<Report> {
    let node =
        Node::of_this_host()?.context("this host is no compute node; see `sguard status`")?;
    let name = node.to_string();
    let (ledger, source, mut notes) =
        match health_file::read().ok().flatten().filter(|it| it.is_watched()) {
            Some(stored) => (stored.health, "daemon", Vec::new()),
            None => {
                ensure!(
                    geteuid().is_root(),
                    "sguard-healthd is not running, and without it this needs root"
                );
                // One that has only just started has stored nothing yet.
                let is_alone = !Daemon::Healthd.is_running()?;
                let (monitor, notes) = look_now(node, may_drain && is_alone)?;
                (monitor.state().health.clone(), "check", notes)
            }
        };
    if ledger.are_gpus_released {
        notes.push("the GPUs are released and not watched; see `sguard health reopen`".into());
    }
    let faults = Row::all(&ledger);
    let healthy = !faults.iter().any(|row| row.is_serious);
    Ok(Report { node: name, healthy, source, gpus: ledger.gpus().len(), faults, notes })
}

fn look_now(node: Node, may_drain: bool) -> Result<(Arc<Monitor>, Vec<String>)> {
    let policy = sguard_policy_file::load_on_node();
    let mut notes = Vec::from_iter(policy.as_ref().err().map(|_| {
        "the defaults hold, as there is no valid policy; see `sguard policy check`".to_owned()
    }));
    let config = NodeConfig::read(&node, policy.ok().map(Arc::new));
    let role = if may_drain { Role::DrainingCheck } else { Role::Check };
    let is_first = health_file::read().ok().flatten().is_none();
    let monitor = Arc::new(Monitor::new(node, config, role, Wakers::default()));
    notes.extend(monitor.sample_once());
    if may_drain {
        monitor.announce_warnings();
        // The first after a boot finds what an earlier boot left in the node's reason.
        let urgency = monitor.state().health.urgency(&monitor.config().health);
        if is_first || urgency != Urgency::Routine {
            notes
                .extend(monitor.review().err().map(|error| format!("Slurm was not told: {error}")));
        }
    }
    Ok((monitor, notes))
}
