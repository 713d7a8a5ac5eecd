//! The one admission decision, shared by submission, later changes, the start and `sguard explain`.

use sguard_types::{ClassName, Mode, Permit, Protections, TimeLimit};

use crate::classify::{Classified, Weight, classify};
use crate::rules::Rules;
use crate::{Class, Origin, Policy, Reason, Refusal, Request, Stage};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Admission<'p> {
    /// `None` only in observe mode.
    pub class: Option<(&'p ClassName, &'p Class)>,
    pub origin: Option<Origin>,
    pub mode: Mode,
    /// What would have refused the job, were it not for observe mode.
    pub waived: Vec<Reason>,
    /// The grants and overrides without which it would be refused.
    pub permits: Vec<Permit>,
    pub defaults: Defaults<'p>,
}

/// What to give a new job for what it left out.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Defaults<'p> {
    pub partition: Option<&'p str>,
    pub qos: Option<&'p str>,
    pub time_limit: Option<TimeLimit>,
    /// The limited store that it works in.
    pub study: Option<&'p str>,
}

impl<'p> Admission<'p> {
    pub fn name(&self) -> Option<&'p ClassName> {
        self.class.map(|(name, _)| name)
    }

    /// The class, unless it is only observed.
    pub fn enforced(&self) -> Option<&'p Class> {
        self.class.filter(|_| self.mode == Mode::Enforce).map(|(_, class)| class)
    }

    pub fn protections(&self) -> Protections {
        self.enforced().map_or(Protections::ORDINARY, |class| class.protections.clone())
    }
}

/// Admits the request or gives every reason against it. No clock, file or look-up is consulted.
pub fn decide<'p>(policy: &'p Policy, request: &Request) -> Result<Admission<'p>, Refusal> {
    let (classified, conflicts) = classify(policy, request);
    let own_mode = classified.as_ref().map_or(policy.mode, |found| found.class.mode);
    let mode = if request.was_enforced || request.is_strict { Mode::Enforce } else { own_mode };
    let (mut binding, mut own, mut waived) = (Vec::new(), Vec::new(), Vec::new());
    for (reason, weight) in conflicts {
        match weight {
            Weight::Binding => binding.push(reason),
            Weight::Own => own.push(reason),
            Weight::Waived => waived.push(reason),
        }
    }
    let (mut defaults, mut permits) = (Defaults::default(), Vec::new());
    if let Some(Classified { name, class, .. }) = classified {
        let rules = Rules { policy, name, class, request };
        defaults = rules.defaults();
        let (broken, used) = rules.judge(&mut defaults);
        own.extend(broken);
        // Observe mode needs no permit, and so ends no job with one.
        permits.extend(used.into_iter().filter(|_| mode == Mode::Enforce));
    }

    let class = classified.as_ref().map(|found| (found.name, found.class));
    if mode == Mode::Enforce {
        binding.append(&mut own);
    } else {
        let (partition, closed) = keep_out_of_enforced(policy, class, request, defaults.partition);
        defaults = Defaults { partition, ..Defaults::default() };
        binding.extend(closed);
        waived.append(&mut own);
    }
    if !binding.is_empty() {
        return Err(Refusal { class: class.map(|(name, _)| name.clone()), reasons: binding });
    }
    let origin = classified.map(|found| found.origin);
    Ok(Admission { class, origin, mode, waived, permits, defaults })
}

/// Observe mode waives a class's own rules only: the partitions of enforced classes stay closed.
/// An observed job is routed only where Slurm's default partition would be one of those.
fn keep_out_of_enforced<'p>(
    policy: &'p Policy,
    class: Option<(&ClassName, &Class)>,
    request: &Request,
    own_partition: Option<&'p str>,
) -> (Option<&'p str>, Option<Reason>) {
    let own = class.map_or(&[][..], |(_, class)| &class.partitions);
    let closed = |partition: &str| {
        let owner = policy.classes_by_partition.get(partition)?.enforced.as_ref()?;
        (!own.iter().any(|allowed| allowed == partition)).then(|| Reason::ClosedPartition {
            asked: partition.to_owned(),
            owner: owner.clone(),
            allowed: own.to_vec(),
        })
    };
    if request.stage == Stage::Existing || request.partitions().next().is_some() {
        return (None, request.partitions().find_map(closed));
    }
    match request.layout.and_then(|layout| layout.default_partition.as_deref()).map(closed) {
        Some(None) => (None, None),
        Some(reason) if own_partition.is_none() => (None, reason),
        _ => (own_partition.filter(|_| policy.enforces_any()), None),
    }
}
