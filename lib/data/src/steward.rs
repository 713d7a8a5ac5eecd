//! Who may work on which store, and the audit record of each step.

use std::fmt::Display;

use anyhow::{Error, Result, anyhow, ensure};
use sguard_access::caller::Caller;
use sguard_access::roles::Role;
use sguard_audit::{Event, Outcome, Record, admin};
use sguard_policy::{Policy, Store};
use sguard_state::paths;
use sguard_types::text::{listed, printable, quoted};

use crate::{OpenStore, store};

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
        ensure!(self.caller.is_in_any(&[role])?, "only somebody in group {role} may do this");
        let Some(groups) = &store.stewardship.stewards else { return Ok(()) };
        let is_steward = self.caller.is_in_any(groups)?;
        ensure!(is_steward, "the store's stewards are those in {}", listed(groups));
        Ok(())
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

    pub fn own_stores(&self) -> impl Iterator<Item = (&str, &Store)> {
        let own = self.policy.stores.iter().filter(|(_, store)| self.may_open(store).is_ok());
        own.map(|(name, store)| (name.as_str(), store))
    }

    pub fn open_store(&self, name: &str) -> Result<OpenStore<'_>> {
        let (name, store) = store::named(&self.policy, name)?;
        self.may_open(store).map_err(|cause| self.refuse(name, None, cause))?;
        OpenStore::open(&self.policy, name)
    }

    pub fn refuse(&self, store: &str, id: Option<&str>, cause: impl Display) -> Error {
        self.record_refusal(store, id, &cause).err().unwrap_or_else(|| anyhow!("{cause:#}"))
    }

    /// The audit log gets `cause`, so it must name no file.
    pub fn record_refusal(&self, store: &str, id: Option<&str>, cause: impl Display) -> Result<()> {
        let subject = id.map_or_else(|| format!("store {}", quoted(store)), String::from);
        let event = (self.refusal)(id.map(String::from));
        self.note(store, event, false, &format!("refused for {subject}: {cause:#}"))
    }

    /// For what has happened either way.
    pub fn note(&self, store: &str, event: Event, is_success: bool, text: &str) -> Result<()> {
        Ok(admin::note(self.draft(store, event, is_success, text)?)?)
    }

    /// For what must not go on unless its record is on disk.
    pub fn record(&self, store: &str, event: Event, is_success: bool, text: &str) -> Result<()> {
        Ok(admin::keep(self.draft(store, event, is_success, text)?)?)
    }

    pub fn draft(&self, store: &str, event: Event, is_success: bool, text: &str) -> Result<Record> {
        let mut record = admin::draft(event, Outcome::of(is_success), text.into())?;
        record.class = self.policy.stores.get(store).map(|store| store.class.to_string());
        record.stores = vec![printable(store, 200)];
        record.policy = Some(self.policy.digest.clone());
        Ok(record)
    }
}
