//! `sguard certificate`.

use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use serde_json::json;
use sguard_access::caller::Caller;
use sguard_audit_chain::local::keys_to_verify_with;
use sguard_report::certificate::{Certificate, Issued, Medium};
use sguard_sys::fs::{failed, open_input};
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
    let Arguments { job, output, log, .. } = arguments;
    if let Some(file) = &arguments.verify {
        return verify(file, log.keys.as_deref(), out);
    }
    let job = job.context("name a job")?.get();
    let Issued { certificate, signed, host } = Certificate::issue(job, log.open(&[])?)?;
    if let Some(file) = output {
        let written = caller.create_private(file).and_then(|mut it| writeln!(it, "{signed}"));
        written.map_err(failed("write", file))?;
    }
    match output.is_some() && !out.json {
        true => out.lines(describe(&certificate, &host))?,
        false => out.line(signed)?,
    }
    Ok(true)
}

fn verify(file: &Path, keys: Option<&Path>, out: &mut Output) -> Result<bool> {
    let keys = keys_to_verify_with(keys)?;
    let text = open_input(file).and_then(|it| io::read_to_string(it.take(MOST_BYTES)));
    let verdict = Certificate::verify(&text.map_err(failed("read", file))?, &keys);
    match verdict.as_ref().map_err(ToString::to_string) {
        Ok((certificate, host)) => out.print(
            &json!({ "valid": true, "signed_by": host, "certificate": certificate }),
            describe(certificate, host).chain(["sguard: the certificate verifies".into()]),
        )?,
        Err(cause) => out.print(
            &json!({ "valid": false, "cause": cause }),
            [format!("sguard: the certificate does NOT verify: {}", printable(&cause, 500))],
        )?,
    }
    Ok(verdict.is_ok())
}

fn describe(certificate: &Certificate, host: &str) -> impl Iterator<Item = String> {
    let Certificate { job, issued_at, issued_by, .. } = certificate;
    let mut lines = vec![format!(
        "Sanitisation after job {job}, signed by {host} at {issued_at:.0} for {issued_by}"
    )];
    for it @ Medium { method, technique, verification, .. } in &certificate.media {
        let identifier = it.identifier.as_deref().unwrap_or_default();
        lines.push(format!("{:.0} {}: {} {identifier}", it.sanitised_at, it.host, it.media_type));
        lines.push(format!("    {method}: {technique}. Verification: {verification}."));
    }
    let unverified = "The log was NOT verified as a whole, so a run of the job could be missing.";
    lines.extend((!certificate.log_verified).then(|| unverified.into()));
    lines.extend_from_slice(&certificate.limits);
    lines.into_iter().map(|line| printable(line.trim_end(), 1000))
}
