//! The prolog's check of the node's health. It is needed because Slurm can place a job just before
//! a drain, and an admin can resume a node too early.

use sguard_health::Grade;
use sguard_incident::drain::Cause;
use sguard_incident::quarantine;
use sguard_policy::HealthSettings;
use sguard_slurm::Node;
use sguard_types::drain::QUARANTINED;

use crate::health_file;
use crate::quarantine::Stage;

/// The fault that keeps jobs from starting here, if any. A healthy node sends slurmctld no request.
pub fn blocking_fault(node: &Node, settings: &HealthSettings) -> Option<Cause> {
    let cause =
        |fault: &str, detail: &str| Cause { fault: fault.into(), detail: detail.into(), job: None };
    if quarantine::is_on() {
        return Some(cause(QUARANTINED, Stage::Secured.into()));
    }
    // An unreadable file is not a hardware fault, and the daemon will replace it.
    let health = health_file::read().ok()??.health;
    let mut fatal =
        health.faults().filter(|it| it.drains(settings) && it.finding.grade() == Grade::Fatal);
    let fault = fatal.find(|it| !it.ends_with_resume() || node.is_drained().unwrap_or(true))?;
    Some(cause(&fault.finding.name, &fault.finding.detail))
}
