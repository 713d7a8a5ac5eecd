//! A record as the report reads it, borrowed from its line. Millions pass through here.

use std::borrow::Cow;
use std::ops::Deref;

use serde::Deserialize;
use serde_json::value::RawValue;
use sguard_audit::{Event, Record};

/// A string that is copied only if it has escapes. serde borrows for a `Cow` only if that is
/// a field's whole type.
#[derive(Default, Deserialize)]
pub struct Text<'l>(#[serde(borrow)] Cow<'l, str>);

impl Deref for Text<'_> {
    type Target = str;

    fn deref(&self) -> &str {
        &self.0
    }
}

pub struct Line<'l> {
    record: Record<Text<'l>, &'l RawValue>,
    pub event: Event,
}

impl<'l> Deref for Line<'l> {
    type Target = Record<Text<'l>, &'l RawValue>;

    fn deref(&self) -> &Self::Target {
        &self.record
    }
}

impl<'l> Line<'l> {
    pub fn parse(text: &'l [u8]) -> Option<Self> {
        let record: Record<_, &RawValue> = serde_json::from_str(str::from_utf8(text).ok()?).ok()?;
        let details = record.details().copied().unwrap_or(RawValue::NULL);
        Some(Self { event: Event::decode(record.action(), details), record })
    }

    pub fn user(&self) -> &str {
        self.user_or_uid().unwrap_or_default()
    }

    pub fn class(&self) -> &str {
        self.class.as_deref().unwrap_or_default()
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
