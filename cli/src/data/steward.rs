//! Who may look after which store, and the record of each step.

use std::io;

use anyhow::{Result, ensure};
use serde::Serialize;
use serde_json::{Value, json};
use sguard_access::caller::Caller;
use sguard_access::roles::Role;
use sguard_audit::{Action, Outcome, Record};
use sguard_data::Place;
use sguard_policy::{Policy, Store};
use sguard_state::paths;
use sguard_types::text::{listed, printable, quoted};

use crate::trail;

pub struct Steward<'c> {
    pub caller: &'c Caller,
    pub policy: Policy,
    action: Action,
}

/// The file as it is. The last good policy may lack a hold that has just been written.
pub fn strict_policy() -> Result<Policy> {
    Ok(sguard_policy_file::load(&paths::policy())?)
}

/// The fields of both.
pub fn merged(mut details: Value, more: &impl Serialize) -> Value {
    if let (Value::Object(details), Value::Object(more)) = (&mut details, json!(more)) {
        details.extend(more);
    }
    details
}

impl<'c> Steward<'c> {
    pub fn new(caller: &'c Caller, action: Action) -> Result<Self> {
        trail::require()?;
        Ok(Self { caller, policy: strict_policy()?, action })
    }

    fn is_steward(&self, store: &Store) -> Result<()> {
        let role = Role::Steward.group();
        ensure!(self.caller.is_in_any(&[role])?, "only somebody in group {role} may do this");
        if let Some(groups) = &store.stewardship.stewards {
            ensure!(
                self.caller.is_in_any(groups)?,
                "the store's stewards are those in {}",
                listed(groups)
            );
        }
        Ok(())
    }

    /// Root could reach the files anyway, and so may do all but decide.
    fn may_tend(&self, store: &Store) -> Result<()> {
        if self.caller.is_limited { self.is_steward(store) } else { Ok(()) }
    }

    pub fn may_decide(&self, place: &Place) -> Result<()> {
        self.caller.require_name()?;
        self.is_steward(place.store)
    }

    pub fn own_stores(&self) -> impl Iterator<Item = (&str, &Store)> {
        let own = self.policy.stores.iter().filter(|(_, store)| self.may_tend(store).is_ok());
        own.map(|(name, store)| (name.as_str(), store))
    }

    pub fn place(&self, name: &str) -> Result<Place<'_>> {
        let (name, store) = Place::named(&self.policy, name)?;
        self.judged(name, None, self.may_tend(store))?;
        Ok(Place::open(&self.policy, name)?)
    }

    /// Puts a refusal on record. Its cause must name no file.
    pub fn judged<T>(&self, store: &str, id: Option<&str>, verdict: Result<T>) -> Result<T> {
        if let Err(cause) = &verdict {
            let subject = id.map_or_else(|| format!("store {}", quoted(store)), String::from);
            let message = format!("refused for {subject}: {cause}");
            self.record(
                store,
                Outcome::Failure,
                message,
                json!({ "event": "refuse", "subject": id }),
            )?;
        }
        verdict
    }

    pub fn draft(
        &self,
        store: &str,
        outcome: Outcome,
        message: String,
        details: Value,
    ) -> io::Result<Record> {
        let mut record = trail::by_admin(self.action, outcome, message, details)?;
        record.class = self.policy.stores.get(store).map(|store| store.class.to_string());
        (record.stores, record.policy) =
            (vec![printable(store, 200)], Some(self.policy.digest.clone()));
        Ok(record)
    }

    pub fn record(
        &self,
        store: &str,
        outcome: Outcome,
        message: String,
        details: Value,
    ) -> io::Result<()> {
        trail::keep(self.draft(store, outcome, message, details)?)
    }
}

pub fn outcome(is_well: bool) -> Outcome {
    if is_well { Outcome::Success } else { Outcome::Failure }
}
