//! `sguard audit show` and `refusals`.

use std::path::{Path, PathBuf};

use anyhow::Result;
use jiff::Timestamp;
use serde_json::json;
use sguard_audit::Action;
use sguard_audit::event::SentFrom;
use sguard_audit_chain::{Entry, Query, entries, require_log};
use sguard_report::tally::Tally;
use sguard_state::paths::CENTRAL_DIR;
use sguard_types::JobId;
use sguard_types::text::{printable, shown_or};

use crate::{Output, dates};

#[derive(clap::Args)]
#[command(after_help = "A record has to meet all of the options that are given.")]
pub struct Arguments {
    /// The records of this job, from its submission to its wipe
    #[arg(long, value_name = "ID")]
    job: Option<JobId>,
    /// This user's jobs and commands, by name or id
    #[arg(long)]
    user: Option<String>,
    /// The records of this data class
    #[arg(long)]
    class: Option<String>,
    /// Starts of jobs that could use this store, and the files opened in it
    #[arg(long, value_name = "NAME")]
    store: Option<String>,
    /// Records of opened files that have this in a path, or as an inode's number
    #[arg(long, value_name = "TEXT")]
    file: Option<String>,
    /// The records from this host, or about it
    #[arg(long, value_name = "NAME")]
    node: Option<String>,
    /// Only these events, such as start,wipe [default: all but checkpoint]
    #[arg(long, value_delimiter = ',', value_parser = action)]
    event: Vec<Action>,
    /// A day such as 2027-01-31, or a time such as 2027-01-31T08:00; UTC unless it has an offset
    #[arg(long, value_name = "DATE", value_parser = dates::first_instant, alias = "since")]
    from: Option<Timestamp>,
    /// The last day or time, in the same form as --from; all of that day is included
    #[arg(long, value_name = "DATE", value_parser = dates::end, alias = "until")]
    to: Option<Timestamp>,
    /// The log's directory, which holds one directory for each host
    #[arg(default_value = CENTRAL_DIR)]
    dir: PathBuf,
}

fn action(typed: &str) -> Result<Action, String> {
    let found = Action::known().find(|it| it.name().eq_ignore_ascii_case(typed.trim()));
    found.ok_or_else(|| format!("use one of {}", shown_or(Action::known().map(Action::name), "")))
}

pub fn run(arguments: &Arguments, out: &mut Output) -> Result<bool> {
    require_log(&arguments.dir)?;
    dates::check_order(arguments.from, arguments.to);
    let query = Query {
        job: arguments.job.map(JobId::get),
        user: arguments.user.as_deref(),
        class: arguments.class.as_deref(),
        store: arguments.store.as_deref(),
        file: arguments.file.as_deref(),
        node: arguments.node.as_deref(),
        actions: &arguments.event,
        from: arguments.from,
        until: arguments.to,
    };
    let (found, damage) = query.run(&arguments.dir)?;
    let mut is_empty = true;
    for entry in found {
        let entry = &entry?;
        is_empty = false;
        if out.json {
            out.line(&entry.line)?;
            continue;
        }
        out.line(describe(entry))?;
        for (how, file) in query.files_in(&entry.record) {
            out.line(format_args!("    {how:<7} {}", printable(&file, 4000)))?;
        }
    }
    if is_empty {
        eprintln!("sguard: no record matches");
    }
    Ok(damage.check().map(|()| true)?)
}

fn describe(Entry { host, record, .. }: &Entry) -> String {
    let outcome = if record.is_success() { "ok" } else { "FAIL" };
    let job = record.job.map(|job| match record.restart {
        Some(restart @ 1..) => format!("job {job} (restart {restart})"),
        _ => format!("job {job}"),
    });
    let user = record.user.clone().or(record.uid.as_ref().map(|uid| format!("uid {uid}")));
    let subject: String = job.into_iter().chain(user).map(|part| part + ": ").collect();
    let (time, action) = (record.time, record.action().name());
    let mut line =
        format!("{time:.0} {host:<10} {action:<6} {outcome:<4} {subject}{}", record.message);
    if record.action() != Action::Files && !record.stores.is_empty() {
        line += &format!("; stores: {}", record.stores.join(", "));
    }
    if let Some(text) = record.event().sent_text().filter(|it| it.sent_from != SentFrom::Elsewhere)
    {
        let perhaps = if text.sent_from == SentFrom::Job { "" } else { "perhaps " };
        let sender = text.sender_job.map_or("a job".into(), |it| format!("job {it}"));
        line += &format!("; {} bytes of text, {perhaps}from {sender}", text.text_bytes);
    }
    printable(&line, 8000)
}

pub fn refusals(dir: &Path, out: &mut Output) -> Result<bool> {
    require_log(dir)?;
    let (found, damage) = entries(dir, None, |_, record| !record.rules.is_empty())?;
    let (mut waived, mut refused) = (Tally::default(), Tally::default());
    for entry in found {
        let record = entry?.record;
        if record.is_success() { &mut waived } else { &mut refused }.add_record(&record);
    }
    if out.json {
        out.document(&json!({ "observed": waived.to_json(), "refused": refused.to_json() }))?;
    } else {
        let sections = [("Let through by observe mode", waived), ("Refused or held", refused)];
        for (heading, tally) in sections {
            out.line(format_args!("{heading}:{}", if tally.is_empty() { " none" } else { "" }))?;
            out.lines(tally.lines())?;
        }
    }
    Ok(damage.check().map(|()| true)?)
}
