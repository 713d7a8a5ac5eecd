//! Measures the node afresh for a job whose class requires something of it.

use sguard_attest::posture::Posture;
use sguard_attest::read_gpus;
use sguard_policy::{Admission, Reason};
use sguard_slurm::QueueEntry;
use sguard_types::{Postures, Requirement};

use crate::recheck::{Vantage, is_posture_waived, recheck};
use crate::start::Start;
use crate::stop::Stop;

pub struct Measured {
    pub posture: Posture,
    /// What would have refused the job, were it not for observe mode.
    pub waived: Vec<Reason>,
}

pub fn is_asked(admission: &Admission) -> bool {
    admission.class.is_some_and(|(_, class)| !class.node_requires.is_empty())
}

pub fn check(start: Start, admission: &Admission) -> Result<Option<Measured>, Stop> {
    let Start { job, node, conf, policy } = start;
    let Some((_, class)) = admission.class.filter(|_| is_asked(admission)) else { return Ok(None) };
    let gpus = || read_gpus(node, conf, &policy.health);
    let posture = Posture::measure(&class.node_requires, &policy.posture, gpus);
    // That is the controller's to judge.
    let meets = posture.meets.iter().copied().chain([Requirement::Attested]).collect();
    let own = Postures::from([(node.name().to_owned(), meets)]);
    match recheck(job, policy, Vantage::OtherNode(Some(&own))) {
        Ok(passed) => {
            let mut waived = passed.admission.waived;
            waived.retain(Reason::is_untrusted_node);
            Ok(Some(Measured { posture, waived }))
        }
        Err(Stop::Untrusted(refusal))
            if QueueEntry::of(job.job).is_ok_and(|entry| is_posture_waived(job, &entry)) =>
        {
            Ok(Some(Measured { posture, waived: refusal.reasons }))
        }
        Err(stop) => {
            // So that the job is not sent here again, should the daemon be down.
            if let Stop::Untrusted(_) = stop
                && let Err(error) = Posture::under(policy, gpus).report(node)
            {
                eprintln!("sguard: cannot report the node's posture: {error}");
            }
            Err(stop)
        }
    }
}
