//! How far the launch of a running job has come, on slurmctld and on the job's nodes.

use jiff::Timestamp;
use sguard_types::Run;

use crate::queue::running_or;
use crate::{Error, command};

/// A run that slurmctld has told its nodes to start, or believes that it has.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Launch {
    pub run: Run,
    pub is_batch: bool,
    /// The node that runs the batch script.
    pub first_node: String,
    pub started_at: Timestamp,
    /// Some node has not told slurmctld that its prolog has ended.
    pub is_in_prolog: bool,
}

impl Launch {
    /// Fetches every job from slurmctld.
    pub fn all() -> Result<Vec<Self>, Error> {
        Self::list(&[&running_or("suspended")])
    }

    /// `None` if the run has ended.
    pub fn of(run: Run) -> Result<Option<Self>, Error> {
        match Self::list(&[&running_or("suspended"), &format!("--jobs={}", run.job)]) {
            Err(Error::Command { cause, .. }) if cause.contains("Invalid job id") => Ok(None),
            listed => Ok(listed?.into_iter().find(|launch| launch.run == run)),
        }
    }

    fn list(options: &[&str]) -> Result<Vec<Self>, Error> {
        #[rustfmt::skip]
        let fields = [
            "JobID", "RestartCnt", "BatchFlag", "BatchHost", "HetJobOffset", "State", "Reason", "StartTime",
        ];
        let read = |[job, restart, batch, host, part, state, reason, start]: [String; 8]| {
            let is_batch = batch != "0";
            // A heterogeneous job has one script, which belongs to its first part.
            let is_later_part = is_batch && part.parse().unwrap_or(0) > 0;
            // slurmctld launches a job only once PrologSlurmctld has ended and the nodes are up.
            if is_later_part || ["CONFIGURING", "COMPLETING"].contains(&state.as_str()) {
                return None;
            }
            Some(Self {
                run: Run { job: job.parse().ok()?, restart: restart.parse().ok()? },
                is_batch,
                first_node: host,
                started_at: Timestamp::from_second(start.parse().ok()?).ok()?,
                is_in_prolog: reason == "Prolog",
            })
        };
        Ok(command::table("bin/squeue", fields, options)?.into_iter().filter_map(read).collect())
    }

    /// Asks the first node whether the batch script runs. A script that has ended counts as running
    /// until slurmctld has been told of its end.
    pub fn script_runs(&self) -> Result<bool, Error> {
        self.has_step("batch")
    }

    /// Asks the nodes whether they all have the job. Each has it from the end of its prolog until
    /// slurmctld ends the job.
    pub fn is_on_its_nodes(&self) -> Result<bool, Error> {
        self.has_step("extern")
    }

    fn has_step(&self, name: &str) -> Result<bool, Error> {
        let mut sstat = command::prepared("bin/sstat");
        let step = format!("--jobs={}.{name}", self.run.job);
        sstat.args(["-vv", "--noheader", "--parsable2", "--format=JobID", &step]);
        let shown = command::checked("bin/sstat", command::LIMITS.output(&mut sstat))?;
        let [rows, log] = [&shown.stdout, &shown.stderr].map(|it| String::from_utf8_lossy(it));
        // sstat also exits with 0 if no node answers. Only its log tells that from a missing step.
        match (rows.contains(name), log.contains("has already completed")) {
            (false, false) => {
                let cause = format!("no node has answered for step {}.{name}", self.run.job);
                Err(Error::Command { program: "bin/sstat", cause })
            }
            (is_found, _) => Ok(is_found),
        }
    }
}

/// When slurmctld's statistics begin: at its start or first takeover, or at the last reset since.
/// `BOOT_TIME` will not do, as a backup controller gives its own start there.
pub fn in_charge_since() -> Result<Timestamp, Error> {
    let shown = command::stdout("bin/sdiag", &[])?;
    let line = shown.lines().find(|line| line.starts_with("Data since"));
    let second = line.and_then(|line| line.rsplit_once('(')?.1.strip_suffix(')')?.parse().ok());
    // It is 0 during slurmctld's first second.
    let since = second.filter(|&it| it > 0).and_then(|it| Timestamp::from_second(it).ok());
    since.ok_or_else(|| command::unreadable("bin/sdiag"))
}
