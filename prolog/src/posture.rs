//! Measures the node again for a job whose class has `node_requires`.

use sguard_attest::posture::Posture;
use sguard_attest::read_gpus;
use sguard_policy::{Admission, Reason};
use sguard_slurm::QueueEntry;
use sguard_types::{Postures, Requirement};

use crate::decision::{self, is_posture_waived};
use crate::not_started::NotStarted;
use crate::start::Start;

pub struct Measured {
    pub posture: Posture,
    /// What would have refused the job, were it not for observe mode.
    pub waived: Vec<Reason>,
}

pub fn is_required(admission: &Admission) -> bool {
    admission.class.is_some_and(|(_, class)| !class.node_requires.is_empty())
}

pub fn check(start: Start, admission: &Admission) -> Result<Option<Measured>, NotStarted> {
    let Start { job, node, conf, policy } = start;
    let Some((_, class)) = admission.class.filter(|_| is_required(admission)) else {
        return Ok(None);
    };
    let gpus = || read_gpus(node, conf, &policy.health);
    let posture = Posture::measure(&class.node_requires, &policy.posture, gpus);
    // Only the controller can judge attestation.
    let meets = posture.meets.iter().copied().chain([Requirement::Attested]).collect();
    let own = Postures::from([(node.name().to_owned(), meets)]);
    match decision::on_each_node(job, policy, Some(&own)) {
        Ok(Admission { mut waived, .. }) => {
            waived.retain(Reason::is_untrusted_node);
            Ok(Some(Measured { posture, waived }))
        }
        Err(NotStarted::Untrusted(refusal))
            if QueueEntry::of(job.job).is_ok_and(|entry| is_posture_waived(job, &entry)) =>
        {
            Ok(Some(Measured { posture, waived: refusal.reasons }))
        }
        Err(reason) => {
            // Tells the controller, so that the job is not sent here again while the daemon is
            // down.
            if let NotStarted::Untrusted(_) = reason
                && let Err(error) = Posture::under(policy, gpus).report(node)
            {
                eprintln!("sguard: cannot report the node's posture: {error}");
            }
            Err(reason)
        }
    }
}
