//! Who may give, approve and revoke what. Each step is on record before it takes effect.

use std::path::PathBuf;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use jiff::{SignedDuration, Timestamp};
use sguard_access::caller::Caller;
use sguard_access::grants::{Grant, Ledger, State};
use sguard_access::roles::Role;
use sguard_audit::Outcome;
use sguard_policy::Policy;
use sguard_policy_file::Loaded;
use sguard_policy_file::snapshot::read_snapshot;
use sguard_slurm_config::SlurmConf;
use sguard_state::daemon::Daemon;
use sguard_state::paths;
use sguard_sys::users::{self, Person};
use sguard_types::text::quoted;
use sguard_types::{ClassName, TimeLimit, Waivable};

use crate::trail;

const PATIENCE: Duration = Duration::from_secs(20);
/// The plugin looks for a new snapshot twice in this time.
const FOLLOWING: Duration = Duration::from_millis(250);
/// The snapshot holds them all, and slurmctld reads that.
const MOST_OPEN: usize = 1000;

pub struct Wish {
    pub user: String,
    pub class: ClassName,
    pub rule: Waivable,
    pub is_override: bool,
    pub time: SignedDuration,
    pub reason: String,
}

pub struct Desk<'c> {
    pub ledger: Ledger,
    snapshot: PathBuf,
    caller: &'c Caller,
}

impl<'c> Desk<'c> {
    pub fn open(caller: &'c Caller) -> Result<Self> {
        let conf = SlurmConf::here()?;
        let snapshot = paths::snapshot(conf.state_save_location());
        ensure!(snapshot.exists(), "grants are kept on the controller; run this there, with sudo");
        trail::require()?;
        Ok(Self { ledger: Ledger::of(&conf)?, snapshot, caller })
    }

    pub fn ask(&self, wish: impl FnOnce(&Policy) -> Result<Wish>) -> Result<Grant> {
        let policy = Loaded::live(None)?.policy;
        let Wish { user, class, rule, is_override, time, reason } = wish(&policy)?;
        let uid =
            users::uid_of(&user)?.with_context(|| format!("there is no user {}", quoted(&user)))?;
        let mut grant = Grant {
            id: hex::encode(sguard_sys::random::<4>()?),
            user: Person::with_uid(uid),
            class,
            rule,
            is_override,
            reason,
            seconds: time.as_secs(),
            asked_by: self.caller.person.clone(),
            asked_at: Timestamp::now(),
            approved_by: None,
            until: None,
            revoked_by: None,
            closed_at: None,
        };
        let waits =
            self.judged(&grant, needs_approver(&policy, &grant))? || self.caller.is(&grant.user);
        // Plain root could be the very person who then approves.
        if waits || is_override {
            self.judged(&grant, self.caller.require_name().map_err(Into::into))?;
        }
        if time < SignedDuration::from_secs(70) {
            eprintln!(
                "sguard: warning: it is too short for a job, whose least time limit is a minute"
            );
        }
        self.ledger.update(|grants| {
            let open = grants.iter().filter(|it| !it.state(grant.asked_at).is_over()).count();
            ensure!(open < MOST_OPEN, "{MOST_OPEN} grants are open; revoke some, or use a group");
            match waits {
                true => record(&grant, "ask", format!("{} asks for", grant.asked_by))?,
                false => give(&mut grant)?,
            }
            grants.push(grant.clone());
            Ok(grant)
        })
    }

    pub fn approve(&self, id: &str) -> Result<Grant> {
        let policy = Loaded::live(None)?.policy;
        self.change(id, |grant| {
            let state = grant.state(Timestamp::now());
            ensure!(
                state == State::Waiting,
                "{} is {}, and waits for nobody",
                grant.title(),
                state.name()
            );
            self.judged(
                grant,
                self.may_approve(grant).and_then(|()| needs_approver(&policy, grant)),
            )?;
            grant.approved_by = Some(self.caller.person.clone());
            give(grant)
        })
    }

    fn may_approve(&self, grant: &Grant) -> Result<()> {
        self.caller.require_name()?;
        ensure!(
            !self.caller.is(&grant.asked_by),
            "you asked for it, so somebody else has to approve"
        );
        ensure!(!self.caller.is(&grant.user), "it is for you, so somebody else has to approve");
        let groups = [Role::Admin, Role::Steward].map(Role::group);
        ensure!(
            self.caller.is_in_any(&groups)?,
            "an approver has to be in group {}",
            groups.join(" or ")
        );
        Ok(())
    }

    pub fn revoke(&self, id: &str) -> Result<Grant> {
        self.change(id, |grant| {
            let now = Timestamp::now();
            ensure!(
                !grant.state(now).is_over(),
                "{} is {} already",
                grant.title(),
                grant.state(now).name()
            );
            (grant.revoked_by, grant.until) =
                (Some(self.caller.person.clone()), grant.until.map(|_| now));
            // A log that is full keeps nobody's access alive.
            if let Err(error) = record(grant, "revoke", format!("{} revokes", self.caller.person)) {
                eprintln!("sguard: this is not in the audit log: {error}");
            }
            Ok(())
        })
    }

    fn change(&self, id: &str, change: impl FnOnce(&mut Grant) -> Result<()>) -> Result<Grant> {
        self.ledger.update(|grants| {
            let grant = grants.iter_mut().find(|grant| grant.id.eq_ignore_ascii_case(id.trim()));
            let grant = grant.with_context(|| {
                format!("there is no grant {}; see `sguard grant list`", quoted(id))
            })?;
            change(grant).map(|()| grant.clone())
        })
    }

    /// Puts a refusal on record.
    fn judged<T>(&self, grant: &Grant, verdict: Result<T>) -> Result<T> {
        if let Err(cause) = &verdict {
            let message = format!(
                "refused {}, {}, to {}: {cause}",
                grant.title(),
                grant.subject(),
                self.caller.person
            );
            trail::keep(grant.record("refuse", Outcome::Failure, message)?)?;
        }
        verdict.with_context(|| format!("{} is refused", grant.subject()))
    }

    /// Returns once the next submission is judged with it.
    pub fn wait_for_effect(&self, grant: &Grant) -> Result<()> {
        let (Some(permit), started) = (grant.permit(), Instant::now()) else { return Ok(()) };
        let is_published = || {
            read_snapshot(&self.snapshot)
                .is_ok_and(|it| it.permits.values().flatten().any(|it| *it == permit))
        };
        while !is_published() {
            let is_coming = Daemon::Controld.is_running()? && started.elapsed() < PATIENCE;
            ensure!(
                is_coming,
                "it is stored, and reaches submissions and running jobs only when sguard-controld runs"
            );
            thread::sleep(Duration::from_millis(20));
        }
        thread::sleep(FOLLOWING);
        Ok(())
    }
}

/// An error if the policy does not allow such a grant at all.
fn needs_approver(policy: &Policy, grant: &Grant) -> Result<bool> {
    let (name, key) = (&grant.class, grant.rule.key());
    let class = policy.classes.get(name).context("the policy no longer has the class")?;
    ensure!(grant.is_override || class.has_members(), "the class is open to everyone");
    ensure!(
        class.sets(grant.rule),
        "class \"{name}\" has no {key}, so there is nothing to set aside"
    );
    let (most, unit, limit) = match grant.is_override {
        true => (policy.grants.max_override_hours, 3600, "max_override_hours"),
        false => (policy.grants.max_days, 86_400, "max_days"),
    };
    ensure!(
        grant.seconds <= i64::from(most) * unit,
        "it is longer than {limit} = {most} under [grants]"
    );
    if let Some(max) = class.max_time.filter(|_| grant.rule == Waivable::MaxTime) {
        ensure!(
            TimeLimit::at_most(SignedDuration::from_secs(grant.seconds)) > Some(max),
            "a job may not outlast it, so it has to last longer than max_time, which is {max}"
        );
    }
    Ok(class.second_approver)
}

fn give(grant: &mut Grant) -> Result<()> {
    grant.begin(Timestamp::now());
    let verb = match &grant.approved_by {
        Some(approver) => format!("{} and {approver} give", grant.asked_by),
        None => format!("{} gives", grant.asked_by),
    };
    record(grant, "give", verb)
}

fn record(grant: &Grant, event: &str, who_does: String) -> Result<()> {
    let until = grant.until.map(|until| format!(", until {until:.0}")).unwrap_or_default();
    let label = if grant.revoked_by.is_some() { "Its reason was" } else { "Reason" };
    let message = format!(
        "{who_does} {}: {}{until}. {label}: {}",
        grant.title(),
        grant.subject(),
        grant.reason
    );
    Ok(trail::keep(grant.record(event, Outcome::Success, message)?)?)
}
