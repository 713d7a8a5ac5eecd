//! `sguard health`.

pub mod check;
mod replay;

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result};
use jiff::Timestamp;
use serde::Serialize;
use serde_json::json;
use sguard_access::caller::require_root;
use sguard_health::{Fault, Grade, NodeHealth};
use sguard_monitor::admin_health;
use sguard_slurm::Node;
use sguard_start_faults::{StartFault, StartFaults};

use crate::{Output, parse};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Show this node's faults: those that sguard-healthd knows, or without it those found now
    Check(check::Arguments),
    /// Have sguard-healthd close the GPUs, for a reset, a MIG change or a new driver
    Release {
        /// The daemon opens the GPUs again after this time, which may be up to 24h
        #[arg(long = "for", value_name = "TIME", default_value = "10m", value_parser = parse::short_duration)]
        time: Duration,
    },
    /// Have sguard-healthd open and watch the GPUs again now
    Reopen,
    /// List the Xid and SXid errors in a kernel log, with what a node would do about each
    Replay {
        /// The text of dmesg, journalctl, syslog or /dev/kmsg [default: stdin]
        file: Option<PathBuf>,
        /// The policy that has the [health] settings [default: sguard.toml beside slurm.conf, if there is one]
        #[arg(long, value_name = "FILE")]
        policy: Option<PathBuf>,
    },
}

pub fn run(command: Command, out: &mut Output) -> Result<bool> {
    let time = match command {
        Command::Check(arguments) => return check::run(&arguments, out),
        Command::Replay { file, policy } => return replay::run(file, policy, out),
        Command::Release { time } => time,
        Command::Reopen => Duration::ZERO,
    };
    require_root()?;
    let node = this_node()?;
    let message = admin_health::release_gpus(&node, time)?;
    let document = json!({ "node": node.name(), "released_seconds": time.as_secs() });
    out.print(&document, [format!("sguard: {message}")])?;
    Ok(true)
}

/// For a command that works only on a compute node.
pub fn this_node() -> Result<Node> {
    Node::of_this_host()?
        .context("this host is not a compute node; `sguard status` lists the nodes with faults")
}

/// A fault, as the commands show it.
#[derive(Serialize)]
pub struct Row {
    fault: String,
    signal: &'static str,
    grade: &'static str,
    /// The fault has lasted long enough to count.
    confirmed: bool,
    since: Timestamp,
    pub message: String,
    #[serde(skip)]
    pub is_serious: bool,
}

impl Row {
    /// The start faults, and then the others with the worst first.
    pub fn all(health: &NodeHealth, start_faults: &StartFaults) -> Vec<Self> {
        let start_fault = |fault: &StartFault| Self {
            fault: fault.name.clone(),
            signal: sguard_start_faults::SIGNAL,
            grade: Grade::Passing.name(),
            confirmed: true,
            since: Timestamp::from_second(fault.since.as_second()).unwrap_or_default(),
            message: fault.message(),
            is_serious: true,
        };
        let mut faults = Vec::from_iter(health.faults().chain(health.suspects()));
        faults.sort_by_key(|it| std::cmp::Reverse((it.is_raised, it.finding.grade())));
        let row = |fault: &Fault| Self {
            fault: fault.finding.name.clone(),
            signal: fault.finding.signal.name(),
            grade: fault.finding.grade().name(),
            confirmed: fault.is_raised,
            since: Timestamp::from_second(fault.since).unwrap_or_default(),
            message: fault.entry(),
            is_serious: fault.is_serious(),
        };
        start_faults.all().map(start_fault).chain(faults.into_iter().map(row)).collect()
    }
}

impl std::fmt::Display for Row {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let grade = match self.grade {
            _ if !self.confirmed => "suspect",
            // "passing" would read as the opposite of "failing".
            "passing" => "temporary",
            grade => grade,
        };
        write!(f, "  {grade:<10}since {}  {}", self.since, self.message)
    }
}
