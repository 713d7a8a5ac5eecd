//! Detects a batch script that slurmctld will never send. With `DeferBatch`, slurmctld keeps the
//! launch in memory until the prologs end. A restart loses it, and the job then holds idle nodes.

use sguard_types::Run;

use crate::{Error, Node, command, running_config};

/// Whether slurmctld is still going to send a run's batch script to a node.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Launch {
    /// The job is not a batch job, its script is for another node, or the run has ended.
    NotDue,
    Waiting,
    /// slurmctld has restarted since the job began, and is not waiting for a prolog.
    Overdue,
}

impl Launch {
    /// Call it for a run whose script has not arrived on `node`.
    pub fn of(run: Run, node: &Node) -> Result<Self, Error> {
        #[rustfmt::skip]
        let fields = [
            "JobID", "RestartCnt", "BatchFlag", "BatchHost", "HetJobOffset", "Reason", "StartTime",
        ];
        let rows =
            command::table("bin/squeue", fields, &["--states=running", "--nodelist", node.name()])?;
        let is_due = |[job, restart, batch, host, part, ..]: &[String; 7]| {
            format!("{job}.{restart}") == run.to_string()
                && batch != "0"
                && host == node.name()
                && part.parse().unwrap_or(0) == 0
        };
        let Some([.., reason, started]) = rows.into_iter().find(is_due) else {
            return Ok(Self::NotDue);
        };
        let booted = running_config()?.get("BOOT_TIME").and_then(|it| it.parse::<i64>().ok());
        let is_restarted =
            booted.zip(started.parse().ok()).is_some_and(|(booted, started)| booted >= started);
        Ok(if is_restarted && reason != "Prolog" { Self::Overdue } else { Self::Waiting })
    }
}
