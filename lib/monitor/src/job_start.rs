//! The prolog's check of the node's health. It is needed because Slurm can place a job just before
//! a drain, and an admin can resume a node too early.

use sguard_health::{Grade, NodeHealth};
use sguard_incident::drain::Cause;
use sguard_incident::quarantine;
use sguard_policy::HealthSettings;
use sguard_slurm::Node;

use crate::health_file;
use crate::quarantine::SECURED;

/// The fault that keeps jobs from starting here, if any. A healthy node sends slurmctld no request.
pub fn blocking_fault(node: &Node, settings: &HealthSettings) -> Option<Cause> {
    if quarantine::is_on() {
        let fault = sguard_types::drain::QUARANTINED.into();
        return Some(Cause { fault, detail: SECURED.into(), job: None });
    }
    // An unreadable file is not a hardware fault, and the daemon will replace it.
    let health = health_file::read().ok()??.health;
    let mut fatal = (health.faults())
        .filter(|it| NodeHealth::drains_for(it, settings) && it.finding.grade() == Grade::Fatal);
    let fault = fatal.find(|it| !it.ends_with_resume() || node.is_drained().unwrap_or(true))?;
    Some(Cause {
        fault: fault.finding.name.clone(),
        detail: fault.finding.detail.clone(),
        job: None,
    })
}
