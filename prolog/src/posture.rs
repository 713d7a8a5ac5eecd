//! Measures the node again for a job whose class has `node_requires`.

use sguard_attest::posture::Posture;
use sguard_attest::read_gpus;
use sguard_policy::{Class, Reason};
use sguard_slurm::QueueEntry;
use sguard_types::{Postures, Requirement};

use crate::Start;
use crate::decision::{self, is_posture_waived};
use crate::not_started::NotStarted;

pub struct Measured {
    pub posture: Posture,
    /// What would have refused the job, were it not for observe mode.
    pub waived: Vec<Reason>,
}

pub fn check(start: Start, class: &Class) -> Result<Measured, NotStarted> {
    let Start { job, node, conf, policy } = start;
    let gpus = || read_gpus(node, conf, &policy.health);
    let posture = Posture::measure(&class.node_requires, &policy.posture, gpus);
    // Only the controller can judge attestation.
    let meets = posture.meets.iter().copied().chain([Requirement::Attested]).collect();
    let own = Postures::from([(node.name().to_owned(), meets)]);
    let is_waived = || QueueEntry::of(job.job).is_ok_and(|entry| is_posture_waived(job, &entry));
    let waived = match decision::on_each_node(job, policy, Some(&own)) {
        Ok(admission) => admission.waived.into_iter().filter(Reason::is_untrusted_node).collect(),
        Err(NotStarted::Untrusted(refusal)) if is_waived() => refusal.reasons,
        Err(reason) => {
            // Tells the controller, so that the job does not come back while the daemon is down.
            if let NotStarted::Untrusted(_) = reason
                && let Err(error) = Posture::under(policy, gpus).report(node)
            {
                eprintln!("sguard: cannot report the node's posture: {error}");
            }
            return Err(reason);
        }
    };
    Ok(Measured { posture, waived })
}
