//! `sguard certificate`.

use std::fs;
use std::io::Write;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use serde_json::json;
use sguard_access::caller::Caller;
use sguard_audit_chain::local::keys_to_verify_with;
use sguard_report::certificate::{Certificate, Issued};
use sguard_types::JobId;
use sguard_types::text::printable;

use crate::Output;
use crate::audit::verify::Log;

/// The certificate of a job on 5,000 nodes takes under a third of this.
const MOST_BYTES: u64 = 128 << 20;

#[derive(clap::Args)]
pub struct Arguments {
    /// A job that has ended
    #[arg(required_unless_present = "verify")]
    job: Option<JobId>,
    /// Write the certificate to FILE, and print a summary [default: print the certificate]
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
    /// Check a certificate. That needs only the enrolled keys
    #[arg(long, value_name = "FILE", conflicts_with_all = ["job", "output", "against"])]
    pub verify: Option<PathBuf>,
    #[command(flatten)]
    log: Log,
}

pub fn run(arguments: &Arguments, caller: &Caller, out: &mut Output) -> Result<bool> {
    match (&arguments.verify, arguments.job) {
        (Some(file), _) => verify(file, arguments.log.keys.as_deref(), out),
        (None, job) => issue(job.context("name a job")?, arguments, caller, out),
    }
}

fn issue(
    job: JobId,
    Arguments { log, output, .. }: &Arguments,
    caller: &Caller,
    out: &mut Output,
) -> Result<bool> {
    let Issued { certificate, signed, host } = Certificate::issue(job.get(), log.open(&[])?)?;
    if let Some(file) = output {
        caller
            .create_private(file)
            .and_then(|mut it| writeln!(it, "{signed}"))
            .with_context(|| format!("cannot write {}", file.display()))?;
    }
    match output.is_some() && !out.json {
        true => describe(&certificate, &host, out)?,
        false => out.line(signed)?,
    }
    Ok(true)
}

fn verify(file: &Path, keys: Option<&Path>, out: &mut Output) -> Result<bool> {
    let keys = keys_to_verify_with(keys)?;
    let text = fs::File::open(file)
        .and_then(|it| std::io::read_to_string(std::io::Read::take(it, MOST_BYTES)));
    let verdict = Certificate::verify(
        &text.with_context(|| format!("cannot read {}", file.display()))?,
        &keys,
    );
    match &verdict {
        Ok((certificate, host)) if out.json => {
            out.document(&json!({ "valid": true, "signed_by": host, "certificate": certificate }))?
        }
        Err(cause) if out.json => out.document(&json!({ "valid": false, "cause": cause }))?,
        Ok((certificate, host)) => {
            describe(certificate, host, out)?;
            out.line("sguard: the certificate verifies")?;
        }
        Err(cause) => out.line(format_args!(
            "sguard: the certificate does NOT verify: {}",
            printable(cause, 500)
        ))?,
    }
    Ok(verdict.is_ok())
}

fn describe(certificate: &Certificate, host: &str, out: &mut Output) -> Result<()> {
    let Certificate { job, issued_at, issued_by, .. } = certificate;
    let mut lines = vec![format!(
        "Sanitisation after job {job}, signed by {host} at {issued_at:.0} for {issued_by}"
    )];
    for it in &certificate.media {
        let identifier = it.identifier.as_deref().unwrap_or_default();
        lines.push(format!("{:.0} {}: {} {identifier}", it.sanitised_at, it.host, it.media_type));
        lines.push(format!(
            "    {}: {}. Verification: {}.",
            it.method, it.technique, it.verification
        ));
    }
    lines.extend((!certificate.log_verified).then(|| {
        "The log was NOT verified as a whole, so a run of the job could be missing.".into()
    }));
    Ok(lines
        .iter()
        .chain(&certificate.limits)
        .try_for_each(|line| out.line(printable(line.trim_end(), 1000)))?)
}
