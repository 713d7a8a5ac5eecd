//! `sguard report`.

use std::fs::File;
use std::io::{BufWriter, Write};
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use jiff::Timestamp;
use sguard_access::caller::Caller;
use sguard_policy_file::Loaded;
use sguard_report::{Period, Report};
use sguard_slurm::sacct;
use sguard_sys::account::act_as;
use sguard_types::text::counted;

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
    dates::check_order(Some(arguments.from), Some(arguments.to));
    let mut targets = arguments.output.clone();
    if targets.is_empty() && !out.json {
        targets.extend(
            ["html", "json", "csv"].iter().flat_map(|it| target(&format!("sguard-report.{it}"))),
        );
    }
    for (file, _) in &targets {
        let dir = std::path::absolute(file)?.with_file_name("");
        ensure!(
            act_as(caller.account()?.as_ref(), || Ok(dir.is_dir()))?,
            "cannot write {}: there is no directory {}",
            file.display(),
            dir.display()
        );
    }
    let report = make(&arguments)?;
    for (file, form) in &targets {
        let written = caller
            .create_private(file)
            .map_err(Into::into)
            .and_then(|to| write(&report, to, *form));
        written.with_context(|| format!("cannot write {}", file.display()))?;
    }
    let exceptions = report.exceptions.total();
    if out.json {
        out.document(&report)?;
    } else {
        report.not_checked.iter().try_for_each(|it| out.line(format_args!("not checked: {it}")))?;
        let files = Vec::from_iter(targets.iter().map(|(file, _)| file.display().to_string()));
        let (jobs, exceptions) =
            (counted(report.totals.jobs, "job"), counted(exceptions, "exception"));
        out.line(format_args!("sguard: {jobs} and {exceptions}, in {}", files.join(", ")))?;
    }
    Ok(exceptions == 0)
}

fn write(report: &Report, to: File, form: Form) -> Result<()> {
    let mut to = BufWriter::new(to);
    match form {
        Form::Html => report.write_html(&mut to)?,
        Form::Json => serde_json::to_writer_pretty(&mut to, report)?,
        Form::Csv => report.write_csv(&mut to)?,
    }
    Ok(to.flush()?)
}

fn make(arguments: &Arguments) -> Result<Report> {
    let policy = match Loaded::live(arguments.policy.clone()) {
        Err(error) if arguments.policy.is_some() => return Err(error.into()),
        loaded => loaded.ok().map(|it| it.policy),
    };
    let open = |file: &PathBuf| {
        File::open(file).with_context(|| format!("cannot read {}", file.display()))
    };
    let (log, sacct) = (arguments.log.open(&[])?, arguments.sacct.as_ref().map(open).transpose()?);
    Report::make(log, Period { from: arguments.from, until: arguments.to }, policy, sacct)
}
