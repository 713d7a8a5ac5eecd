//! A grant or an override, as the ledger and the audit log store it.

use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Serialize};
use sguard_sys::users::Person;
use sguard_types::{ClassName, Permit, Waivable};
use strum::IntoStaticStr;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Grant {
    pub id: String,
    pub user: Person,
    pub class: ClassName,
    pub rule: Waivable,
    pub is_override: bool,
    pub reason: String,
    pub seconds: i64,
    pub asked_by: Person,
    pub asked_at: Timestamp,
    pub approved_by: Option<Person>,
    /// The end, once the grant has taken effect. A revocation brings the end forward.
    pub until: Option<Timestamp>,
    pub revoked_by: Option<Person>,
    /// When the controller's daemon had recorded the end and cancelled the jobs.
    pub closed_at: Option<Timestamp>,
}

/// A grant lapses if nobody approves it within this time.
const LONGEST_WAIT: SignedDuration = SignedDuration::from_hours(7 * 24);

#[derive(Clone, Copy, Debug, PartialEq, Eq, IntoStaticStr)]
#[strum(serialize_all = "lowercase")]
pub enum State {
    Waiting,
    Active,
    Expired,
    Revoked,
    Lapsed,
}

impl State {
    pub fn name(self) -> &'static str {
        self.into()
    }

    pub fn is_over(self) -> bool {
        !matches!(self, Self::Waiting | Self::Active)
    }
}

impl Grant {
    pub fn state(&self, now: Timestamp) -> State {
        match self.until {
            _ if self.revoked_by.is_some() => State::Revoked,
            Some(until) if now < until => State::Active,
            Some(_) => State::Expired,
            None if now < self.asked_at + LONGEST_WAIT => State::Waiting,
            None => State::Lapsed,
        }
    }

    /// Puts the grant into effect. Its end is rounded up to a whole second.
    pub fn begin(&mut self, now: Timestamp) {
        self.until = Timestamp::from_second(now.as_second().saturating_add(self.seconds + 1)).ok();
    }

    pub fn permit(&self) -> Option<Permit> {
        let (id, class) = (self.id.clone(), self.class.clone());
        Some(Permit { id, class, rule: self.rule, until: self.until? })
    }

    /// Such as `class "phi" for student`.
    pub fn subject(&self) -> String {
        match self.is_override {
            true => format!("rule class.{}.{} for {}", self.class, self.rule.key(), self.user),
            false => format!("class \"{}\" for {}", self.class, self.user),
        }
    }

    pub fn title(&self) -> String {
        format!("{} {}", if self.is_override { "override" } else { "grant" }, self.id)
    }
}
