//! The report as one table for a spreadsheet: exceptions, access, grants, steps, trust, images, incidents, refusals, outflows, and every job.

use std::borrow::Cow;
use std::io::{self, Write};

use jiff::Timestamp;
use serde::Serialize;

use crate::{Period, Report};

#[derive(Default, Serialize)]
struct Row<'r> {
    kind: &'r str,
    time: Option<Timestamp>,
    end: Option<Timestamp>,
    job: Option<u32>,
    restart: Option<u32>,
    user: Cell<'r>,
    account: Cell<'r>,
    class: Cell<'r>,
    partition: Cell<'r>,
    region: Cell<'r>,
    nodes: Cell<'r>,
    stores: Cell<'r>,
    count: Option<u64>,
    state: &'r str,
    text: Cell<'r>,
}

fn row(kind: &str, time: Option<Timestamp>) -> Row<'_> {
    Row { kind, time, ..Row::default() }
}

#[derive(Default, Serialize)]
struct Cell<'t>(Cow<'t, str>);

/// Quotes text that a spreadsheet would run as a formula.
fn cell<'t>(text: impl Into<Cow<'t, str>>) -> Cell<'t> {
    let text = text.into();
    let is_formula = text.trim_start().starts_with(['=', '+', '-', '@']);
    Cell(if is_formula { format!("'{text}").into() } else { text })
}

impl Report {
    pub fn write_csv(&self, to: impl Write) -> io::Result<()> {
        // Quoted, as some spreadsheets split cells at semicolons.
        let mut sheet =
            csv::WriterBuilder::new().quote_style(csv::QuoteStyle::NonNumeric).from_writer(to);
        let Period { from, until } = self.period;
        let text = cell(self.cluster.as_deref().unwrap_or_default());
        sheet.serialize(Row { end: Some(until), text, ..row("period", Some(from)) })?;
        for it in &self.exceptions.listed {
            let kind = serde_json::to_value(it.kind)?;
            sheet.serialize(Row {
                job: it.job,
                user: cell(&it.user),
                nodes: cell(&it.host),
                state: kind.as_str().unwrap_or_default(),
                text: cell(&it.text),
                ..row("exception", it.time)
            })?;
        }
        for sentence in &self.not_checked {
            sheet.serialize(Row { text: cell(sentence), ..row("not_checked", None) })?;
        }
        for class in &self.access {
            for it in &class.users {
                let answer = |may_use| if may_use { "may_use" } else { "may_not_use" };
                sheet.serialize(Row {
                    user: cell(&it.user),
                    class: cell(&class.class),
                    count: Some(it.jobs),
                    state: it.may_use.map_or("unknown", answer),
                    ..row("access", it.last_start)
                })?;
            }
        }
        for it in &self.grants {
            let approver = it.approved_by.as_ref().map_or(String::new(), |it| format!(" and {it}"));
            sheet.serialize(Row {
                end: it.until,
                user: cell(&it.user),
                class: cell(&it.class),
                count: Some(it.jobs),
                state: it.state,
                text: cell(format!("id {}, by {}{approver}: {}", it.id, it.asked_by, it.reason)),
                ..row(if it.rule.is_some() { "override" } else { "grant" }, Some(it.asked_at))
            })?;
        }
        for it in &self.steps {
            sheet.serialize(Row {
                user: cell(&it.user),
                stores: cell(it.stores.join(" ")),
                state: if it.succeeded { "success" } else { "failure" },
                text: cell(&it.text),
                ..row(&format!("{}_step", it.topic), Some(it.time))
            })?;
        }
        for it in &self.trust.events {
            let (nodes, text) = (cell(&it.host), cell(&it.text));
            sheet.serialize(Row { nodes, text, ..row("trust", Some(it.time)) })?;
        }
        for it in &self.trust.images {
            sheet.serialize(Row {
                user: cell(Vec::from_iter(it.users.iter().map(String::as_str)).join(" ")),
                class: cell(&it.class),
                count: Some(it.jobs as u64),
                state: if it.key.is_some() { "signed" } else { "unsigned" },
                text: cell(format!("{} {}", it.image, it.digest)),
                ..row("image", Some(it.last_start))
            })?;
        }
        for it in &self.incidents {
            sheet.serialize(Row {
                end: it.returned_at,
                nodes: cell(&it.node),
                state: if it.past_target { "past_target" } else { "within_target" },
                text: cell(&it.cause),
                ..row("incident", Some(it.drained_at))
            })?;
        }
        for it in &self.refusals {
            let counts = [("refused", it.refused), ("observed", it.observed)];
            for (state, count) in counts.into_iter().filter(|it| it.1 > 0) {
                let (count, text) = (Some(count), cell(&it.rule));
                sheet.serialize(Row { count, state, text, ..row("refusal", None) })?;
            }
        }
        for it in &self.outflows {
            let counts = [
                ("console_bytes", it.console_bytes),
                ("console_cuts", it.console_cuts),
                ("submitted_bytes", it.submitted_bytes),
                ("slurm_bytes", it.slurm_bytes),
                ("bytes_from_elsewhere", it.bytes_from_elsewhere),
            ];
            for (state, count) in counts.into_iter().filter(|it| it.1 > 0) {
                sheet.serialize(Row {
                    job: it.job,
                    user: cell(&it.user),
                    class: cell(&it.class),
                    count: Some(count),
                    state,
                    ..row("outflow", Some(it.last_time))
                })?;
            }
        }
        for run in &self.jobs.runs {
            let profile = &run.profile;
            sheet.serialize(Row {
                end: run.ended,
                job: Some(run.id.job),
                restart: Some(run.id.restart),
                user: cell(&profile.user),
                account: cell(&profile.account),
                class: cell(&profile.class),
                partition: cell(&profile.partition),
                region: cell(&profile.region),
                nodes: cell(run.nodes.join(" ")),
                stores: cell(profile.stores.join(" ")),
                state: match () {
                    () if run.lacks_receipt => "no_receipt",
                    () if run.is_running => "running",
                    () if profile.needs_receipt => "has_receipts",
                    () => "nothing_to_wipe",
                },
                ..row("job", Some(run.started))
            })?;
        }
        sheet.flush()
    }
}
