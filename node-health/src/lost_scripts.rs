//! Requeues a batch job whose script never arrived because slurmctld restarted during the prolog.
//! No part of such a job has run.

use std::collections::BTreeMap;
use std::io;
use std::time::{Duration, Instant};

use anyhow::Result;
use sguard_audit::Event;
use sguard_audit::event::NodeStep;
use sguard_daemon::task::repeat;
use sguard_daemon::{FailureLog, IDLE, Wakeup};
use sguard_incident::notice::Notice;
use sguard_slurm::{Launch, Node, QueueEntry};
use sguard_slurm_config::SlurmConf;
use sguard_state::job_record::{self, Verdict};
use sguard_state::{paths, status};
use sguard_types::{JobId, Run};

/// The time before slurmctld is first asked about a run, and between two requests.
const PAUSE: Duration = Duration::from_secs(10);

/// A run whose script has not started.
struct Candidate {
    ask_at: Instant,
    last: Launch,
}

pub fn requeue_jobs(node: &Node) {
    let (mut candidates, mut failures) =
        (BTreeMap::new(), FailureLog::new("looking for lost batch scripts"));
    repeat(&Wakeup::default().on(paths::JOB_RECORDS), || {
        failures.check(round(node, &mut candidates));
        let open = candidates.values().filter(|it| it.last != Launch::NotDue);
        open.map(|it| it.ask_at.saturating_duration_since(Instant::now())).min().unwrap_or(IDLE)
    });
}

fn round(node: &Node, candidates: &mut BTreeMap<Run, Candidate>) -> Result<()> {
    let (now, mut runs) = (Instant::now(), job_record::list().inspect_err(|_| candidates.clear())?);
    runs.retain(|it| !it.has_ended && !status::has_had_script(it.run));
    candidates.retain(|run, _| runs.iter().any(|it| it.run == *run));
    for stored in runs {
        let new = Candidate { ask_at: now + PAUSE, last: Launch::Waiting };
        let candidate = candidates.entry(stored.run).or_insert(new);
        if candidate.last == Launch::NotDue || candidate.ask_at > now {
            continue;
        }
        candidate.ask_at = now + PAUSE;
        let launch = match stored.read()? {
            Some(record) if record.verdict == Verdict::Preparing => Launch::Waiting,
            Some(record) if record.is_first_node && !is_spooled(stored.run, node)? => {
                Launch::of(stored.run, node)?
            }
            _ => Launch::NotDue,
        };
        // Only twice in a row counts: after one such answer, the script may still be on its way.
        if [std::mem::replace(&mut candidate.last, launch), launch] == [Launch::Overdue; 2] {
            candidate.last = Launch::NotDue;
            requeue(stored.run.job, node)?;
        }
    }
    Ok(())
}

/// Whether the script is in slurmd's spool directory.
fn is_spooled(run: Run, node: &Node) -> Result<bool> {
    let spool = SlurmConf::here()?.spool_dir(node.name(), &sguard_sys::host_name()?);
    Ok(spool.join(format!("job{:05}", run.job.get())).try_exists()?)
}

fn requeue(job: JobId, node: &Node) -> io::Result<()> {
    let notice = |result: &str| {
        let message =
            format!("a restart of slurmctld has lost the script of job {job}, which {result}");
        tracing::warn!("{message}");
        Notice::new(Event::Incident, NodeStep::Requeue, node.name(), message).for_job(job.get())
    };
    match QueueEntry::of(job).and_then(|entry| entry.requeue()) {
        Ok(()) => notice("is requeued").record(),
        Err(error) => notice(&format!("cannot be requeued ({error}); cancel it")).failed().record(),
    }
}
