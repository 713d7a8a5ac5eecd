//! `sguard health check`: this node's faults, for an admin, `HealthCheckProgram` or Nagios.

use anyhow::Result;
use rustix::process::geteuid;
use serde::Serialize;
use sguard_monitor::admin_health::{self, Checked};
use sguard_slurm::Node;
use sguard_slurm_config::SlurmConf;
use sguard_start_faults::{StartFaults, admin};
use sguard_state::daemon::Daemon;
use sguard_types::text::counted;

use super::{Row, this_node};
use crate::Output;

#[derive(clap::Args)]
pub struct Arguments {
    /// Also drain or resume the node, unless sguard-healthd is running and does that
    #[arg(long)]
    drain: bool,
    /// Answer as a Nagios plugin: exit with 0 if healthy, 1 for a warning, 2 for a fault, 3 if unknown
    #[arg(long)]
    pub nagios: bool,
}

#[derive(Serialize)]
struct Report {
    node: String,
    healthy: bool,
    /// `daemon`, or `check` if this command has taken its own readings.
    source: &'static str,
    gpus: usize,
    faults: Vec<Row>,
    notes: Vec<String>,
}

pub fn run(arguments: &Arguments, out: &mut Output) -> Result<bool> {
    let report = check(arguments.drain)?;
    let mut lines = vec![format!("sguard: {}", report.summary())];
    lines.extend(report.faults.iter().map(Row::to_string));
    lines.extend(report.notes.iter().map(|note| format!("  note      {note}")));
    out.print(&report, lines)?;
    Ok(report.healthy)
}

/// Returns the exit status.
pub fn for_nagios(arguments: &Arguments, out: &mut Output) -> u8 {
    let (status, text) = match check(arguments.drain) {
        Err(error) => (3, format!("{error:#}")),
        Ok(report) => {
            let words = report.faults.iter().map(|row| &row.message).chain(&report.notes);
            let words = Vec::from_iter(words.map(String::as_str));
            let status = if report.healthy { u8::from(!words.is_empty()) } else { 2 };
            (status, [&[report.summary().as_str()], &words[..]].concat().join("; "))
        }
    };
    let word = ["OK", "WARNING", "CRITICAL", "UNKNOWN"][usize::from(status)];
    // Nagios reads what follows a `|` as performance data.
    out.line(format_args!("SGUARD {word} - {}", text.replace('|', "/"))).map_or(3, |()| status)
}

impl Report {
    fn summary(&self) -> String {
        match self.faults.iter().filter(|row| row.is_serious).count() {
            0 => format!("{} is healthy, with {}", self.node, counted(self.gpus, "GPU")),
            count => format!("{} has {}", self.node, counted(count, "fault")),
        }
    }
}

fn check(may_drain: bool) -> Result<Report> {
    let node = this_node()?;
    let name = node.to_string();
    let Checked { health, is_from_daemon, mut notes } =
        admin_health::check(node.clone(), may_drain)?;
    let start_faults = start_faults(&node, is_from_daemon, may_drain).unwrap_or_else(|error| {
        notes.push(format!("start faults may be missing: {error}"));
        sguard_start_faults::read()
    });
    if health.are_gpus_released {
        notes.push("the GPUs are released and not watched; see `sguard health reopen`".into());
    }
    let (faults, source) =
        (Row::all(&health, &start_faults), if is_from_daemon { "daemon" } else { "check" });
    let healthy = !faults.iter().any(|row| row.is_serious);
    Ok(Report { node: name, healthy, source, gpus: health.gpus.len(), faults, notes })
}

/// Root looks at once, as the daemon's last look can be some seconds old.
fn start_faults(node: &Node, is_from_daemon: bool, may_drain: bool) -> Result<StartFaults> {
    if !geteuid().is_root() || !SlurmConf::here()?.lists("JobSubmitPlugins", "sguard") {
        return Ok(sguard_start_faults::read());
    }
    let policy = sguard_policy_file::load_on_node().ok();
    match may_drain && !is_from_daemon && !Daemon::Healthd.is_running()? {
        true => admin::look_and_report(node, policy.as_ref()),
        false => admin::look(node, policy.as_ref()),
    }
}
