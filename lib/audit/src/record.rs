//! One thing that happened. Field names follow the Elastic Common Schema where it has one.

use std::io;
use std::ops::Deref;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use sguard_state::format::AUDIT_RECORD;
use sguard_state::grant::Grant;
use sguard_state::job_record::JobRecord;

use crate::event::{Action, Event, GrantEvent, GrantStep, Override};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Outcome {
    Success,
    Failure,
}

impl Outcome {
    pub fn of(is_success: bool) -> Self {
        if is_success { Self::Success } else { Self::Failure }
    }
}

/// A record has no field for a job's name, comment or arguments: they can hold the data being guarded.
/// A reader of many records can choose types for the strings and the details that borrow from the line.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Record<S = String, D = Value> {
    #[serde(rename = "sguard.version")]
    pub version: u32,
    #[serde(rename = "@timestamp")]
    pub time: Timestamp,
    #[serde(rename = "event.id")]
    pub id: S,
    #[serde(rename = "event.action")]
    action: Action,
    #[serde(rename = "event.outcome")]
    pub outcome: Outcome,
    pub message: S,
    #[serde(rename = "user.id", skip_serializing_if = "Option::is_none")]
    pub uid: Option<S>,
    #[serde(rename = "user.name", skip_serializing_if = "Option::is_none")]
    pub user: Option<S>,
    #[serde(rename = "sguard.job", skip_serializing_if = "Option::is_none")]
    pub job: Option<u32>,
    #[serde(rename = "sguard.restart", skip_serializing_if = "Option::is_none")]
    pub restart: Option<u32>,
    /// The `id` of the job's submit record.
    #[serde(rename = "sguard.submission", skip_serializing_if = "Option::is_none")]
    pub submission: Option<S>,
    #[serde(rename = "sguard.account", skip_serializing_if = "Option::is_none")]
    pub account: Option<S>,
    #[serde(rename = "sguard.class", skip_serializing_if = "Option::is_none")]
    pub class: Option<S>,
    /// The digest of the policy in force.
    #[serde(rename = "sguard.policy", skip_serializing_if = "Option::is_none")]
    pub policy: Option<S>,
    /// The policy's keys that the request broke. If it succeeded, observe mode let it through.
    #[serde(rename = "sguard.rules", default, skip_serializing_if = "Vec::is_empty")]
    pub rules: Vec<S>,
    /// The names of the stores that the event is about.
    #[serde(rename = "sguard.stores", default, skip_serializing_if = "Vec::is_empty")]
    pub stores: Vec<S>,
    /// Kept as JSON, so that a record of a later release is read whole.
    #[serde(rename = "sguard.details", skip_serializing_if = "Option::is_none")]
    details: Option<D>,
}

impl<S: Deref<Target = str>, D> Record<S, D> {
    pub fn action(&self) -> Action {
        self.action
    }

    pub fn details(&self) -> Option<&D> {
        self.details.as_ref()
    }

    pub fn is_success(&self) -> bool {
        self.outcome == Outcome::Success
    }

    pub fn user_or_uid(&self) -> Option<&str> {
        self.user.as_deref().or(self.uid.as_deref())
    }
}

impl Record {
    pub fn of_job(
        job: &JobRecord,
        event: Event,
        outcome: Outcome,
        message: String,
    ) -> io::Result<Self> {
        let mut record = Self::new(event, outcome, message)?;
        (record.uid, record.user) = (Some(job.uid.to_string()), job.user.clone());
        (record.job, record.restart) = (Some(job.run.job.get()), Some(job.run.restart));
        record.submission.clone_from(&job.submission);
        record.class = job.class.as_ref().map(ToString::to_string);
        Ok(record)
    }

    /// A record about a grant or an override, in the name of the user who gets it.
    pub fn of_grant(
        terms: &Grant,
        step: GrantStep,
        outcome: Outcome,
        message: String,
    ) -> io::Result<Self> {
        let (grant, user) = (terms.id.clone(), &terms.user);
        let event = match step {
            GrantStep::Give if terms.is_override => {
                Event::Override(Override::Give { grant, terms: terms.clone() })
            }
            _ => Event::Grant(GrantEvent { event: step, grant, terms: Some(terms.clone()) }),
        };
        let mut record = Self::new(event, outcome, message)?;
        (record.uid, record.user) = (Some(user.uid.to_string()), Some(user.name.clone()));
        record.class = Some(terms.class.to_string());
        Ok(record)
    }

    /// A record of this moment, with a random id.
    pub fn new(event: Event, outcome: Outcome, message: String) -> io::Result<Self> {
        Ok(Self {
            version: AUDIT_RECORD.newest,
            time: Timestamp::now(),
            id: hex::encode(sguard_sys::random::<16>()?),
            action: Action::from(&event),
            outcome,
            message,
            uid: None,
            user: None,
            job: None,
            restart: None,
            submission: None,
            account: None,
            class: None,
            policy: None,
            rules: Vec::new(),
            stores: Vec::new(),
            details: event.details()?,
        })
    }

    /// Decodes the details, which [`Self::action`] need not.
    pub fn event(&self) -> Event {
        Event::decode(self.action, self.details().unwrap_or(&Value::Null))
    }

    /// For a writer that learns the details only after it has made the record.
    pub fn set_event(&mut self, event: Event) -> io::Result<()> {
        (self.action, self.details) = (Action::from(&event), event.details()?);
        Ok(())
    }

    /// Adds the person behind an `sguard` command to the details, whatever the event.
    pub fn set_login(&mut self, login_uid: Option<u32>, sudo_uid: Option<u32>) {
        let details = self.details.get_or_insert_default();
        (details["login_uid"], details["sudo_uid"]) = (login_uid.into(), sudo_uid.into());
    }
}
