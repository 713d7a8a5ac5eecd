//! Grants, and what came into the stores, left them or was deleted.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;
use serde::Serialize;
use sguard_audit::Action;
use sguard_types::text::quoted;

use crate::exceptions::{Exception, Exceptions, Kind};
use crate::gather::Site;
use crate::jobs::Jobs;
use crate::line::{Line, Terms};
use crate::model::Period;

#[derive(Serialize)]
pub struct GrantUse {
    pub id: String,
    pub user: String,
    pub class: String,
    /// What an override sets aside; `None` for a grant.
    pub rule: Option<String>,
    pub reason: String,
    pub asked_by: String,
    pub approved_by: Option<String>,
    pub revoked_by: Option<String>,
    pub asked_at: Timestamp,
    pub until: Option<Timestamp>,
    /// Today.
    pub state: &'static str,
    /// Those that started on it in the period.
    pub jobs: u64,
}

#[derive(Serialize)]
pub struct Step {
    pub time: Timestamp,
    /// `grant`, `role`, `lineage`, or another of `sguard data`'s commands.
    pub topic: String,
    pub event: String,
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
    terms: BTreeMap<String, (Timestamp, Terms)>,
    uses: BTreeMap<String, u64>,
    pub steps: Vec<Step>,
}

impl Governance {
    pub fn see(&mut self, line: &Line, period: &Period) {
        let (details, event) = (&line.details, line.details.event.as_deref().unwrap_or_default());
        if let Some(terms) = details.terms.as_deref().filter(|_| line.is_success())
            && self.terms.get(&terms.id).is_none_or(|(time, _)| *time <= line.time)
        {
            self.terms.insert(terms.id.clone(), (line.time, terms.clone()));
        }
        let id = details.grant.as_deref().or(details.subject.as_deref()).unwrap_or_default();
        let topic = match line.action {
            _ if !period.contains(line.time) => return,
            Action::Grant if event == "use" => {
                return *self.uses.entry(id.to_owned()).or_default() += 1;
            }
            Action::Grant | Action::Override if details.grant.is_some() => "grant".into(),
            Action::Command if !line.is_success() => "role".into(),
            Action::Command if details.result_of.as_deref() == Some("data lineage") => {
                "lineage".into()
            }
            Action::Ingest | Action::Verify | Action::Scan | Action::Export | Action::Expire => {
                line.action.name().into()
            }
            _ => return,
        };
        self.steps.push(Step {
            time: line.time,
            topic,
            event: event.to_owned(),
            id: id.to_owned(),
            succeeded: line.is_success(),
            user: line.user().to_owned(),
            stores: line.stores.iter().map(|name| name.to_string()).collect(),
            text: line.message.to_string(),
        });
    }

    /// The class and the user of each grant that holds at `now`.
    pub fn members(&self, now: Timestamp) -> impl Iterator<Item = (&str, &str)> {
        let held =
            self.terms.values().filter(move |(_, it)| it.rule == "members" && it.until > Some(now));
        held.map(|(_, it)| (it.class.as_str(), it.user.name.as_str()))
    }

    /// Those that touch the period.
    pub fn grants(&self, site: &Site) -> Vec<GrantUse> {
        let touches = |(last, it): &&(Timestamp, Terms)| {
            it.asked_at < site.period.until && it.until.unwrap_or(*last) >= site.period.from
        };
        let rows = self.terms.values().filter(touches).map(|(_, it)| GrantUse {
            id: it.id.clone(),
            user: it.user.name.clone(),
            class: it.class.clone(),
            rule: it.is_override.then(|| it.rule.clone()),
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
        let state = match store.closed_by_server {
            true => {
                "has closed_by_server: the site says that its file server keeps it from login hosts"
            }
            false => "has no source, so users reach it outside jobs",
        };
        let text = format!("store {} {state}", quoted(name));
        exceptions.add(Exception::new(Kind::OpenStore, None, "", text));
    }
}

pub fn stores(site: &Site, jobs: &Jobs) -> Vec<StoreUse> {
    let mut stores = BTreeMap::<&str, StoreUse>::new();
    for (name, store) in site.policy.iter().flat_map(|policy| &policy.stores) {
        let row = stores.entry(name).or_default();
        (row.class, row.retention_days) =
            (Some(store.class.to_string()), store.stewardship.retention_days);
        row.legal_hold.clone_from(&store.stewardship.legal_hold);
    }
    for (profile, count, _) in jobs.by_profile() {
        for name in &profile.writable {
            let row = stores.entry(name).or_default();
            row.jobs += count;
            row.users.insert(profile.user.clone());
            row.inputs.extend(profile.readable.iter().filter(|it| *it != name).cloned());
        }
    }
    stores.into_iter().map(|(name, row)| StoreUse { store: name.to_owned(), ..row }).collect()
}
