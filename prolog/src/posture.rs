//! Measures the node again for a job whose class has `node_requires`.

use sguard_attest::posture::Posture;
use sguard_attest::read_gpus;
use sguard_policy::{Class, Reason};
use sguard_types::{Postures, Requirement};

use crate::Start;
use crate::decision::{self, is_posture_waived};
use crate::not_started::{NotStarted, because, entry_of};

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
    let is_waived = || entry_of(job.job).is_ok_and(|entry| is_posture_waived(job, &entry));
    let waived = match decision::on_each_node(job, policy, Some(&own)) {
        Ok(admission) => admission.waived.into_iter().filter(Reason::is_untrusted_node).collect(),
        Err(NotStarted::Untrusted(refusal)) if is_waived() => refusal.reasons,
        Err(reason @ NotStarted::Untrusted(_)) => {
            // Tells the controller, so that the job does not come back while the daemon is down.
            let is_news = Posture::under(policy, gpus).report(node).unwrap_or_else(|error| {
                eprintln!("sguard: cannot report the node's posture: {error}");
                true
            });
            // A controller that knew the posture and still sent the job has a laxer policy.
            let is_other = decision::has_other_policy(start)?;
            let stricter = || because("its policy is stricter than the controller's")(&reason);
            return Err(if is_other && !is_news { stricter() } else { reason });
        }
        Err(reason) => return Err(reason),
    };
    Ok(Measured { posture, waived })
}
