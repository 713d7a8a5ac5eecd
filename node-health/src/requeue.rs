//! Requeues the jobs that had a GPU with a fatal fault, and tells their owners why.

use sguard_audit::Action;
use sguard_health::Fault;
use sguard_incident::notice::Notice;
use sguard_incident::quarantine;
use sguard_monitor::{Watch, uptime};
use sguard_slurm::{Error, QueueEntry, comment};

use crate::tenants::{Tenant, Tenants};

/// How long Slurm's refusal, or a job's epilog, is waited out.
const PATIENCE_MILLISECONDS: u64 = 240_000;

/// The node is drained by now, so no job comes back to it.
pub fn follow_up(watch: &Watch, tenants: &Tenants) {
    let faults = Vec::from_iter(watch.state().ledger.to_follow_up().cloned());
    let site = watch.site();
    let is_wanted = site.policy.as_ref().is_some_and(|policy| policy.incident.requeue);
    for fault in faults {
        let minor = watch.state().ledger.minor_of(&fault);
        let earliest = fault.earliest(&site.health);
        let had_it = |it: &Tenant| {
            !it.is_seen_to && it.has(minor) && (!it.has_left || it.seen_at >= earliest)
        };
        // A quarantine keeps its jobs as they are.
        let hit = (is_wanted && !quarantine::is_on()).then(|| tenants.list());
        let mut is_done = true;
        for tenant in hit.into_iter().flatten().filter(had_it) {
            let is_late = uptime() > fault.first_seen + PATIENCE_MILLISECONDS;
            let notice = |words: &str| {
                let (job, node) = (tenant.record.run.job, watch.node.name());
                let message = format!("job {job} {words}: {} on {node}", fault.finding.name);
                let (job, signal) = (Some(job.get()), fault.finding.signal.name());
                Notice { job, signal, ..Notice::new(Action::Incident, "requeue", node, message) }
            };
            match see_to(&tenant, &fault, watch) {
                Ok(Fate::Requeued) => watch.announce(notice("was requeued")),
                Ok(Fate::Told) => {
                    watch.announce(notice("cannot be requeued, and its owner was told"))
                }
                Ok(Fate::Gone) | Err(Error::NoSuchJob(_)) => {}
                Err(error) if is_late => {
                    watch.announce(notice(&format!("could not be requeued ({error})")).failed());
                }
                Ok(Fate::Ending) | Err(_) if !is_late => {
                    is_done = false;
                    continue;
                }
                _ => {}
            }
            tenants.mark_seen_to(tenant.record.run);
        }
        if is_done {
            watch.update(|ledger, _, _| ledger.followed_up(&fault.finding.name));
        }
    }
}

enum Fate {
    Requeued,
    Told,
    /// Whether it has failed will show once its epilog is over.
    Ending,
    /// It has finished well or been cancelled, or another of its nodes has requeued it.
    Gone,
}

fn see_to(tenant: &Tenant, fault: &Fault, watch: &Watch) -> Result<Fate, Error> {
    let job = QueueEntry::of(tenant.record.run.job)?;
    match job.state.as_str() {
        _ if job.restarts != tenant.record.run.restart => return Ok(Fate::Gone),
        "COMPLETING" => return Ok(Fate::Ending),
        "RUNNING" | "SUSPENDED" | "FAILED" | "NODE_FAIL" => {}
        _ => return Ok(Fate::Gone),
    }
    let why = format!(
        "a GPU that it had on {} has failed ({}), which is not a fault in the job",
        watch.node, fault.finding.name
    );
    let may_requeue = job.is_batch && job.may_requeue;
    let note = match may_requeue {
        true => format!("{}{why}", comment::REQUEUED),
        false => format!("{why}; check its results, and submit it again"),
    };
    // Slurm takes neither for a job that has ended, and the audit log has the reason all the same.
    let _ = job.notify(&format!("sguard: {note}"));
    if may_requeue {
        job.requeue()?;
    }
    let _ = job.set_note(Some(&note));
    Ok(if may_requeue { Fate::Requeued } else { Fate::Told })
}
