//! `sguard audit show`.

use std::collections::BTreeSet;
use std::path::PathBuf;

use anyhow::{Result, bail, ensure};
use jiff::Timestamp;
use sguard_audit::{Action, Outcome, Record};
use sguard_audit_chain::{Entry, entries};
use sguard_state::paths::CENTRAL_DIR;
use sguard_types::JobId;
use sguard_types::text::printable;

use super::{require_log, require_undamaged};
use crate::{Output, dates};

/// They are sorted in memory.
const MOST_RECORDS: u64 = 500_000;

#[derive(clap::Args)]
#[command(after_help = "A record has to meet all of the options that are given.")]
pub struct Arguments {
    /// This job's, from its submission to its wipe
    #[arg(long, value_name = "ID")]
    job: Option<JobId>,
    /// This user's jobs and commands, by name or id
    #[arg(long)]
    user: Option<String>,
    /// Those of this data class
    #[arg(long)]
    class: Option<String>,
    /// Starts that this store was open to, and the files opened in it
    #[arg(long, value_name = "NAME")]
    store: Option<String>,
    /// Records of opened files that have this in a path, or as an inode's number
    #[arg(long, value_name = "TEXT")]
    file: Option<String>,
    /// Those from this host, or about it
    #[arg(long, value_name = "NAME")]
    node: Option<String>,
    /// Such as start,wipe [default: all but checkpoint]
    #[arg(long, value_delimiter = ',', value_parser = action)]
    event: Vec<Action>,
    /// A day such as 2027-01-31, or a time such as 2027-01-31T08:00; UTC unless it has an offset
    #[arg(long, value_name = "DATE", value_parser = dates::first_instant, alias = "since")]
    from: Option<Timestamp>,
    /// Likewise; all of that day is included
    #[arg(long, value_name = "DATE", value_parser = dates::end, alias = "until")]
    to: Option<Timestamp>,
    /// Holds one directory for each host
    #[arg(default_value = CENTRAL_DIR)]
    dir: PathBuf,
}

fn action(typed: &str) -> Result<Action, String> {
    let found = Action::known().find(|it| it.name().eq_ignore_ascii_case(typed.trim()));
    found.ok_or_else(|| {
        format!("use one of {}", Vec::from_iter(Action::known().map(Action::name)).join(", "))
    })
}

impl Arguments {
    /// By all but the job.
    fn wants(&self, host: &[u8], record: &Record) -> bool {
        let has = |wanted: &Option<String>, own: &mut dyn Iterator<Item = &[u8]>| {
            wanted.as_ref().is_none_or(|wanted| {
                own.filter(|it| it.eq_ignore_ascii_case(wanted.trim().as_bytes())).count() > 0
            })
        };
        let node = record.details.as_ref().and_then(|details| details["node"].as_str());
        let is_event = match self.event.as_slice() {
            [] => record.action != Action::Checkpoint,
            events => events.contains(&record.action),
        };
        // A grant's record is about its user, and names those who gave or revoked it.
        let involved = ["asked_by", "approved_by", "revoked_by"]
            .into_iter()
            .filter_map(|role| record.details.as_ref()?["terms"][role]["name"].as_str());
        let people = record.user.iter().chain(&record.uid).map(String::as_str);
        let mut people = people.chain(involved).map(str::as_bytes);
        let is_gap = (record.action, record.outcome) == (Action::Files, Outcome::Failure);
        is_event
            && self.from.is_none_or(|from| record.time >= from)
            && self.to.is_none_or(|to| record.time < to)
            && has(&self.user, &mut people)
            && has(&self.class, &mut record.class.iter().map(String::as_bytes))
            && has(&self.store, &mut record.stores.iter().map(String::as_bytes))
            && has(&self.node, &mut node.map(str::as_bytes).into_iter().chain([host]))
            && (self.file.is_none() || is_gap || self.files_in(record).next().is_some())
    }

    fn files_in<'r>(&'r self, record: &'r Record) -> impl Iterator<Item = (&'r str, &'r str)> {
        let details = record.details.as_ref().filter(|_| record.action == Action::Files);
        details.into_iter().flat_map(move |details| {
            let lists = ["opened", "written"].map(|how| (how, details[how].as_array()));
            let files = lists.into_iter().flat_map(|(how, list)| {
                list.into_iter().flatten().filter_map(move |it| Some((how, it.as_str()?)))
            });
            files.filter(move |(_, file)| match self.file.as_deref() {
                Some(number) if details["form"] == "inodes" => *file == number,
                part => part.is_none_or(|part| file.contains(part)),
            })
        })
    }
}

pub fn run(arguments: &Arguments, out: &mut Output) -> Result<bool> {
    let Arguments { job, dir, .. } = arguments;
    require_log(dir)?;
    dates::check_order(arguments.from, arguments.to);
    // A submission is recorded before the job has an id, so the job's later records lead back to it.
    let is_of_job = |record: &Record| job.is_none_or(|job| record.job == Some(job.get()));
    let mut submissions = BTreeSet::new();
    if let Some(job) = job {
        let (own, damage) = entries(dir, |_, record| is_of_job(record))?;
        if own.is_empty() {
            require_undamaged(&damage)?;
            bail!("no record of job {job}; a job's id reaches the log when it starts");
        }
        submissions.extend(own.into_iter().filter_map(|entry| entry.record.submission));
    }
    let mut count = 0;
    let (found, damage) = entries(dir, |host, record| {
        let is_sent_by_job = job.is_some_and(|job| {
            sent_text(record).is_some_and(|details| details["sender_job"] == job.get())
        });
        let is_wanted = (is_of_job(record) || is_sent_by_job || submissions.contains(&record.id))
            && arguments.wants(host, record);
        count += u64::from(is_wanted);
        is_wanted && count <= MOST_RECORDS
    })?;
    ensure!(
        count <= MOST_RECORDS,
        "{count} records match, and the limit is {MOST_RECORDS}; narrow it with --from and --to"
    );
    for entry in &found {
        if out.json {
            out.line(&entry.line)?;
            continue;
        }
        out.line(describe(entry))?;
        for (how, file) in arguments.files_in(&entry.record) {
            out.line(format_args!("    {how:<7} {}", printable(file, 4000)))?;
        }
    }
    if found.is_empty() {
        eprintln!("sguard: no record matches");
    }
    require_undamaged(&damage).map(|()| true)
}

fn describe(Entry { host, record, .. }: &Entry) -> String {
    let outcome = if record.outcome == Outcome::Success { "ok" } else { "FAIL" };
    let job = record.job.map(|job| match record.restart {
        Some(restart @ 1..) => format!("job {job} (restart {restart})"),
        _ => format!("job {job}"),
    });
    let user = record.user.clone().or(record.uid.as_ref().map(|uid| format!("uid {uid}")));
    let subject: String = job.into_iter().chain(user).map(|part| part + ": ").collect();
    let (time, action) = (record.time, record.action.name());
    let mut line =
        format!("{time:.0} {host:<10} {action:<6} {outcome:<4} {subject}{}", record.message);
    if record.action != Action::Files && !record.stores.is_empty() {
        line += &format!("; stores: {}", record.stores.join(", "));
    }
    if let Some(details) = sent_text(record) {
        let perhaps = if details["sent_from"] == "job" { "" } else { "perhaps " };
        let sender =
            details["sender_job"].as_u64().map_or("a job".into(), |it| format!("job {it}"));
        line += &format!("; {} bytes of text, {perhaps}from {sender}", details["text_bytes"]);
    }
    printable(&line, 8000)
}

/// The details of a request that can have come from inside a sensitive job.
fn sent_text(record: &Record) -> Option<&serde_json::Value> {
    record.details.as_ref().filter(|it| it["text_bytes"].is_u64() && it["sent_from"] != "elsewhere")
}
