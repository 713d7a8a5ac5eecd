//! Who may give, approve and revoke a grant or an override. Each step is in the audit log before
//! it takes effect.

use std::path::PathBuf;
use std::time::Duration;
use std::{io, thread};

use anyhow::{Context, Result, bail, ensure};
use jiff::{SignedDuration, Timestamp};
use sguard_audit::event::GrantStep;
use sguard_audit::{Outcome, Record, admin};
use sguard_policy::{Policy, nearest};
use sguard_policy_file::Loaded;
use sguard_policy_file::snapshot::read_snapshot;
use sguard_slurm_config::SlurmConf;
use sguard_state::daemon::Daemon;
use sguard_state::paths;
use sguard_sys::thread::poll;
use sguard_sys::users::{self, Person};
use sguard_types::text::quoted;
use sguard_types::{ClassName, TimeLimit, Waivable};

use super::{Grant, Ledger, State};
use crate::caller::Caller;
use crate::roles::Role;

/// How long `sguard-controld` may take to put a change into the snapshot.
const PUBLISH_TIMEOUT: Duration = Duration::from_secs(20);
/// The job_submit plugin looks for a new snapshot twice in this time.
const PLUGIN_DELAY: Duration = Duration::from_millis(250);
/// slurmctld reads all open grants in the snapshot, so their number needs a limit.
const MAX_OPEN: usize = 1000;
const SHORTEST_USEFUL_SECONDS: i64 = 70;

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
    /// Tells the caller of a problem that does not stop the change.
    tell: fn(&str),
}

impl<'c> GrantService<'c> {
    pub fn open(caller: &'c Caller, tell: fn(&str)) -> Result<Self> {
        let conf = SlurmConf::here()?;
        let snapshot = paths::snapshot(conf.state_save_location());
        ensure!(snapshot.exists(), "grants are kept on the controller; run this there, with sudo");
        admin::require()?;
        Ok(Self { ledger: Ledger::of(&conf)?, snapshot, caller, tell })
    }

    /// The grant takes effect at once, unless it needs a second person's approval.
    pub fn request(&self, request: GrantRequest) -> Result<Grant> {
        let policy = &Loaded::live(None)?.policy;
        let GrantRequest { user, class, overridden_rule, time, reason } = request;
        let no_such_user = || format!("there is no user {}", quoted(&user));
        let mut grant = Grant {
            id: hex::encode(sguard_sys::random::<4>()?),
            class: class_named(policy, &class)?,
            user: Person::with_uid(users::uid_of(&user)?.with_context(no_such_user)?),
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
            self.record_if_refused(&grant, self.caller.require_name())?;
        }
        self.ledger.update(|grants| {
            let open = grants.iter().filter(|it| !it.state(grant.asked_at).is_over()).count();
            ensure!(open < MAX_OPEN, "{MAX_OPEN} grants are open; revoke some, or use a group");
            match waits {
                true => record(&grant, GrantStep::Ask, format!("{} asks for", grant.asked_by))?,
                false => give(&mut grant)?,
            }
            grants.push(grant.clone());
            Ok(())
        })?;
        if grant.seconds < SHORTEST_USEFUL_SECONDS {
            let cause = "Slurm's shortest time limit is one minute";
            (self.tell)(&format!("warning: {} is too short for any job; {cause}", grant.title()));
        }
        Ok(grant)
    }

    pub fn approve(&self, id: &str) -> Result<Grant> {
        let policy = &Loaded::live(None)?.policy;
        self.change(id, |grant| {
            let (title, state) = (grant.title(), grant.state(Timestamp::now()));
            let is_waiting = state == State::Waiting;
            ensure!(is_waiting, "{title} is {}, and does not wait for approval", state.name());
            let verdict = self.may_approve(grant).and_then(|()| needs_approver(policy, grant));
            self.record_if_refused(grant, verdict)?;
            grant.approved_by = Some(self.caller.person.clone());
            Ok(give(grant)?)
        })
    }

    fn may_approve(&self, grant: &Grant) -> Result<()> {
        self.caller.require_name()?;
        let Grant { asked_by, user, .. } = grant;
        ensure!(!self.caller.is(asked_by), "you asked for it, so somebody else has to approve");
        ensure!(!self.caller.is(user), "it is for you, so somebody else has to approve");
        let groups = [Role::Admin, Role::Steward].map(Role::group);
        let is_approver = self.caller.is_in_any(&groups)?;
        ensure!(is_approver, "an approver has to be in group {}", groups.join(" or "));
        Ok(())
    }

    /// Revokes even without a record, as a full audit log must not keep anybody's access alive.
    pub fn revoke(&self, id: &str) -> Result<Grant> {
        self.change(id, |grant| {
            let (now, person) = (Timestamp::now(), &self.caller.person);
            let state = grant.state(now);
            ensure!(!state.is_over(), "{} is {} already", grant.title(), state.name());
            (grant.revoked_by, grant.until) = (Some(person.clone()), grant.until.map(|_| now));
            if let Err(error) = record(grant, GrantStep::Revoke, format!("{person} revokes")) {
                (self.tell)(&format!("the revocation is not in the audit log: {error}"));
            }
            Ok(())
        })
    }

    fn change(&self, id: &str, change: impl FnOnce(&mut Grant) -> Result<()>) -> Result<Grant> {
        self.ledger.update(|grants| {
            let grant = grants.iter_mut().find(|grant| grant.id.eq_ignore_ascii_case(id.trim()));
            let unknown = || format!("there is no grant {}; see `sguard grant list`", quoted(id));
            let grant = grant.with_context(unknown)?;
            change(grant).map(|()| grant.clone())
        })
    }

    fn record_if_refused<T>(&self, grant: &Grant, verdict: Result<T>) -> Result<T> {
        verdict.or_else(|cause| {
            let (title, subject) = (grant.title(), grant.subject());
            let message = format!("refused {title}, {subject}, to {}: {cause}", self.caller.person);
            admin::note(Record::of_grant(grant, GrantStep::Refuse, Outcome::Failure, message)?)?;
            bail!("{subject} is refused: {cause}")
        })
    }

    /// Returns once slurmctld decides new submissions with the grant as it is now.
    pub fn wait_for_effect(&self, grant: &Grant) -> Result<()> {
        let Some(permit) = grant.permit() else { return Ok(()) };
        let is_published = || {
            read_snapshot(&self.snapshot)
                .is_ok_and(|it| it.permits.values().flatten().any(|it| *it == permit))
        };
        let has_stopped = || !Daemon::Controld.is_running().unwrap_or(false);
        poll(PUBLISH_TIMEOUT, || (is_published() || has_stopped()).then_some(()));
        ensure!(
            is_published(),
            "the change is saved, but reaches submissions and running jobs only when sguard-controld runs"
        );
        thread::sleep(PLUGIN_DELAY);
        Ok(())
    }
}

fn class_named(policy: &Policy, name: &str) -> Result<ClassName> {
    let found = policy.classes.keys().find(|it| it.as_str().eq_ignore_ascii_case(name.trim()));
    found.cloned().with_context(|| {
        let nearest =
            nearest(name, policy.classes.keys().map(ClassName::as_str)).unwrap_or_default();
        format!("there is no class {}; the nearest is \"{nearest}\"", quoted(name))
    })
}

/// An error if the policy does not allow such a grant at all.
fn needs_approver(policy: &Policy, grant: &Grant) -> Result<bool> {
    let class = policy.classes.get(&grant.class).context("the policy no longer has the class")?;
    let (key, limit, unit_seconds) = match grant.is_override {
        true => ("max_override_hours", i64::from(policy.grants.max_override_hours), 3600),
        false => ("max_days", i64::from(policy.grants.max_days), 86_400),
    };
    ensure!(grant.is_override || class.has_members(), "the class is open to everyone");
    let (name, rule, has_rule) = (&grant.class, grant.rule.key(), class.sets(grant.rule));
    ensure!(has_rule, "class \"{name}\" has no {rule}, so there is nothing to set aside");
    let is_within_limit = grant.seconds <= limit * unit_seconds;
    ensure!(is_within_limit, "it is longer than {key} = {limit} under [grants]");
    if let Some(max_time) = class.max_time.filter(|_| grant.rule == Waivable::MaxTime) {
        ensure!(
            TimeLimit::at_most(SignedDuration::from_secs(grant.seconds)) > Some(max_time),
            "a job must end before the override does, so the override has to be longer than max_time, which is {max_time}"
        );
    }
    Ok(class.second_approver)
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
