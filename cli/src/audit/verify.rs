//! `sguard audit verify`, and the options of every command that verifies a log as it reads.

use std::path::PathBuf;

use anyhow::{Context, Result};
use serde_json::json;
use sguard_audit_chain::Verified;
use sguard_state::format::ANCHORS;
use sguard_state::paths::{CENTRAL_DIR, LOCAL_DIR};
use sguard_types::text::{counted, printable};

use super::progress::Progress;
use super::settings;
use crate::Output;

#[derive(clap::Args)]
pub struct Log {
    /// The enrolled public keys [default: sguard.keys beside slurm.conf]
    #[arg(long, value_name = "FILE")]
    pub keys: Option<PathBuf>,
    /// Compare with another copy of the log, or with the JSON of an earlier verify or report, to find records that were cut off since
    #[arg(long, value_name = "DIR|FILE")]
    against: Vec<PathBuf>,
    /// The log's directory, which holds one directory for each host
    #[arg(default_value = CENTRAL_DIR)]
    pub dir: PathBuf,
}

impl Log {
    /// `only` names the hosts to read, if not all.
    pub fn open(&self, only: &[String]) -> Result<sguard_audit_chain::Log> {
        let (keys, silence) = (self.keys.as_deref(), settings().silence());
        let mut log = sguard_audit_chain::Log::open(&self.dir, keys, only, silence)?;
        for other in &self.against {
            let option = || format!("--against {}", other.display());
            for report in log.compare_with(other).with_context(option)? {
                let Some(finding) = report.findings.first() else { continue };
                let text = printable(&format!("{}: {finding}", report.end.host), 5000);
                let warning = "the other copy has findings of its own";
                eprintln!("sguard: warning: {warning}, such as {text}");
            }
        }
        let mut progress = Progress::new(sguard_audit_chain::bytes(&self.dir)?);
        log.progress =
            Box::new(move |bytes| progress.add(bytes).into_iter().for_each(|it| eprint!("{it}")));
        Ok(log)
    }
}

pub fn run(log: &Log, only: &[String], out: &mut Output) -> Result<bool> {
    let Verified { hosts, is_intact, .. } = log.open(only)?.read(|_, _| {})?;
    if out.json {
        out.document(&json!({ "version": ANCHORS.newest, "intact": is_intact, "hosts": hosts }))?;
        return Ok(is_intact);
    }
    for report in &hosts {
        let host = printable(&report.end.host, 64);
        if report.findings.is_empty() {
            let hash = hex::encode(&report.end.last_hash[..8]);
            let records = counted(report.end.records, "record");
            out.line(format_args!("{host}: ok, {records}, last hash {hash}"))?;
        }
        for finding in report.findings.iter().chain(&report.notes) {
            out.line(format_args!("{host}: {}", printable(&finding.to_string(), 5000)))?;
        }
        if let more @ 1.. = report.findings_left_out {
            out.line(format_args!("{host}: and {}", counted(more, "more finding")))?;
        }
    }
    out.line(match is_intact {
        true => "sguard: the audit log verifies".into(),
        false => format!("sguard: the audit log does NOT verify. Each host has its own records in {LOCAL_DIR}; the controller has all hosts' records in {CENTRAL_DIR}"),
    })?;
    Ok(is_intact)
}
