//! What the report reads of a record, borrowed from its line. Millions pass through here.

use std::borrow::Cow;

use jiff::Timestamp;
use serde::Deserialize;
use sguard_audit::{Action, Event, Outcome};

/// A string that is copied only if it has escapes. serde borrows for a `Cow` only if that is
/// a field's whole type.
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
    #[serde(skip, default = "unknown")]
    pub event: Event,
}

pub fn event_in(text: &[u8]) -> Event {
    str::from_utf8(text).map_or(Event::Other, Event::of_line)
}

fn unknown() -> Event {
    Event::Other
}

impl<'l> Line<'l> {
    /// `event` is what [`event_in`] gives for `text`.
    pub fn parse(text: &'l [u8], event: Event) -> Option<Self> {
        Some(Self { event, ..serde_json::from_str(str::from_utf8(text).ok()?).ok()? })
    }

    pub fn is_success(&self) -> bool {
        self.outcome == Outcome::Success
    }

    pub fn user(&self) -> &str {
        self.user.as_deref().or(self.uid.as_deref()).unwrap_or_default()
    }

    pub fn stores(&self) -> impl Iterator<Item = String> {
        self.stores.iter().map(|name| name.to_string())
    }

    /// For a job's start: the stores that the job can read, and those that it can write.
    pub fn store_access(&self) -> (Vec<String>, Vec<String>) {
        let (others, writable) = match &self.event {
            Event::Start(it) => (&it.other_stores, &it.writable_stores),
            Event::Stores(it) => (&it.other_stores, &it.writable_stores),
            _ => return Default::default(),
        };
        (self.stores().chain(others.iter().cloned()).collect(), writable.clone())
    }
}
