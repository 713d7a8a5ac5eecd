//! Grants, and what came into the stores, left them or was deleted.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;
use serde::Serialize;
use sguard_audit::Event;
use sguard_audit::event::{Command, GrantStep, Override, Verify};
use sguard_state::grant::Grant;
use sguard_types::Waivable;
use sguard_types::text::quoted;

use crate::exceptions::{Exception, Exceptions, Kind};
use crate::jobs::Jobs;
use crate::line::Line;
use crate::{Period, Site};

#[derive(Serialize)]
pub struct GrantUse {
    pub id: String,
    pub user: String,
    pub class: String,
    /// What an override sets aside; `None` for a grant.
    pub rule: Option<Waivable>,
    pub reason: String,
    pub asked_by: String,
    pub approved_by: Option<String>,
    pub revoked_by: Option<String>,
    pub asked_at: Timestamp,
    pub until: Option<Timestamp>,
    /// The state today.
    pub state: &'static str,
    /// The jobs that started under the grant in the period.
    pub jobs: u64,
}

#[derive(Serialize)]
pub struct Step {
    pub time: Timestamp,
    /// `grant`, `role`, `lineage`, or another of `sguard data`'s commands.
    pub topic: &'static str,
    pub event: &'static str,
    pub id: String,
    pub succeeded: bool,
    pub user: String,
    pub stores: Vec<String>,
    pub text: String,
}

/// A store as today's policy has it, with what could write to it in the period.
#[derive(Default, Serialize)]
pub struct StoreUse {
    pub store: String,
    pub class: Option<String>,
    pub retention_days: Option<u32>,
    pub legal_hold: Option<String>,
    pub jobs: u64,
    pub users: BTreeSet<String>,
    /// The other stores that those jobs could read.
    pub inputs: BTreeSet<String>,
}

#[derive(Default)]
pub struct Governance {
    /// The latest terms of each grant, with their time.
    terms: BTreeMap<String, (Timestamp, Grant)>,
    uses: BTreeMap<String, u64>,
    pub steps: Vec<Step>,
}

impl Governance {
    pub fn see(&mut self, line: &Line, period: &Period) {
        if let Some(terms) = line.event.grant_terms().filter(|_| line.is_success())
            && self.terms.get(&terms.id).is_none_or(|(time, _)| *time <= line.time)
        {
            self.terms.insert(terms.id.clone(), (line.time, terms.clone()));
        }
        let of_data = |step, id| (line.action().name(), step, id);
        let (topic, event, id): (_, &str, Option<&String>) = match &line.event {
            _ if !period.contains(line.time) => return,
            Event::Grant(it) if it.event == GrantStep::Use => {
                return *self.uses.entry(it.grant.clone()).or_default() += 1;
            }
            Event::Grant(it) => ("grant", it.event.into(), Some(&it.grant)),
            Event::Override(it @ Override::Give { grant, .. }) => ("grant", it.into(), Some(grant)),
            Event::Command(_) if !line.is_success() => ("role", "", None),
            Event::Command(Command::Finished { result_of, .. }) if result_of == "data lineage" => {
                ("lineage", "", None)
            }
            Event::Ingest(it) => of_data(it.into(), it.subject()),
            Event::Verify(it @ (Verify::Refuse { subject } | Verify::End { subject, .. })) => {
                of_data(it.into(), subject.as_ref())
            }
            Event::Scan(it) => of_data(it.into(), None),
            Event::Export(it) => of_data(it.into(), it.subject()),
            Event::Expire(it) => of_data(it.into(), it.subject()),
            _ => return,
        };
        self.steps.push(Step {
            time: line.time,
            topic,
            event,
            id: id.cloned().unwrap_or_default(),
            succeeded: line.is_success(),
            user: line.user().to_owned(),
            stores: line.stores().collect(),
            text: line.message.to_string(),
        });
    }

    /// Makes the user of each grant that holds today a member of its class.
    pub fn add_members(&self, site: &mut Site) {
        let holds = |it: &&Grant| it.rule == Waivable::Members && it.until > Some(site.now);
        for Grant { class, user, .. } in self.terms.values().map(|(_, it)| it).filter(holds) {
            site.members.entry(class.to_string()).and_modify(|it| _ = it.insert(user.name.clone()));
        }
    }

    /// The grants and overrides that overlap the period.
    pub fn grants(&self, site: &Site) -> Vec<GrantUse> {
        let touches = |(last, it): &&(Timestamp, Grant)| {
            it.asked_at < site.period.until && it.until.unwrap_or(*last) >= site.period.from
        };
        let rows = self.terms.values().filter(touches).map(|(_, it)| GrantUse {
            id: it.id.clone(),
            user: it.user.name.clone(),
            class: it.class.to_string(),
            rule: it.is_override.then_some(it.rule),
            reason: it.reason.clone(),
            asked_by: it.asked_by.name.clone(),
            approved_by: it.approved_by.as_ref().map(|person| person.name.clone()),
            revoked_by: it.revoked_by.as_ref().map(|person| person.name.clone()),
            asked_at: it.asked_at,
            until: it.until,
            state: match it.until {
                _ if it.revoked_by.is_some() => "revoked",
                Some(until) if until > site.now => "active",
                Some(_) => "expired",
                None if it.closed_at.is_some() => "lapsed",
                None => "waiting",
            },
            jobs: self.uses.get(&it.id).copied().unwrap_or(0),
        });
        let mut rows = Vec::from_iter(rows);
        rows.sort_by_key(|it| (it.rule.is_none(), it.asked_at));
        rows
    }
}

/// Each sensitive store of today's policy that sguard does not keep from users outside jobs.
pub fn add_open_stores(site: &Site, exceptions: &mut Exceptions) {
    let Some(policy) = &site.policy else { return };
    let open = policy.stores.iter().filter(|(_, it)| it.source.is_none() && policy.is_secret(it));
    for (name, store) in open {
        let by_server =
            "has closed_by_server: the site says that its file server keeps it from login hosts";
        let no_source = "has no source, so users reach it outside jobs";
        let state = if store.closed_by_server { by_server } else { no_source };
        let text = format!("store {} {state}", quoted(name));
        exceptions.add(Exception::new(Kind::OpenStore, None, "", text));
    }
}

pub fn stores(site: &Site, jobs: &Jobs) -> Vec<StoreUse> {
    let mut stores = BTreeMap::<&str, StoreUse>::new();
    for (name, store) in site.policy.iter().flat_map(|policy| &policy.stores) {
        let row = stores.entry(name).or_default();
        row.class = Some(store.class.to_string());
        row.retention_days = store.stewardship.retention_days;
        row.legal_hold.clone_from(&store.stewardship.legal_hold);
    }
    for (profile, count, _) in &jobs.by_profile {
        for name in &profile.writable {
            let row = stores.entry(name).or_default();
            row.jobs += count;
            row.users.insert(profile.user.clone());
            row.inputs.extend(profile.readable.iter().filter(|it| *it != name).cloned());
        }
    }
    stores.into_iter().map(|(name, row)| StoreUse { store: name.to_owned(), ..row }).collect()
}
