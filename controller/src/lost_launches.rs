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
use sguard_audit::{Event, Record};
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
/// How long a script that is due may be missing: the default of Slurm's BatchStartTimeout.
const SCRIPT_DELAY: SignedDuration = SignedDuration::from_secs(10);
/// How far a node's clock may lag the controller's.
const CLOCK_SLACK: SignedDuration = SignedDuration::from_mins(5);
const CAUSE: &str = "a restart of slurmctld has lost";

/// When the slurmctld that is in charge began its work. Slurm tells that only roughly.
#[derive(Clone, Copy)]
pub struct RestartTime {
    pub earliest: Timestamp,
    pub latest: Timestamp,
}

/// A run that has not yet been seen on its nodes.
struct Suspect {
    launch: Launch,
    restart: RestartTime,
    /// Since when the run has been missing from its nodes, with no change in `launch`.
    missing_since: Option<Instant>,
    check_at: Instant,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Remedy {
    Wait,
    Requeue,
    Cancel,
}

/// The last that the central log has of a run on its first node.
#[derive(Clone, Copy)]
enum Logged {
    /// The log has no records of that node at all.
    Unknown,
    Nothing,
    Start,
    End,
}

pub struct Suspects(Vec<Suspect>);

impl Suspects {
    /// Lists every job. From then on, each suspect is asked about by itself.
    pub fn find(restart: RestartTime) -> Result<Self> {
        let check_at = Instant::now();
        let suspect = |launch| Suspect { launch, restart, missing_since: None, check_at };
        Ok(Self(at_risk(Launch::all()?, restart).into_iter().map(suspect).collect()))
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
fn at_risk(mut launches: Vec<Launch>, restart: RestartTime) -> Vec<Launch> {
    // Nothing tells when the outage began, but it was after the last start before the restart.
    let starts = launches.iter().map(|launch| launch.started_at);
    let last_start = starts.filter(|&start| start < restart.earliest).max();
    let recent_from = last_start.unwrap_or(restart.earliest) - LONGEST_LAUNCH;
    launches.retain(|launch| launch.started_at <= restart.latest + LONGEST_LAUNCH);
    launches.retain(|it| it.is_in_prolog || it.is_batch && it.started_at > recent_from);
    launches.sort_by_key(|it| (it.started_at > restart.earliest, Reverse(it.started_at)));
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
        let missing_for = SignedDuration::try_from(missing_for)?;
        if missing_for >= patience(&self.launch, self.restart) {
            let job = QueueEntry::of(self.launch.run.job)?;
            let remedy = self.remedy(shared, &job, missing_for)?;
            if remedy != Remedy::Wait {
                return self.recover(&job, remedy).map(|()| true);
            }
        }
        // A prolog that has taken this long may take minutes, and each check asks its node.
        if missing_for >= SCRIPT_DELAY {
            self.check_at = Instant::now() + RETRY;
        }
        Ok(false)
    }

    fn remedy(
        &self,
        shared: &Shared,
        job: &QueueEntry,
        missing_for: SignedDuration,
    ) -> Result<Remedy> {
        if !job.is_batch {
            return Ok(Remedy::Cancel);
        }
        if job.allows_requeue()? {
            return Ok(Remedy::Requeue);
        }
        // The job must not run twice, so a script that was never sent has to be told from one whose
        // end slurmctld has forgotten.
        if self.launch.is_on_its_nodes()? {
            // slurmctld takes a job off its nodes just after it hears of the script's end. For a job
            // that began long ago, a crash between the two is likelier than a lost script.
            let is_young = self.restart.latest < self.launch.started_at + LONGEST_LAUNCH;
            return Ok(if is_young { Remedy::Requeue } else { Remedy::Cancel });
        }
        if !self.launch.is_in_prolog {
            return Ok(Remedy::Cancel);
        }
        Ok(remedy_in_prolog(logged(&self.launch, shared)?, missing_for))
    }

    /// Requeues or cancels the job, and says why.
    fn recover(&self, job: &QueueEntry, remedy: Remedy) -> Result<()> {
        let Launch { run, first_node, .. } = &self.launch;
        let notice = |result: &str| {
            let message = format!("{CAUSE} the launch of job {}, which {result}", run.job);
            tracing::warn!("{message}");
            Notice::new(Event::Incident, NodeStep::Requeue, first_node, message)
                .for_job(run.job.get())
        };
        if remedy == Remedy::Requeue {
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
}

/// How long a run must stay missing from its nodes to count as lost.
fn patience(launch: &Launch, restart: RestartTime) -> SignedDuration {
    // slurmctld holds a script back until the prolog ends. If the one that did so has gone, then so
    // has the script, however the prolog fares.
    let was_sent_before = launch.sent_at.is_some_and(|sent_at| sent_at < restart.earliest);
    let is_script_due = launch.is_batch && (was_sent_before || !launch.is_in_prolog);
    // Otherwise, a prolog that was never started looks the same as a slow one.
    if is_script_due { SCRIPT_DELAY } else { LONGEST_LAUNCH }
}

/// For a job with `--no-requeue` that is in its prolog as slurmctld sees it, and not on all its nodes.
fn remedy_in_prolog(logged: Logged, missing_for: SignedDuration) -> Remedy {
    match logged {
        Logged::Nothing => Remedy::Requeue,
        // Another node's prolog, or the site's own, may still run. Its end will show that the script
        // has not run.
        Logged::Start | Logged::Unknown if missing_for < LONGEST_LAUNCH => Remedy::Wait,
        Logged::Start | Logged::Unknown | Logged::End => Remedy::Cancel,
    }
}

fn logged(launch: &Launch, shared: &Shared) -> Result<Logged> {
    let layout = shared.cluster.borrow().layout.clone();
    let aliases = layout.nodes.get(&launch.first_node).into_iter().flat_map(|it| &it.aliases);
    let mut dirs = [&launch.first_node].into_iter().chain(aliases);
    let dir =
        dirs.find_map(|host| Some(Path::new(CENTRAL_DIR).join(host)).filter(|it| it.is_dir()));
    let Some(dir) = dir else { return Ok(Logged::Unknown) };
    let step_of = |record: &Record| {
        let is_of_run =
            (record.job, record.restart) == (Some(launch.run.job.get()), Some(launch.run.restart));
        match record.event() {
            Event::Start(_) if is_of_run && record.is_success() => Some(Logged::Start),
            Event::End(_) | Event::Wipe(_) if is_of_run => Some(Logged::End),
            _ => None,
        }
    };
    // The search goes backwards, and ends at the first record from before the run.
    let is_older = |record: &Record| launch.started_at.duration_since(record.time) > CLOCK_SLACK;
    let found = last_record(&dir, |record| step_of(record).is_some() || is_older(record))?;
    Ok(found.and_then(|entry| step_of(&entry.record)).unwrap_or(Logged::Nothing))
}

#[cfg(test)]
mod tests {
    use sguard_types::Run;

    use super::*;

    fn at(minute: i64) -> Timestamp {
        Timestamp::from_second(60 * minute).unwrap()
    }

    fn restart(minute: i64) -> RestartTime {
        RestartTime { earliest: at(minute), latest: at(minute) }
    }

    fn launch(minute: i64, is_batch: bool, is_in_prolog: bool) -> Launch {
        let run = Run { job: "1".parse().unwrap(), restart: 0 };
        Launch {
            run,
            is_batch,
            first_node: "n1".into(),
            started_at: at(minute),
            sent_at: None,
            is_in_prolog,
        }
    }

    #[test]
    fn after_a_long_outage_only_jobs_in_their_prolog_and_the_last_batch_jobs_are_checked() {
        let (old, allocation) = (launch(80, true, false), launch(100, false, false));
        let (last, recent) = (launch(100, true, false), launch(90, true, false));
        let (in_prolog, new) = (launch(1, false, true), launch(1001, true, false));
        let all = [&new, &old, &in_prolog, &recent, &allocation, &last].map(Launch::clone);
        assert_eq!(at_risk(all.into(), restart(1000)), [last, recent, in_prolog, new]);
    }

    #[test]
    fn a_job_that_began_long_after_the_restart_is_not_checked() {
        let later = vec![launch(116, true, false), launch(116, false, true)];
        assert_eq!(at_risk(later, restart(100)), []);
    }

    #[test]
    fn a_prolog_may_be_slow_unless_its_script_is_lost_in_any_case() {
        let patience = |is_batch, is_in_prolog, sent: Option<i64>| {
            patience(
                &Launch { sent_at: sent.map(at), ..launch(90, is_batch, is_in_prolog) },
                restart(100),
            )
        };
        assert_eq!(patience(true, true, Some(99)), SCRIPT_DELAY);
        assert_eq!(patience(true, false, None), SCRIPT_DELAY);
        for sent in [Some(100), Some(101), None] {
            assert_eq!(patience(true, true, sent), LONGEST_LAUNCH);
        }
        assert_eq!(patience(false, true, Some(99)), LONGEST_LAUNCH);
    }

    #[test]
    fn a_job_whose_prolog_may_still_run_is_not_cancelled() {
        let remedies = |missing_for| {
            [Logged::Nothing, Logged::Start, Logged::Unknown, Logged::End]
                .map(|logged| remedy_in_prolog(logged, missing_for))
        };
        use Remedy::{Cancel, Requeue, Wait};
        assert_eq!(remedies(SCRIPT_DELAY), [Requeue, Wait, Wait, Cancel]);
        assert_eq!(remedies(LONGEST_LAUNCH), [Requeue, Cancel, Cancel, Cancel]);
    }
}
