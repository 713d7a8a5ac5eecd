//! Who may give, approve and revoke a grant or an override. Each step is in the audit log before
//! it takes effect.

use std::path::PathBuf;
use std::time::Duration;
use std::{io, thread};

use jiff::{SignedDuration, Timestamp};
use sguard_audit::event::GrantStep;
use sguard_audit::{Outcome, Record, admin};
use sguard_policy::{Policy, nearest};
use sguard_policy_file::snapshot::read_snapshot;
use sguard_slurm_config::SlurmConf;
use sguard_state::daemon::Daemon;
use sguard_state::paths;
use sguard_sys::thread::poll;
use sguard_sys::users::{self, Person};
use sguard_types::text::quoted;
use sguard_types::{ClassName, TimeLimit, Waivable};

use super::{Grant, Ledger, State};
use crate::Error;
use crate::caller::Caller;
use crate::roles::Role;

/// How long `sguard-controld` may take to put a change into the snapshot.
const PUBLISH_TIMEOUT: Duration = Duration::from_secs(20);
/// The job_submit plugin looks for a new snapshot twice in this time.
const PLUGIN_DELAY: Duration = Duration::from_millis(250);
/// slurmctld reads all open grants in the snapshot, so their number needs a limit.
const MAX_OPEN: usize = 1000;

#[derive(Debug, thiserror::Error)]
pub enum GrantError {
    #[error(transparent)]
    Io(#[from] io::Error),
    #[error(transparent)]
    Access(#[from] Error),
    #[error(transparent)]
    Config(#[from] sguard_slurm_config::Error),
    #[error(transparent)]
    NoAuditLog(#[from] admin::NotKept),
    #[error("grants are kept on the controller; run this there, with sudo")]
    NotController,
    #[error("there is no class {}; the nearest is \"{nearest}\"", quoted(.name))]
    NoSuchClass { name: String, nearest: String },
    #[error("there is no grant {}; see `sguard grant list`", quoted(.0))]
    NoSuchGrant(String),
    #[error("{MAX_OPEN} grants are open; revoke some, or use a group")]
    TooMany,
    #[error("{} is {}, and does not wait for approval", .0, .1.name())]
    NotWaiting(String, State),
    #[error("{} is {} already", .0, .1.name())]
    AlreadyOver(String, State),
    #[error("{0} is refused: {1}")]
    Refused(String, Refusal),
    #[error(
        "the change is saved, but reaches submissions and running jobs only when sguard-controld runs"
    )]
    NotPublished,
}

/// Why the rules do not allow a grant, or its approval. Each refusal goes into the audit log.
#[derive(Debug, thiserror::Error)]
pub enum Refusal {
    #[error(transparent)]
    Caller(#[from] Error),
    #[error("you asked for it, so somebody else has to approve")]
    OwnRequest,
    #[error("it is for you, so somebody else has to approve")]
    OwnGrant,
    #[error("an approver has to be in group {} or {}", Role::Admin.group(), Role::Steward.group())]
    NotApprover,
    #[error("the policy no longer has the class")]
    ClassGone,
    #[error("the class is open to everyone")]
    OpenClass,
    #[error("class \"{}\" has no {}, so there is nothing to set aside", .0, .1.key())]
    RuleNotSet(ClassName, Waivable),
    #[error("it is longer than {0} = {1} under [grants]")]
    TooLong(&'static str, i64),
    #[error(
        "a job must end before the override does, so the override has to be longer than max_time, which is {0}"
    )]
    ShorterThanMaxTime(TimeLimit),
}

/// What an admin asks for, with the names as they were typed.
pub struct GrantRequest {
    pub user: String,
    pub class: String,
    /// The rule that an override sets aside. `None` for a grant of the class.
    pub overridden_rule: Option<Waivable>,
    pub time: SignedDuration,
    pub reason: String,
}

/// The ledger, as one caller may change it.
pub struct GrantService<'c> {
    pub ledger: Ledger,
    snapshot: PathBuf,
    caller: &'c Caller,
}

impl<'c> GrantService<'c> {
    pub fn open(caller: &'c Caller) -> Result<Self, GrantError> {
        let conf = SlurmConf::here()?;
        let snapshot = paths::snapshot(conf.state_save_location());
        if !snapshot.exists() {
            return Err(GrantError::NotController);
        }
        admin::require()?;
        Ok(Self { ledger: Ledger::of(&conf)?, snapshot, caller })
    }

    /// The grant takes effect at once, unless it needs a second person's approval.
    pub fn request(&self, policy: &Policy, request: GrantRequest) -> Result<Grant, GrantError> {
        let GrantRequest { user, class, overridden_rule, time, reason } = request;
        let mut grant = Grant {
            id: hex::encode(sguard_sys::random::<4>()?),
            class: class_named(policy, class)?,
            user: Person::with_uid(users::uid_of(&user)?.ok_or(Error::NoSuchUser(user))?),
            rule: overridden_rule.unwrap_or(Waivable::Members),
            is_override: overridden_rule.is_some(),
            reason,
            seconds: time.as_secs(),
            asked_by: self.caller.person.clone(),
            asked_at: Timestamp::now(),
            approved_by: None,
            until: None,
            revoked_by: None,
            closed_at: None,
        };
        let waits = self.record_if_refused(&grant, needs_approver(policy, &grant))?
            || self.caller.is(&grant.user);
        // A direct root login could be the same person who then approves.
        if waits || grant.is_override {
            self.record_if_refused(&grant, self.caller.require_name().map_err(Refusal::from))?;
        }
        self.ledger.update(|grants| {
            if grants.iter().filter(|it| !it.state(grant.asked_at).is_over()).count() >= MAX_OPEN {
                return Err(GrantError::TooMany);
            }
            match waits {
                true => record(&grant, GrantStep::Ask, format!("{} asks for", grant.asked_by))?,
                false => give(&mut grant)?,
            }
            grants.push(grant.clone());
            Ok(grant)
        })
    }

    pub fn approve(&self, policy: &Policy, id: &str) -> Result<Grant, GrantError> {
        self.change(id, |grant| {
            let state = grant.state(Timestamp::now());
            if state != State::Waiting {
                return Err(GrantError::NotWaiting(grant.title(), state));
            }
            let verdict = self.may_approve(grant).and_then(|()| needs_approver(policy, grant));
            self.record_if_refused(grant, verdict)?;
            grant.approved_by = Some(self.caller.person.clone());
            Ok(give(grant)?)
        })
    }

    fn may_approve(&self, grant: &Grant) -> Result<(), Refusal> {
        self.caller.require_name()?;
        if self.caller.is(&grant.asked_by) {
            Err(Refusal::OwnRequest)
        } else if self.caller.is(&grant.user) {
            Err(Refusal::OwnGrant)
        } else if !self.caller.is_in_any(&[Role::Admin, Role::Steward].map(Role::group))? {
            Err(Refusal::NotApprover)
        } else {
            Ok(())
        }
    }

    /// A full audit log must not keep anybody's access alive, so the grant is revoked even if the
    /// record cannot be written. `on_unrecorded` then gets the cause.
    pub fn revoke(
        &self,
        id: &str,
        on_unrecorded: impl FnOnce(io::Error),
    ) -> Result<Grant, GrantError> {
        self.change(id, |grant| {
            let (now, person) = (Timestamp::now(), &self.caller.person);
            if grant.state(now).is_over() {
                return Err(GrantError::AlreadyOver(grant.title(), grant.state(now)));
            }
            (grant.revoked_by, grant.until) = (Some(person.clone()), grant.until.map(|_| now));
            record(grant, GrantStep::Revoke, format!("{person} revokes"))
                .unwrap_or_else(on_unrecorded);
            Ok(())
        })
    }

    fn change(
        &self,
        id: &str,
        change: impl FnOnce(&mut Grant) -> Result<(), GrantError>,
    ) -> Result<Grant, GrantError> {
        self.ledger.update(|grants| {
            let grant = grants.iter_mut().find(|grant| grant.id.eq_ignore_ascii_case(id.trim()));
            let grant = grant.ok_or(GrantError::NoSuchGrant(id.into()))?;
            change(grant).map(|()| grant.clone())
        })
    }

    fn record_if_refused<T>(
        &self,
        grant: &Grant,
        verdict: Result<T, Refusal>,
    ) -> Result<T, GrantError> {
        verdict.or_else(|cause| {
            let (title, subject) = (grant.title(), grant.subject());
            let message = format!("refused {title}, {subject}, to {}: {cause}", self.caller.person);
            admin::keep(Record::of_grant(grant, GrantStep::Refuse, Outcome::Failure, message)?)?;
            Err(GrantError::Refused(subject, cause))
        })
    }

    /// Returns once slurmctld decides new submissions with the grant as it is now.
    pub fn wait_for_effect(&self, grant: &Grant) -> Result<(), GrantError> {
        let Some(permit) = grant.permit() else { return Ok(()) };
        let is_published = || {
            read_snapshot(&self.snapshot)
                .is_ok_and(|it| it.permits.values().flatten().any(|it| *it == permit))
        };
        let has_stopped = || !Daemon::Controld.is_running().unwrap_or(false);
        poll(PUBLISH_TIMEOUT, || (is_published() || has_stopped()).then_some(()));
        if !is_published() {
            return Err(GrantError::NotPublished);
        }
        thread::sleep(PLUGIN_DELAY);
        Ok(())
    }
}

fn class_named(policy: &Policy, name: String) -> Result<ClassName, GrantError> {
    let found = policy.classes.keys().find(|it| it.as_str().eq_ignore_ascii_case(name.trim()));
    found.cloned().ok_or_else(|| {
        let nearest = nearest(&name, policy.classes.keys().map(ClassName::as_str));
        GrantError::NoSuchClass { nearest: nearest.unwrap_or_default().into(), name }
    })
}

/// An error if the policy does not allow such a grant at all.
fn needs_approver(policy: &Policy, grant: &Grant) -> Result<bool, Refusal> {
    let class = policy.classes.get(&grant.class).ok_or(Refusal::ClassGone)?;
    let (key, limit, unit_seconds) = match grant.is_override {
        true => ("max_override_hours", i64::from(policy.grants.max_override_hours), 3600),
        false => ("max_days", i64::from(policy.grants.max_days), 86_400),
    };
    let longest_job = TimeLimit::at_most(SignedDuration::from_secs(grant.seconds));
    let max_time = class.max_time.filter(|_| grant.rule == Waivable::MaxTime);
    if !grant.is_override && !class.has_members() {
        Err(Refusal::OpenClass)
    } else if !class.sets(grant.rule) {
        Err(Refusal::RuleNotSet(grant.class.clone(), grant.rule))
    } else if grant.seconds > limit * unit_seconds {
        Err(Refusal::TooLong(key, limit))
    } else if let Some(max_time) = max_time.filter(|&it| longest_job <= Some(it)) {
        Err(Refusal::ShorterThanMaxTime(max_time))
    } else {
        Ok(class.second_approver)
    }
}

fn give(grant: &mut Grant) -> io::Result<()> {
    grant.begin(Timestamp::now());
    let who_does = match &grant.approved_by {
        Some(approver) => format!("{} and {approver} give", grant.asked_by),
        None => format!("{} gives", grant.asked_by),
    };
    record(grant, GrantStep::Give, who_does)
}

fn record(grant: &Grant, step: GrantStep, who_does: String) -> io::Result<()> {
    let (title, subject) = (grant.title(), grant.subject());
    let until = grant.until.map(|until| format!(", until {until:.0}")).unwrap_or_default();
    let label = if grant.revoked_by.is_some() { "Its reason was" } else { "Reason" };
    let message = format!("{who_does} {title}: {subject}{until}. {label}: {}", grant.reason);
    admin::keep(Record::of_grant(grant, step, Outcome::Success, message)?)
}
