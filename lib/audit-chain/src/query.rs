//! Picks the records that `sguard audit show` lists.

use std::collections::BTreeSet;
use std::path::Path;

use anyhow::{Result, bail};
use jiff::Timestamp;
use sguard_audit::event::SentFrom;
use sguard_audit::{Action, Event, Record};
use sguard_types::FileRecords;

use crate::{Damage, Entries, entries};

/// A record has to meet every condition that is set.
#[derive(Debug, Default)]
pub struct Query<'q> {
    pub job: Option<u32>,
    pub user: Option<&'q str>,
    pub class: Option<&'q str>,
    pub store: Option<&'q str>,
    /// A part of a path, or the number of an inode.
    pub file: Option<&'q str>,
    pub node: Option<&'q str>,
    /// Empty for all but checkpoints.
    pub actions: &'q [Action],
    pub from: Option<Timestamp>,
    pub until: Option<Timestamp>,
}

impl Query<'_> {
    pub fn run(&self, dir: &Path) -> Result<(Entries, Damage)> {
        let submissions = self.job.map(|job| submissions_of(job, dir)).transpose()?;
        let is_of_job = |record: &Record| match &submissions {
            None => true,
            Some(ids) if record.job == self.job || ids.contains(&record.id) => true,
            Some(_) => record.event().sent_text().is_some_and(|text| {
                text.sender_job == self.job && text.sent_from != SentFrom::Elsewhere
            }),
        };
        Ok(entries(dir, self.from, |host, record| is_of_job(record) && self.matches(host, record))?)
    }

    /// Checks every condition but the job and `from`.
    fn matches(&self, host: &[u8], record: &Record) -> bool {
        let is_action = match self.actions {
            [] => record.action() != Action::Checkpoint,
            actions => actions.contains(&record.action()),
        };
        let host = str::from_utf8(host);
        let is_node = |node| is_among(node, host) || is_among(node, record.event().node());
        // The file may be among those that a gap in the records hides.
        let is_gap = record.action() == Action::Files && !record.is_success();
        is_action
            && self.until.is_none_or(|until| record.time < until)
            && self.class.is_none_or(|class| is_among(class, &record.class))
            && self.store.is_none_or(|store| is_among(store, &record.stores))
            && self.user.is_none_or(|user| involves(record, user))
            && self.node.is_none_or(is_node)
            && (self.file.is_none() || is_gap || !self.files_in(record).is_empty())
    }

    /// The record's files that match, each with "opened" or "written".
    pub fn files_in(&self, record: &Record) -> Vec<(&'static str, String)> {
        let Event::Files(Some(files)) = record.event() else { return Vec::new() };
        let is_wanted = |(_, file): &(_, String)| match self.file {
            Some(number) if files.form == Some(FileRecords::Inodes) => file == number,
            part => part.is_none_or(|part| file.contains(part)),
        };
        let opened = files.opened.into_iter().map(|file| ("opened", file));
        let written = files.written.into_iter().map(|file| ("written", file));
        opened.chain(written).filter(is_wanted).collect()
    }
}

/// A submission is recorded before the job has an id, so only the job's later records lead to it.
fn submissions_of(job: u32, dir: &Path) -> Result<BTreeSet<String>> {
    let (mut is_known, mut submissions) = (false, BTreeSet::new());
    let (_, damage) = entries(dir, None, |_, record| {
        if record.job == Some(job) {
            is_known = true;
            submissions.extend(record.submission.clone());
        }
        false
    })?;
    if !is_known {
        damage.check()?;
        bail!("no record of job {job}; a job's id reaches the log when it starts");
    }
    Ok(submissions)
}

/// A grant's record is about its user, and also involves those who gave or revoked the grant.
fn involves(record: &Record, user: &str) -> bool {
    is_among(user, record.user.iter().chain(&record.uid))
        || record.event().grant_terms().is_some_and(|grant| {
            let people = grant.approved_by.iter().chain(&grant.revoked_by).chain([&grant.asked_by]);
            is_among(user, people.map(|person| &person.name))
        })
}

fn is_among(typed: &str, names: impl IntoIterator<Item: AsRef<str>>) -> bool {
    names.into_iter().any(|name| name.as_ref().eq_ignore_ascii_case(typed.trim()))
}
