//! One pattern, and its matches in a text or in a file's name.

use std::ops::Range;

use anyhow::{Result, anyhow};
use regex::bytes::{Regex, RegexBuilder};
use sguard_types::text::quoted;

use super::numbers;

/// The kind of a match, and its place in the text.
pub type Found<'s> = (&'s str, Range<usize>);

pub struct Search {
    pub regex: Regex,
    /// `None` for the built-in numbers, whose matches `numbers::check` has to confirm.
    pub kind: Option<String>,
}

impl Search {
    pub fn new(kind: Option<String>, text: &str) -> Result<Self> {
        let regex = RegexBuilder::new(text).unicode(false).multi_line(true).crlf(true).build();
        let regex =
            regex.map_err(|it| anyhow!("{}: {it}", quoted(kind.as_deref().unwrap_or(""))))?;
        Ok(Self { regex, kind })
    }

    fn next(&self, text: &[u8], mut from: usize, is_name: bool) -> Option<Found<'_>> {
        loop {
            let found = self.regex.find_at(text, from)?.range();
            if let Some(kind) = &self.kind {
                return Some((kind, found));
            }
            match numbers::check(text, found.clone(), is_name) {
                Some(number) => return Some(number),
                // A real number may begin within the rejected match.
                None => from = found.start + 1,
            }
        }
    }

    pub fn in_text<'s>(&'s self, text: &[u8], mut from: usize) -> impl Iterator<Item = Found<'s>> {
        std::iter::from_fn(move || self.next(text, from, false).inspect(|(_, it)| from = it.end))
    }

    pub fn in_name(&self, name: &[u8]) -> impl Iterator<Item = Found<'_>> + use<'_> {
        // In a name, a dot is a decimal point only after a digit.
        let parts_words = |at: usize| !name[..at].last().is_some_and(u8::is_ascii_digit);
        let plain = |(at, &byte): (usize, &u8)| match byte {
            b'.' if self.kind.is_none() && parts_words(at) => b'_',
            _ => byte,
        };
        let (name, mut from) = (Vec::from_iter(name.iter().enumerate().map(plain)), 0);
        std::iter::from_fn(move || self.next(&name, from, true).inspect(|(_, it)| from = it.end))
    }
}
