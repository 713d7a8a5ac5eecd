//! Requeues a batch job whose script a restart of slurmctld has lost. Nothing of it has run.

use std::collections::BTreeMap;
use std::io;
use std::time::{Duration, Instant};

use anyhow::Result;
use sguard_audit::Action;
use sguard_daemon::bell::Bell;
use sguard_daemon::{Alarm, IDLE, repeat};
use sguard_incident::notice::Notice;
use sguard_slurm::{Launch, Node, QueueEntry};
use sguard_slurm_config::SlurmConf;
use sguard_state::job_record::{self, Verdict};
use sguard_state::{paths, status};
use sguard_types::Run;

/// Before the first question about a run, and between two.
const PAUSE: Duration = Duration::from_secs(10);

#[derive(Clone, Copy)]
struct Suspect {
    ask_at: Instant,
    last: Launch,
}

pub fn start(node: Node) -> io::Result<()> {
    let (mut suspects, mut alarm) = (BTreeMap::new(), Alarm::new("looking for lost batch scripts"));
    repeat("stranded", Bell::default().on(paths::JOB_RECORDS), move || {
        alarm.check(round(&node, &mut suspects));
        let open = suspects.values().filter(|it| it.last != Launch::NotDue);
        open.map(|it| it.ask_at.saturating_duration_since(Instant::now())).min().unwrap_or(IDLE)
    })
}

fn round(node: &Node, suspects: &mut BTreeMap<Run, Suspect>) -> Result<()> {
    let (now, stored) = (Instant::now(), job_record::list().inspect_err(|_| suspects.clear())?);
    let runs = Vec::from_iter(
        stored.into_iter().filter(|it| !it.has_ended && !status::has_had_script(it.run)),
    );
    suspects.retain(|run, _| runs.iter().any(|it| it.run == *run));
    for stored in runs {
        let suspect = suspects
            .entry(stored.run)
            .or_insert(Suspect { ask_at: now + PAUSE, last: Launch::Waiting });
        if suspect.last == Launch::NotDue || suspect.ask_at > now {
            continue;
        }
        suspect.ask_at = now + PAUSE;
        let launch = match stored.read()? {
            Some(record) if record.verdict == Verdict::Preparing => Launch::Waiting,
            Some(record) if record.is_first_node && !is_spooled(stored.run, node)? => {
                Launch::of(stored.run, node)?
            }
            _ => Launch::NotDue,
        };
        // Once could be a script that is on its way.
        if [std::mem::replace(&mut suspect.last, launch), launch] == [Launch::Overdue; 2] {
            suspect.last = Launch::NotDue;
            requeue(stored.run, node)?;
        }
    }
    Ok(())
}

/// slurmd's own word that the script has come.
fn is_spooled(run: Run, node: &Node) -> Result<bool> {
    let spool = SlurmConf::here()?.spool_dir(node.name(), &sguard_sys::host_name()?);
    Ok(spool.join(format!("job{:05}", run.job.get())).try_exists()?)
}

fn requeue(run: Run, node: &Node) -> io::Result<()> {
    let notice = |fate: &str| {
        let message =
            format!("a restart of slurmctld has lost the script of job {}, which {fate}", run.job);
        tracing::warn!("{message}");
        Notice {
            job: Some(run.job.get()),
            ..Notice::new(Action::Incident, "requeue", node.name(), message)
        }
    };
    match QueueEntry::of(run.job).and_then(|job| job.requeue()) {
        Ok(()) => notice("is requeued").record(),
        Err(error) => notice(&format!("cannot be requeued ({error}); cancel it")).failed().record(),
    }
}
