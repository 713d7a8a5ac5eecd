//! `sguard report`.

use std::io::{BufWriter, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use jiff::Timestamp;
use sguard_access::caller::Caller;
use sguard_policy_file::Loaded;
use sguard_report::{Period, Report};
use sguard_slurm::sacct;
use sguard_sys::account::act_as;
use sguard_sys::fs::{failed, open_input};
use sguard_types::text::{counted, shown_or};

use crate::audit::verify::Log;
use crate::{Output, dates};

#[derive(clap::Args)]
#[command(after_help = "It exits with 1 if the report has exceptions.")]
pub struct Arguments {
    /// The first day, such as 2027-01-01, in UTC; or a time
    #[arg(long, value_name = "DATE", value_parser = dates::first_instant)]
    from: Timestamp,
    /// The last day, all of which is included
    #[arg(long, value_name = "DATE", value_parser = dates::end)]
    to: Timestamp,
    /// A file to write, ending in .html, .json or .csv; can be repeated [default: sguard-report.html, .json and .csv]
    #[arg(short, long, value_name = "FILE", value_parser = target)]
    output: Vec<(PathBuf, Form)>,
    /// The policy for the access review and the targets [default: the policy in force]
    #[arg(long, value_name = "FILE")]
    policy: Option<PathBuf>,
    /// Saved output of sacct, in place of asking Slurm's accounting
    #[arg(long, value_name = "FILE", long_help = format!("In place of asking Slurm's accounting, the output of:\n  {}", sacct::STARTS))]
    sacct: Option<PathBuf>,
    #[command(flatten)]
    log: Log,
}

#[derive(Clone, Copy)]
enum Form {
    Html,
    Json,
    Csv,
}

fn target(typed: &str) -> Result<(PathBuf, Form), &'static str> {
    let form = match typed.to_lowercase().rsplit_once('.').map(|(_, ending)| ending) {
        Some("html" | "htm") => Form::Html,
        Some("json") => Form::Json,
        Some("csv") => Form::Csv,
        _ => return Err("its name must end in .html, .json or .csv"),
    };
    Ok((typed.into(), form))
}

pub fn run(arguments: Arguments, caller: &Caller, out: &mut Output) -> Result<bool> {
    let Arguments { from, to, output: mut targets, policy, sacct, log } = arguments;
    dates::check_order(Some(from), Some(to));
    if targets.is_empty() && !out.json {
        let names = ["sguard-report.html", "sguard-report.json", "sguard-report.csv"];
        targets.extend(names.into_iter().flat_map(target));
    }
    for (file, _) in &targets {
        let dir = std::path::absolute(file)?.with_file_name("");
        let is_dir = act_as(caller.account()?.as_ref(), || Ok(dir.is_dir()))?;
        ensure!(is_dir, "cannot write {}: there is no directory {}", file.display(), dir.display());
    }
    let policy = match Loaded::live(policy.clone()) {
        Err(error) if policy.is_some() => return Err(error.into()),
        loaded => loaded.ok().map(|it| it.policy),
    };
    let log = log.open(&[])?;
    let sacct = sacct.map(|file| open_input(&file).map_err(failed("read", &file))).transpose()?;
    let report = Report::make(log, Period { from, until: to }, policy, sacct)?;
    for (file, form) in &targets {
        let written = write(&report, caller, file, *form);
        written.with_context(|| format!("cannot write {}", file.display()))?;
    }
    let (jobs, exceptions) = (counted(report.totals.jobs, "job"), report.exceptions.total());
    let files = shown_or(targets.iter().map(|(file, _)| file.display()), "");
    let summary = format!("sguard: {jobs} and {}, in {files}", counted(exceptions, "exception"));
    let not_checked = report.not_checked.iter().map(|it| format!("not checked: {it}"));
    out.print(&report, not_checked.chain([summary]))?;
    Ok(exceptions == 0)
}

fn write(report: &Report, caller: &Caller, file: &Path, form: Form) -> Result<()> {
    let mut to = BufWriter::new(caller.create_private(file)?);
    match form {
        Form::Html => report.write_html(&mut to)?,
        Form::Json => serde_json::to_writer_pretty(&mut to, report)?,
        Form::Csv => report.write_csv(&mut to)?,
    }
    Ok(to.flush()?)
}
