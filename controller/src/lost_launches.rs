//! Requeues the jobs whose launch a restart of slurmctld has lost.
//!
//! slurmctld keeps the messages that start a job's prolog and script only in memory, and never
//! sends them again. After a crash it can also have forgotten that a job has ended. Either way the
//! job would hold idle nodes until its time limit.

use std::cmp::Reverse;
use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::Result;
use jiff::{SignedDuration, Timestamp};
use sguard_audit::event::NodeStep;
use sguard_audit::{Action, Event, Record};
use sguard_audit_chain::last_record;
use sguard_incident::notice::Notice;
use sguard_slurm::{Launch, QueueEntry, comment};
use sguard_state::paths::CENTRAL_DIR;

use crate::shared::Shared;

/// Most errors come from a node that does not answer, and each try then takes long.
const RETRY: Duration = Duration::from_secs(10);
/// Keeps a large cluster's slurmctld from being flooded just after its start.
const CHECKS_PER_ROUND: usize = 20;
/// The longest time that is expected between a job's start and its script's.
pub const LONGEST_LAUNCH: SignedDuration = SignedDuration::from_mins(15);
/// How far a node's clock may lag the controller's.
const CLOCK_SLACK: SignedDuration = SignedDuration::from_mins(5);
const CAUSE: &str = "a restart of slurmctld has lost";

/// A run that has not yet been seen on its nodes.
struct Suspect {
    launch: Launch,
    /// When the slurmctld that is in charge began its work.
    restarted_at: Timestamp,
    /// Since when the run has been missing from its nodes, with no change in `launch`.
    missing_since: Option<Instant>,
    check_at: Instant,
}

pub struct Suspects(Vec<Suspect>);

impl Suspects {
    /// Lists every job. From then on, each suspect is asked about by itself.
    pub fn find(restarted_at: Timestamp) -> Result<Self> {
        let check_at = Instant::now();
        let suspect = |launch| Suspect { launch, restarted_at, missing_since: None, check_at };
        Ok(Self(at_risk(Launch::all()?, restarted_at).into_iter().map(suspect).collect()))
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Checks those whose turn has come. One's error does not keep the others from being checked.
    pub fn check(&mut self, shared: &Shared) -> Result<()> {
        let (mut turns, mut result) = (0..CHECKS_PER_ROUND, Ok(()));
        // Those that have waited longest come first, so slow prologs cannot take every turn.
        self.0.sort_by_key(|suspect| suspect.check_at);
        self.0.retain_mut(|suspect| {
            if suspect.check_at > Instant::now() || turns.next().is_none() {
                return true;
            }
            suspect.check_at = Instant::now();
            !suspect.settle(shared).unwrap_or_else(|error| {
                (suspect.missing_since, suspect.check_at) = (None, Instant::now() + RETRY);
                result = Err(error);
                false
            })
        });
        result
    }
}

/// The launches that may have been under way at the outage, the likeliest first.
fn at_risk(mut launches: Vec<Launch>, restarted_at: Timestamp) -> Vec<Launch> {
    // Nothing tells when the outage began, but it was after the last start before the restart.
    let starts = launches.iter().map(|launch| launch.started_at);
    let last_start = starts.filter(|&start| start < restarted_at).max().unwrap_or(restarted_at);
    let is_recent = |launch: &Launch| last_start.duration_since(launch.started_at) < LONGEST_LAUNCH;
    launches.retain(|launch| launch.is_in_prolog || launch.is_batch && is_recent(launch));
    launches.sort_by_key(|it| (it.started_at > restarted_at, Reverse(it.started_at)));
    launches
}

impl Suspect {
    /// Returns whether the run needs no further check.
    fn settle(&mut self, shared: &Shared) -> Result<bool> {
        let has_arrived = match self.launch.is_batch {
            true => self.launch.script_runs(),
            false => self.launch.is_on_its_nodes(),
        };
        if matches!(has_arrived, Ok(true)) {
            return Ok(true);
        }
        // Asked after the node, so that a job that has just ended is not taken for a lost one.
        let Some(launch) = Launch::of(self.launch.run)? else { return Ok(true) };
        if !launch.is_batch && !launch.is_in_prolog {
            return Ok(true);
        }
        has_arrived?;
        if launch != self.launch {
            (self.launch, self.missing_since) = (launch, None);
        }
        let missing_for = self.missing_since.get_or_insert_with(Instant::now).elapsed();
        if missing_for < patience(&self.launch, self.restarted_at) {
            return Ok(false);
        }
        self.recover(shared).map(|()| true)
    }

    /// Requeues the job, or cancels it if it cannot or must not run again.
    fn recover(&self, shared: &Shared) -> Result<()> {
        let Launch { run, first_node, .. } = &self.launch;
        let job = QueueEntry::of(run.job)?;
        let notice = |result: &str| {
            let message = format!("{CAUSE} the launch of job {}, which {result}", run.job);
            tracing::warn!("{message}");
            Notice::new(Event::Incident, NodeStep::Requeue, first_node, message)
                .for_job(run.job.get())
        };
        if job.is_batch && (job.allows_requeue()? || self.has_not_run(shared)?) {
            job.requeue_before_start()?;
            // This fails for a scrontab job, which nobody may change.
            let _ = job.set_note(Some(&format!("{}{CAUSE} its launch", comment::REQUEUED)));
            return Ok(notice("is requeued").record()?);
        }
        let advice = match job.is_batch {
            true => "it may have run, so check its results before you submit it again",
            false => "this is not a fault in your job; submit it again",
        };
        let note = format!("cancelled: {CAUSE} its launch; {advice}");
        // The audit log has the reason even if the owner cannot be told.
        let _ = job.set_note(Some(&note));
        let _ = job.notify(&format!("sguard: job {note}."));
        job.cancel()?;
        Ok(notice("cannot be requeued, and is cancelled").failed().record()?)
    }

    /// Tells a script that was never sent from one whose end slurmctld has forgotten.
    fn has_not_run(&self, shared: &Shared) -> Result<bool> {
        if self.launch.is_on_its_nodes()? {
            // slurmctld takes a job off its nodes just after it hears of the script's end. For a job
            // that began long ago, a crash between the two is likelier than a lost script.
            return Ok(self.restarted_at.duration_since(self.launch.started_at) < LONGEST_LAUNCH);
        }
        Ok(self.launch.is_in_prolog && lacks_start_record(&self.launch, shared)?)
    }
}

/// How long a run must stay missing from its nodes to count as lost.
fn patience(launch: &Launch, restarted_at: Timestamp) -> Duration {
    // A prolog that was never started looks the same as a slow one.
    Duration::from_secs(match launch {
        // Most likely a slow one, but `restarted_at` is too early after a backup's second takeover.
        Launch { is_in_prolog: true, started_at, .. } if *started_at > restarted_at => 300,
        // To cancel an srun or salloc does more harm than to requeue a script that has not begun.
        Launch { is_batch: false, .. } => 60,
        // The default of Slurm's BatchStartTimeout.
        Launch { is_batch: true, .. } => 10,
    })
}

/// Whether the central log has records of the run's first node, but none of the run's start.
fn lacks_start_record(launch: &Launch, shared: &Shared) -> Result<bool> {
    let layout = shared.cluster.borrow().layout.clone();
    let aliases = layout.nodes.get(&launch.first_node).into_iter().flat_map(|it| &it.aliases);
    let mut dirs = [&launch.first_node].into_iter().chain(aliases);
    let dir =
        dirs.find_map(|host| Some(Path::new(CENTRAL_DIR).join(host)).filter(|it| it.is_dir()));
    let Some(dir) = dir else { return Ok(false) };
    let is_start = |record: &Record| {
        (record.job, record.restart) == (Some(launch.run.job.get()), Some(launch.run.restart))
            && record.action() == Action::Start
            && record.is_success()
    };
    // The search goes backwards, and ends at the first record from before the run.
    let is_older = |record: &Record| launch.started_at.duration_since(record.time) > CLOCK_SLACK;
    let found = last_record(&dir, |record| is_start(record) || is_older(record))?;
    Ok(found.is_none_or(|entry| !is_start(&entry.record)))
}

#[cfg(test)]
mod tests {
    use sguard_types::Run;

    use super::*;

    fn at(minute: i64) -> Timestamp {
        Timestamp::from_second(60 * minute).unwrap()
    }

    fn launch(minute: i64, is_batch: bool, is_in_prolog: bool) -> Launch {
        let run = Run { job: "1".parse().unwrap(), restart: 0 };
        Launch { run, is_batch, first_node: "n1".into(), started_at: at(minute), is_in_prolog }
    }

    #[test]
    fn after_a_long_outage_only_jobs_in_their_prolog_and_the_last_batch_jobs_are_checked() {
        let (old, allocation) = (launch(80, true, false), launch(100, false, false));
        let (last, recent) = (launch(100, true, false), launch(90, true, false));
        let (in_prolog, new) = (launch(1, false, true), launch(1001, true, false));
        let all = [&new, &old, &in_prolog, &recent, &allocation, &last].map(Launch::clone);
        assert_eq!(at_risk(all.into(), at(1000)), [last, recent, in_prolog, new]);
    }

    #[test]
    fn a_prolog_that_began_after_the_restart_may_be_slow() {
        let seconds = |launch| patience(&launch, at(100)).as_secs();
        assert_eq!([99, 101].map(|start| seconds(launch(start, true, true))), [10, 300]);
        assert_eq!([99, 101].map(|start| seconds(launch(start, false, true))), [60, 300]);
        assert_eq!(seconds(launch(101, true, false)), 10);
    }
}
