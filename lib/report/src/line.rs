//! What the report reads of a record, borrowed from its line. Millions pass through here.

use std::borrow::Cow;
use std::collections::BTreeMap;

use jiff::Timestamp;
use serde::Deserialize;
use serde::de::IgnoredAny;
use sguard_audit::{Action, Outcome};

/// serde borrows for a `Cow` only if that is a field's whole type.
#[derive(Deserialize)]
pub struct Text<'l>(#[serde(borrow)] Cow<'l, str>);

impl std::ops::Deref for Text<'_> {
    type Target = str;

    fn deref(&self) -> &str {
        &self.0
    }
}

#[derive(Deserialize)]
pub struct Line<'l> {
    #[serde(rename = "@timestamp")]
    pub time: Timestamp,
    #[serde(rename = "event.action")]
    pub action: Action,
    #[serde(rename = "event.outcome")]
    pub outcome: Outcome,
    #[serde(borrow)]
    pub message: Text<'l>,
    #[serde(rename = "user.id")]
    uid: Option<Text<'l>>,
    #[serde(rename = "user.name")]
    user: Option<Text<'l>>,
    #[serde(rename = "sguard.job")]
    pub job: Option<u32>,
    #[serde(rename = "sguard.restart")]
    pub restart: Option<u32>,
    #[serde(rename = "sguard.submission")]
    pub submission: Option<Text<'l>>,
    #[serde(rename = "sguard.account")]
    pub account: Option<Text<'l>>,
    #[serde(rename = "sguard.class")]
    pub class: Option<Text<'l>>,
    #[serde(rename = "sguard.policy")]
    pub policy: Option<Text<'l>>,
    #[serde(rename = "sguard.rules", default)]
    pub rules: Vec<Text<'l>>,
    #[serde(rename = "sguard.stores", default)]
    pub stores: Vec<Text<'l>>,
    #[serde(rename = "sguard.details", default)]
    pub details: Details<'l>,
}

impl Line<'_> {
    pub fn is_success(&self) -> bool {
        self.outcome == Outcome::Success
    }

    /// Of a start: each store that is not hidden from the job.
    pub fn readable_stores(&self) -> impl Iterator<Item = String> {
        self.stores.iter().chain(&self.details.other_stores).map(|name| name.to_string())
    }

    pub fn user(&self) -> &str {
        self.user.as_deref().or(self.uid.as_deref()).unwrap_or_default()
    }
}

/// Each action has some of them.
#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Details<'l> {
    #[serde(borrow)]
    pub event: Option<Text<'l>>,
    pub node: Option<Text<'l>>,
    pub node_count: u32,
    pub partition: Option<Text<'l>>,
    pub region: Option<Text<'l>>,
    pub agreement: Option<Agreement<'l>>,
    pub mode: Option<Text<'l>>,
    pub sensitive: bool,
    pub protections: Option<Protections<'l>>,
    pub gpus_to_wipe: Option<IgnoredAny>,
    pub scratch: Option<Scratch<'l>>,
    pub gpus: Vec<IgnoredAny>,
    pub milliseconds: Option<u64>,
    #[serde(rename = "final")]
    pub is_final: bool,
    pub packets: u64,
    pub count: u64,
    pub bytes: u64,
    pub cut: bool,
    pub slurm_bytes: u64,
    pub text_bytes: Option<u64>,
    pub sent_from: Option<Text<'l>>,
    pub sender_job: Option<u32>,
    pub sender_class: Option<Text<'l>>,
    pub canary: bool,
    pub admin: Option<u32>,
    pub previous: Option<Text<'l>>,
    pub health_mode: Option<Text<'l>>,
    pub observed: Vec<Text<'l>>,
    pub observed_count: usize,
    pub writable_stores: Vec<Text<'l>>,
    pub other_stores: Vec<Text<'l>>,
    pub from_stores: Vec<Text<'l>>,
    pub result_of: Option<Text<'l>>,
    pub grant: Option<Text<'l>>,
    pub terms: Option<Box<Terms>>,
    /// The id of an ingest, an export or a list.
    pub subject: Option<Text<'l>>,
    pub origin: Option<Text<'l>>,
    pub asked_by: Option<Text<'l>>,
    pub approved_by: Option<Text<'l>>,
    pub to_store: Option<Text<'l>>,
    pub as_of: Option<Timestamp>,
    pub checksums: Vec<Text<'l>>,
    pub node_meets: Option<IgnoredAny>,
    pub meets: Vec<String>,
    pub lacks: BTreeMap<String, String>,
    pub changes: Vec<IgnoredAny>,
    pub image: Option<Text<'l>>,
    pub digest: Option<Text<'l>>,
    pub key: Option<Text<'l>>,
}

impl Details<'_> {
    /// Of a start: whether the job owes this node a receipt.
    pub fn needs_receipt(&self) -> bool {
        let wipes = |it: &Protections| !["none", "plain"].contains(&&*it.scratch);
        self.sensitive
            || self.gpus_to_wipe.is_some()
            || self.protections.as_ref().is_some_and(wipes)
    }
}

#[derive(Deserialize)]
pub struct Agreement<'l> {
    #[serde(borrow)]
    pub id: Text<'l>,
    pub expires: Timestamp,
}

#[derive(Deserialize)]
pub struct Protections<'l> {
    #[serde(borrow)]
    scratch: Text<'l>,
    pub confine: bool,
}

#[derive(Deserialize)]
pub struct Scratch<'l> {
    #[serde(borrow)]
    pub method: Option<Text<'l>>,
}

/// Of a grant or an override.
#[derive(Clone, Deserialize)]
pub struct Terms {
    pub id: String,
    pub user: Named,
    pub class: String,
    pub rule: String,
    pub is_override: bool,
    pub reason: String,
    pub asked_by: Named,
    pub asked_at: Timestamp,
    pub approved_by: Option<Named>,
    pub until: Option<Timestamp>,
    pub revoked_by: Option<Named>,
    pub closed_at: Option<Timestamp>,
}

#[derive(Clone, Deserialize)]
pub struct Named {
    pub name: String,
}
