//! How far the launch of a running job has come, on slurmctld and on the job's nodes.

use std::ops::RangeInclusive;

use jiff::Timestamp;
use sguard_types::{JobId, Run, TimeLimit};

use crate::array::EACH_TASK;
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
    /// When slurmctld told the nodes to run the prolog, which it does after PrologSlurmctld. Slurm
    /// shows that only as the moment from which the time limit counts, so it needs a time limit.
    pub sent_at: Option<Timestamp>,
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
            Err(error) if error.is_about_unknown_job() => Ok(None),
            listed => Ok(listed?.into_iter().find(|launch| launch.run == run)),
        }
    }

    fn list(options: &[&str]) -> Result<Vec<Self>, Error> {
        #[rustfmt::skip]
        let fields = [
            "JobID", "RestartCnt", "BatchFlag", "BatchHost", "HetJobOffset", "State", "Reason", "StartTime",
            "EndTime", "TimeLimit",
        ];
        let read = |row: [String; 10]| {
            let [job, restart, batch, host, part, state, reason, start, end, limit] = row;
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
                sent_at: start_of_limit(&end, &limit),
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

fn start_of_limit(end: &str, limit: &str) -> Option<Timestamp> {
    let TimeLimit::Minutes(minutes) = limit.parse().ok()? else { return None };
    Timestamp::from_second(end.parse::<i64>().ok()? - 60 * i64::from(minutes)).ok()
}

/// The jobs that Slurm has held within `period`, in seconds since 1970, because their launch failed.
/// Fetches every job.
pub fn failed_launches(period: &RangeInclusive<i64>) -> Result<Vec<JobId>, Error> {
    let fields = ["JobID", "State", "Reason", "EndTime", "SubmitTime"];
    let rows = command::table("bin/squeue", fields, &["--states=pending,completing", EACH_TASK])?;
    Ok(rows.into_iter().filter_map(|row| failed_within(period, row)).collect())
}

fn failed_within(period: &RangeInclusive<i64>, row: [String; 5]) -> Option<JobId> {
    let [job, state, reason, ended, submitted] = row;
    // Once the epilog of a requeued job has ended, Slurm renews the time of submission.
    let held_at = if state == "COMPLETING" { ended } else { submitted };
    let is_meant =
        reason == "launch failed requeued held" && period.contains(&held_at.parse().ok()?);
    job.parse().ok().filter(|_| is_meant)
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_launch_that_failed_at_another_time_is_left_out() {
        const FAILED: &str = "launch failed requeued held";
        for (row, is_meant) in [
            (["7", "PENDING", FAILED, "N/A", "150"], true),
            (["7", "PENDING", FAILED, "N/A", "99"], false),
            (["7", "PENDING", FAILED, "N/A", "201"], false),
            (["7", "PENDING", "JobHeldAdmin", "N/A", "150"], false),
            (["7", "COMPLETING", FAILED, "150", "1"], true),
            (["7", "COMPLETING", FAILED, "201", "150"], false),
        ] {
            let found = super::failed_within(&(100..=200), row.map(String::from));
            assert_eq!(found.is_some(), is_meant, "{row:?}");
        }
    }
}
