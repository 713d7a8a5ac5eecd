//! `sguard policy check`, `show`, `test` and `replay`.

use std::io::{self, IsTerminal};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use jiff::Timestamp;
use serde_json::json;
use sguard_explain::replay::{Refused, Replay, of_queue, of_sacct};
use sguard_policy::{Contradiction, Policy, PolicyError, PolicyText, Reason, parse_cases};
use sguard_policy_file::{Loaded, read_source};
use sguard_report::tally::Tally;
use sguard_setup::fit;
use sguard_slurm::sacct::COMMAND;
use sguard_sys::fs::open_input;
use sguard_types::text::{counted, listed, quoted};

use crate::Output;

/// More than anyone fixes at once.
const MOST_SHOWN: usize = 200;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Report every fault and contradiction in a policy, with its line
    Check {
        /// The policy file [default: sguard.toml beside slurm.conf]
        file: Option<PathBuf>,
        /// Do not compare the policy with this host's cluster, groups and files
        #[arg(long)]
        offline: bool,
    },
    /// Test a policy against a file of expected decisions. This needs no cluster
    Test {
        /// A TOML file of [case.NAME] tables
        cases: PathBuf,
        /// The policy file [default: sguard.toml beside slurm.conf]
        #[arg(long, value_name = "FILE")]
        policy: Option<PathBuf>,
    },
    /// Show which past jobs a policy would have refused, by rule and user
    #[command(after_help = format!("For the input, run:\n  {COMMAND}"))]
    Replay {
        /// The output of sacct [default: stdin]
        file: Option<PathBuf>,
        /// Use the jobs that are pending or running now, in place of past jobs
        #[arg(long, conflicts_with = "file")]
        queue: bool,
        /// The policy file [default: sguard.toml beside slurm.conf]
        #[arg(long, value_name = "FILE")]
        policy: Option<PathBuf>,
    },
    /// Show a policy with all defaults filled in
    Show {
        /// The policy file [default: sguard.toml beside slurm.conf]
        file: Option<PathBuf>,
    },
}

pub fn run(command: Command, out: &mut Output) -> Result<bool> {
    let policy_file = match &command {
        Command::Check { file, .. } | Command::Show { file } => file,
        Command::Test { policy, .. } | Command::Replay { policy, .. } => policy,
    };
    let Loaded { text, policy } = match Loaded::file(policy_file.clone()) {
        Ok(loaded) => loaded,
        Err(error) => return report(&error, out),
    };
    match command {
        Command::Check { offline, .. } => check(&policy, &text, offline, out),
        Command::Show { .. } => show(&policy.with_nodes_expanded(), out),
        Command::Test { cases, .. } => test(&policy, &cases, out),
        Command::Replay { file, queue, .. } => replay(&policy, file.as_deref(), queue, out),
    }
}

/// Prints why a policy does not load, and gives `false` for the exit code.
pub fn report(error: &PolicyError, out: &mut Output) -> Result<bool> {
    if out.json {
        out.document(&json!({ "file": error.file.to_string_lossy(), "valid": false, "problems": error.problems, "warnings": [] }))?;
    } else {
        error.lines().for_each(|line| eprintln!("sguard: {line}"));
    }
    Ok(false)
}

pub fn warning_lines(warnings: &[String]) -> Vec<String> {
    warnings.iter().map(|warning| format!("sguard: warning: {warning}")).collect()
}

fn check(policy: &Policy, text: &PolicyText, offline: bool, out: &mut Output) -> Result<bool> {
    let mut warnings = policy.scratch_warnings();
    warnings.extend(policy.open_store_warnings().take(MOST_SHOWN));
    warnings.extend(fit::ending_agreements(policy, Timestamp::now()));
    let mut found =
        if offline { policy.contradictions(None) } else { fit::on_cluster(policy, &mut warnings) };
    let count = found.len();
    found.truncate(MOST_SHOWN);
    let places = text.locate(found.iter().map(|contradiction| contradiction.rule.as_str()));
    let mut found: Vec<_> = places.into_iter().zip(found).collect();
    found.sort_by(|(one, _), (other, _)| one.cmp(other));

    let (main, mut problems, mut lines) = (&text.main.file, Vec::new(), warning_lines(&warnings));
    for (place, Contradiction { rule, problem, remedy }) in found {
        let (file, line) = place.as_ref().map_or((main, None), |it| (&it.file, Some(it.line)));
        let message = format!("{problem}; {remedy}");
        let file = file.to_string_lossy();
        problems.push(json!({ "file": file, "line": line, "rule": rule, "message": message }));
        let line = line.map(|line| format!(":{line}")).unwrap_or_default();
        lines.push(format!("sguard: {file}{line}: {message}"));
    }
    let (file, mode) = (main.display(), policy.mode);
    let (classes, stores) =
        (counted(policy.classes.len(), "class"), counted(policy.stores.len(), "store"));
    lines.push(match count {
        0 => format!("sguard: {file} is valid: {classes}, {stores}, {mode} mode"),
        _ => format!("sguard: {file} would load, but has {}", counted(count, "contradiction")),
    });
    let document = json!({
        "file": main.to_string_lossy(), "valid": count == 0, "digest": policy.digest,
        "problems": problems, "warnings": warnings,
    });
    out.print(&document, lines)?;
    Ok(count == 0)
}

fn show(policy: &Policy, out: &mut Output) -> Result<bool> {
    let lines = policy.sections().into_iter().flat_map(|(heading, rows)| {
        let width = rows.iter().map(|(key, _)| key.len()).fold(15, usize::max);
        let rows = rows.into_iter().map(move |(key, value)| format!("  {key:<width$} {value}"));
        [heading].into_iter().chain(rows)
    });
    out.print(policy, lines)?;
    Ok(true)
}

fn test(policy: &Policy, cases: &Path, out: &mut Output) -> Result<bool> {
    let cases = match read_source(cases).and_then(|source| parse_cases(&source)) {
        Ok(cases) => cases,
        Err(error) => return report(&error, out),
    };
    let (now, mut results, mut failures) = (Timestamp::now(), Vec::new(), Vec::new());
    for case in &cases {
        let failure = case.failure(policy, now);
        results.push(json!({ "name": case.name, "passed": failure.is_none(), "failure": failure }));
        failures.extend(failure.map(|it| format!("FAIL case {}: {it}", quoted(&case.name))));
    }
    let (passed, failed) = (cases.len() - failures.len(), failures.len());
    let total = format!("sguard: {} passed, {failed} failed", counted(passed, "case"));
    let document =
        json!({ "passed": passed, "failed": failed, "policy": policy.digest, "cases": results });
    out.print(&document, failures.into_iter().chain([total]))?;
    Ok(failed == 0)
}

fn replay(policy: &Policy, file: Option<&Path>, queue: bool, out: &mut Output) -> Result<bool> {
    let mut tally = Tally::default();
    let count = |reason: &Reason, Refused { job, user, account }: Refused| {
        tally.add(reason.rule.clone(), || reason.problem.clone(), user, account, Some(job));
    };
    let replay = match file.filter(|file| *file != Path::new("-")) {
        _ if queue => of_queue(policy, count)?,
        Some(file) => {
            let name = file.display();
            let opened = open_input(file).with_context(|| format!("cannot read {name}"))?;
            of_sacct(policy, opened, count).context(name.to_string())?
        }
        None if io::stdin().is_terminal() => {
            bail!("name a file, or pipe in the output of `{COMMAND}`")
        }
        None => of_sacct(policy, io::stdin(), count)?,
    };
    let Replay { jobs, refused, running, admitted, warnings } = &replay;
    let document = json!({
        "policy": policy.digest, "jobs": jobs, "refused": refused, "refusals": tally.to_json(),
        "running": running, "admitted": admitted, "warnings": warnings,
    });
    let mut lines = Vec::from_iter(tally.lines().chain(warning_lines(warnings)));
    if !running.is_empty() {
        lines.push(format!("sguard: running now, and not stopped: job {}", running.join(", ")));
    }
    let classes = listed(admitted.iter().map(|(class, count)| format!("{count} as {class}")));
    let (jobs, link) =
        (counted(jobs, "job"), if admitted.is_empty() { "" } else { "; admitted: " });
    lines.push(format!("sguard: {refused} of {jobs} would be refused{link}{classes}"));
    out.print(&document, lines)?;
    Ok(*refused == 0)
}
