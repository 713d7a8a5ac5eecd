//! Batch scripts that slurmctld has yet to send. Under `DeferBatch` it keeps them in memory until the
//! prologs have ended, so a restart loses them, and the job then holds its nodes and does nothing.

use sguard_types::Run;

use crate::{Error, Node, command, running_config};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Launch {
    /// It is no batch job, its script is for another node, or it is over.
    NotDue,
    Waiting,
    /// slurmctld has been restarted since the job began, and waits for no prolog.
    Overdue,
}

impl Launch {
    /// For a run whose script has not come to `node`.
    pub fn of(run: Run, node: &Node) -> Result<Self, Error> {
        let fields = [
            "JobID",
            "RestartCnt",
            "BatchFlag",
            "BatchHost",
            "HetJobOffset",
            "Reason",
            "StartTime",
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
