//! The prolog's look at the node's health. Slurm can place a job in the moment before a drain, and
//! an admin can resume a node too early.

use sguard_health::{Grade, NodeHealth};
use sguard_incident::drain::Cause;
use sguard_incident::quarantine;
use sguard_policy::HealthSettings;
use sguard_slurm::Node;

use crate::quarantine::SECURED;
use crate::store;

/// Why no job may start here. On a healthy node it asks nobody.
pub fn bar(node: &Node, settings: &HealthSettings) -> Option<Cause> {
    if quarantine::is_on() {
        let fault = sguard_types::drain::QUARANTINED.into();
        return Some(Cause { fault, detail: SECURED.into(), job: None });
    }
    // A ledger that cannot be read is the daemon's to replace, and no fault of the hardware.
    let ledger = store::read().ok()??.ledger;
    let mut fatal = (ledger.faults())
        .filter(|it| NodeHealth::drains_for(it, settings) && it.finding.grade() == Grade::Fatal);
    let fault = fatal.find(|it| !it.ends_with_resume() || node.is_drained().unwrap_or(true))?;
    Some(Cause {
        fault: fault.finding.name.clone(),
        detail: fault.finding.detail.clone(),
        job: None,
    })
}
