//! The one admission decision, shared by submission, later changes, the start and `sguard explain`.

use sguard_types::text::quoted;
use sguard_types::{ClassName, Mode, Permit, Protections, SHELL_PARTITION, TimeLimit, Waivable};

use crate::class::Named;
use crate::classify::{Objections, classify};
use crate::refusal::{ReasonKind, use_partition};
use crate::rules::{Breach, Job};
use crate::{Class, Defaults, Origin, Policy, Reason, Refusal, Request, Stage};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Admission<'p> {
    /// `None` only in observe mode.
    pub class: Option<Named<'p>>,
    pub origin: Option<Origin>,
    pub mode: Mode,
    /// The reasons that would have refused the job, were it not for observe mode.
    pub waived: Vec<Reason>,
    /// The grants and overrides without which the job would be refused.
    pub permits: Vec<Permit>,
    pub defaults: Defaults<'p>,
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

impl Refusal {
    /// For a reason that turns up after the policy has admitted the job.
    pub fn of(admission: &Admission, reason: Reason) -> Self {
        Self { class: admission.name().cloned(), reasons: vec![reason] }
    }
}

/// Admits the request or gives every reason against it. No clock, file or look-up is consulted.
pub fn decide<'p>(policy: &'p Policy, request: &Request) -> Result<Admission<'p>, Refusal> {
    let mut objections = Objections::default();
    let (class, origin) = classify(policy, request, &mut objections).unzip();
    let Objections { mut binding, mut own, mut waived } = objections;
    let own_mode = class.map_or(policy.mode, |(_, class)| class.mode);
    let mode = if request.was_enforced || request.is_strict { Mode::Enforce } else { own_mode };
    let (mut defaults, mut permits) = match class {
        Some(class) => apply_rules(Job::new(policy, class, request), &mut own),
        None => Default::default(),
    };

    if mode == Mode::Enforce {
        binding.append(&mut own);
    } else {
        let (partition, closed) = keep_out_of_enforced(policy, class, request, defaults.partition);
        defaults = Defaults { partition, ..Defaults::default() };
        // Observe mode needs no permit, so the end of a permit must not end the job.
        permits.clear();
        binding.extend(closed);
        waived.append(&mut own);
    }
    if !binding.is_empty() {
        return Err(Refusal { class: class.map(|(name, _)| name.clone()), reasons: binding });
    }
    Ok(Admission { class, origin, mode, waived, permits, defaults })
}

/// Adds to `broken` each rule that the job breaks and that no permit waives. Gives the job's
/// defaults, and the permits that the job relies on. A job has to end before those permits do.
fn apply_rules<'p>(job: Job<'p, '_>, broken: &mut Vec<Reason>) -> (Defaults<'p>, Vec<Permit>) {
    let (request, mut defaults, mut used) = (job.request, job.defaults, Vec::new());
    let is_new = request.stage == Stage::New;
    for Breach { waivable, reason } in job.breaches() {
        let Some(permit) = waivable.and_then(|rule| job.permit_for(rule)) else {
            broken.push(reason());
            continue;
        };
        let left = request.starts_at.map(|start| permit.until.duration_since(start));
        let longest = left.and_then(TimeLimit::at_most);
        let fits = match request.time_limit {
            Some(asked) if !request.is_open_ended => longest.is_some_and(|most| asked <= most),
            None if !is_new => left.is_some_and(|left| left.is_positive()),
            // The job's limit is still to be set or shortened, and Slurm has none below a minute.
            _ => longest.is_some(),
        };
        if is_new && permit.rule == Waivable::MaxTime && longest <= job.class.max_time {
            // The class itself allows more time than is left of the override.
            broken.push(reason());
        } else if !fits {
            broken.push(outlasts_permit(reason(), permit, longest));
        } else if !used.contains(permit) {
            used.push(permit.clone());
        }
        if fits && is_new && request.time_limit.is_none() {
            let usual = defaults.time_limit.unwrap_or_else(|| job.usual_time_limit());
            defaults.time_limit = longest.min(Some(usual));
        }
    }
    (defaults, used)
}

/// `permit` waives `reason`, but only for a job of at most `longest`.
fn outlasts_permit(reason: Reason, permit: &Permit, longest: Option<TimeLimit>) -> Reason {
    let shorten = |max| format!("use --time={max} or less; a job without --time gets what is left");
    let (ends, remedy) = match longest {
        Some(max) => ("ends before the job would,", shorten(max)),
        None => ("leaves it no time: its end is", "ask your admin for a new one".into()),
    };
    let (title, until) = (permit.title(), permit.until);
    let problem = format!("{}, and {title} {ends} at {until:.0}", reason.problem);
    Reason { problem, remedy, kind: ReasonKind::OutlastsPermit(permit.id.clone()), ..reason }
}

/// Observe mode waives only a class's own rules: the partitions of enforced classes stay closed.
/// Gives the partition to send an observed job to, which is needed only if Slurm's default
/// partition is closed, or the reason to refuse the job.
fn keep_out_of_enforced<'p>(
    policy: &'p Policy,
    class: Option<Named>,
    request: &Request,
    own_partition: Option<&'p str>,
) -> (Option<&'p str>, Option<Reason>) {
    let own = class.map_or(&[][..], |(_, class)| &class.partitions);
    if request.partitions().any(|name| name == SHELL_PARTITION) && own_partition.is_none() {
        let problem = format!("partition \"{SHELL_PARTITION}\" is kept for confined sessions");
        return (None, Some(Reason::new("shell", (problem, "name another partition".into()))));
    }
    let closed_by = |partition: &str| {
        let owner = policy.index.partitions.get(partition)?.enforced.as_ref();
        owner.filter(|_| !own.iter().any(|allowed| allowed == partition))
    };
    let refuse = |partition: &str| {
        let owner = closed_by(partition)?;
        let problem = format!("partition {} is kept for class \"{owner}\"", quoted(partition));
        let remedy = match own {
            [] => "choose a class with --data-class; `sguard classes` lists yours".into(),
            _ => use_partition(own),
        };
        Some(Reason::of_class(owner, "partitions", (problem, remedy)))
    };
    if request.stage == Stage::Existing || request.partitions().next().is_some() {
        return (own_partition, request.partitions().find_map(refuse));
    }
    match request.layout.and_then(|layout| layout.default_partition.as_deref()) {
        Some(default) if closed_by(default).is_none() => (None, None),
        Some(default) if own_partition.is_none() => (None, refuse(default)),
        _ => (own_partition.filter(|_| policy.enforces_any()), None),
    }
}
