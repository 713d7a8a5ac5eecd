//! `sguard data export`, and the steward's part of it.

mod own;

use std::path::PathBuf;

use anyhow::Result;
use rustix::process::geteuid;
use serde_json::{Value, json};
use sguard_access::caller::Caller;
use sguard_data::FilePath;
use sguard_data::export::{Export, Inspection, Queue, Review, State};
use sguard_types::text::printable;

use super::display::scan_lines;
use crate::output::{Output, merged};
use crate::parse;
use crate::shell::Place;

#[derive(clap::Args)]
#[command(args_conflicts_with_subcommands = true, subcommand_negates_reqs = true)]
pub struct Arguments {
    #[command(subcommand)]
    step: Option<Step>,
    /// The files and folders to export, all in one store
    #[arg(required = true, value_name = "FILE")]
    files: Vec<PathBuf>,
    /// The destination: a directory that you can write to outside jobs [default: your home]
    #[arg(long, value_name = "DIR")]
    to: Option<PathBuf>,
    /// What the files are and why you need them, for the steward
    #[arg(long, value_name = "TEXT", required = true, value_parser = parse::text)]
    reason: Option<String>,
    /// Name no file
    #[arg(long, hide = true)]
    summary: bool,
    /// On a login host, for files in a lasting home
    #[command(flatten)]
    place: Place,
}

#[derive(clap::Subcommand)]
enum Step {
    /// List your own exports; as a steward, list the exports that are waiting or approved
    List {
        /// As a steward, also list the exports that were released or rejected
        #[arg(long)]
        all: bool,
    },
    /// List an export's files, and scan them for identifiers
    Show {
        #[command(flatten)]
        export: Id,
        /// Instead, print this file of the export, exactly as it would be released
        #[arg(long, value_name = "PATH")]
        file: Option<PathBuf>,
    },
    /// Approve another user's export, and release it
    Approve {
        #[command(flatten)]
        export: Id,
        /// Approve in spite of concerns, such as the scan's findings, and give the reason
        #[arg(long, value_name = "TEXT", value_parser = parse::text)]
        accept: Option<String>,
        /// Do not copy the files yet; `sguard data export release` does that later
        #[arg(long)]
        no_release: bool,
    },
    /// Copy an approved export to its destination, or finish a copy that was interrupted
    Release(Id),
    /// Reject an export. It cannot be approved afterwards
    Reject {
        #[command(flatten)]
        export: Id,
        /// Why, for the researcher and the audit log
        #[arg(long, value_name = "TEXT", value_parser = parse::text)]
        reason: String,
    },
}

#[derive(clap::Args)]
struct Id {
    /// The export's id, as `sguard data export list` shows it
    #[arg(value_parser = super::id)]
    id: String,
}

pub fn run(arguments: Arguments, caller: &Caller, out: &mut Output) -> Result<bool> {
    let Arguments { step, files, to, reason, summary, place } = arguments;
    let step = match step {
        None => {
            return own::ask(&files, to, reason.unwrap_or_default(), place.into(), summary, out);
        }
        Some(Step::List { .. }) if !geteuid().is_root() => return own::list(out),
        Some(step) => step,
    };
    let queue = Queue::open(caller, warn)?;
    let review = |export: Id| Review::open(&queue, &export.id);
    let export = match step {
        Step::List { all } => return list(&queue, all, out),
        Step::Show { export, file: None } => return show(&review(export)?, out),
        Step::Show { export, file: Some(file) } => {
            return review(export)?.view(&FilePath(file), &mut out.to).map(|()| true);
        }
        Step::Approve { export, accept, no_release } => {
            let show_findings =
                |it: &Inspection| if out.json { Ok(()) } else { out.lines(findings(it)) };
            review(export)?.approve(accept, !no_release, show_findings)?
        }
        Step::Release(export) => review(export)?.release()?,
        Step::Reject { export, reason } => review(export)?.reject(reason)?,
    };
    let mut text = format!("sguard: export {} is {}", export.id, export.state);
    if export.state == State::Released {
        text += &format!(" to {}", export.destination());
    }
    out.print(&merged(&export, json!({ "destination": export.destination() })), [text])?;
    Ok(true)
}

fn warn(text: &str) {
    eprintln!("sguard: warning: {text}");
}

fn list(queue: &Queue, all: bool, out: &mut Output) -> Result<bool> {
    let mut rows = Vec::new();
    queue.for_each(|mut export| {
        if all || export.state.is_open() {
            let (state, reason) = (export.state, printable(&export.request.reason, 100));
            let text = format!("{state:<8} {}, by {}: {reason}", export.title(), export.asked_by);
            let counts = json!({ "files": export.request.files.len(), "bytes": export.bytes() });
            export.request.files.clear();
            rows.push((export.seen_at, (merged(export, counts), text)));
        }
    })?;
    rows.sort_by_key(|(time, _)| *time);
    print_list(rows.into_iter().map(|(_, row)| row), "no export is open", out)
}

fn print_list(
    rows: impl Iterator<Item = (Value, String)>,
    if_empty: &str,
    out: &mut Output,
) -> Result<bool> {
    let (exports, mut lines): (Vec<_>, Vec<_>) = rows.unzip();
    lines.extend(lines.is_empty().then(|| format!("sguard: {if_empty}")));
    out.print(&json!({ "exports": exports }), lines)?;
    Ok(true)
}

fn show(review: &Review, out: &mut Output) -> Result<bool> {
    let (export, inspection) = (&review.export, review.show()?);
    let Export { asked_by, request, state, .. } = export;
    let mut document = merged(export, json!({ "concerns": inspection.concerns }));
    if !inspection.files.is_empty() {
        document["files"] =
            inspection.files.iter().map(|it| merged(&it.entry, &it.scanned)).collect();
    }
    let head = [
        format!("{} ({state})", export.title()),
        format!("  requested by  {asked_by}"),
        format!("  destination   {}", export.destination()),
        format!("  reason        {}", printable(&request.reason, 500)),
    ];
    let files =
        request.files.iter().map(|it| format!("{:.16} {:>12} {}", it.sha256, it.bytes, it.path));
    let concerns = inspection.concerns.iter().map(|it| format!("sguard: {it}"));
    let lines = head.into_iter().chain(files).chain(findings(&inspection)).chain(concerns);
    out.print(&document, lines)?;
    Ok(inspection.concerns.is_empty())
}

fn findings(inspection: &Inspection) -> impl Iterator<Item = String> {
    let files = inspection.masked_paths.iter().zip(&inspection.files);
    files.flat_map(|(path, file)| scan_lines(path, &file.scanned))
}
