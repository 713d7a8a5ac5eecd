//! Who may work on which store, and the audit record of each step.

use std::io;

use sguard_access::caller::Caller;
use sguard_access::roles::Role;
use sguard_audit::{Event, Outcome, Record, admin};
use sguard_policy::{Policy, Store};
use sguard_state::paths;
use sguard_types::text::{listed, printable, quoted};

use crate::error::ensure;
use crate::{Error, OpenStore, Result, store};

/// One audit record has room for the names of this many stores.
pub const MAX_RECORDED_STORES: usize = 20;

/// A caller who works on stores with root's rights, on a host that keeps an audit log.
pub struct Steward<'c> {
    pub caller: &'c Caller,
    pub policy: Policy,
    /// Makes the command's event for a refusal, from the id of what was refused.
    refusal: fn(Option<String>) -> Event,
}

/// The policy file as it is now. The last good policy could lack a legal hold that was just added.
pub fn current_policy() -> Result<Policy> {
    Ok(sguard_policy_file::load(&paths::policy())?)
}

impl<'c> Steward<'c> {
    pub fn new(caller: &'c Caller, refusal: fn(Option<String>) -> Event) -> Result<Self> {
        admin::require()?;
        Ok(Self { caller, policy: current_policy()?, refusal })
    }

    fn require_steward_of(&self, store: &Store) -> Result<()> {
        let role = Role::Steward.group();
        ensure(self.caller.is_in_any(&[role])?, Error::NotSteward(role))?;
        let Some(groups) = &store.stewardship.stewards else { return Ok(()) };
        ensure(self.caller.is_in_any(groups)?, Error::NotStewardOfStore(listed(groups)))
    }

    /// A caller with all of root's rights can reach the files anyway, and need not be a steward.
    fn may_open(&self, store: &Store) -> Result<()> {
        if self.caller.is_limited { self.require_steward_of(store) } else { Ok(()) }
    }

    /// Only a named steward of the store may approve an export or confirm a deletion.
    pub fn may_decide(&self, store: &OpenStore) -> Result<()> {
        self.caller.require_name()?;
        self.require_steward_of(store.config)
    }

    /// The stores that the caller may open.
    pub fn own_stores(&self) -> impl Iterator<Item = (&str, &Store)> {
        let own = self.policy.stores.iter().filter(|(_, store)| self.may_open(store).is_ok());
        own.map(|(name, store)| (name.as_str(), store))
    }

    pub fn open_store(&self, name: &str) -> Result<OpenStore<'_>> {
        let (name, store) = store::named(&self.policy, name)?;
        self.record_if_refused(name, None, self.may_open(store))?;
        OpenStore::open(&self.policy, name)
    }

    /// Returns `verdict`. An error in it goes into the audit log, and so must not name a file.
    pub fn record_if_refused<T>(
        &self,
        store: &str,
        id: Option<&str>,
        verdict: Result<T>,
    ) -> Result<T> {
        if let Err(cause) = &verdict {
            let subject = id.map_or_else(|| format!("store {}", quoted(store)), String::from);
            let event = (self.refusal)(id.map(String::from));
            self.record(store, event, Outcome::Failure, format!("refused for {subject}: {cause}"))?;
        }
        verdict
    }

    pub fn record(
        &self,
        store: &str,
        event: Event,
        outcome: Outcome,
        message: String,
    ) -> io::Result<()> {
        admin::keep(self.new_record(store, event, outcome, message)?)
    }

    pub fn new_record(
        &self,
        store: &str,
        event: Event,
        outcome: Outcome,
        message: String,
    ) -> io::Result<Record> {
        let mut record = admin::draft(event, outcome, message)?;
        record.class = self.policy.stores.get(store).map(|store| store.class.to_string());
        record.stores = vec![printable(store, 200)];
        record.policy = Some(self.policy.digest.clone());
        Ok(record)
    }
}
