//! `sguard audit verify`, and the verified reading of a log that the report and the certificate share.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use jiff::Timestamp;
use serde_json::json;
use sguard_audit_chain::local::Anchors;
use sguard_audit_chain::{Anchor, HostReport, Trust, host_name, hosts, verify_and};
use sguard_policy_file::Loaded;
use sguard_state::paths::{ANCHORS_FILE, CENTRAL_DIR, LOCAL_DIR};
use sguard_types::text::printable;

use super::progress::Progress;
use super::{keys, require_log};
use crate::Output;

#[derive(clap::Args)]
pub struct Log {
    /// The enrolled public keys [default: sguard.keys beside slurm.conf]
    #[arg(long, value_name = "FILE")]
    pub keys: Option<PathBuf>,
    /// Another copy of the log, or the JSON of an earlier verify or report: it shows what has been cut since
    #[arg(long, value_name = "DIR|FILE")]
    against: Vec<PathBuf>,
    /// Holds one directory for each host
    #[arg(default_value = CENTRAL_DIR)]
    pub dir: PathBuf,
}

impl Log {
    /// Shows `see` each intact line with its host. `only` names the hosts to read, if not all.
    pub fn read(
        &self,
        only: &[String],
        mut see: impl FnMut(&str, &[u8]),
    ) -> Result<Vec<HostReport>> {
        let trust = self.trust(only)?;
        let mut progress = Progress::new(sguard_audit_chain::bytes(&self.dir)?);
        Ok(verify_and(&self.dir, &trust, |host, line| {
            if let Some(text) = progress.add(line.len()) {
                eprint!("{text}");
            }
            see(host, line);
        })?)
    }

    /// A host has only its own chain, and so has one host's directory.
    pub fn is_part(&self) -> Result<bool> {
        require_log(&self.dir)?;
        Ok(self.is(LOCAL_DIR) || hosts(&self.dir)? == [self.dir.canonicalize()?])
    }

    pub fn is_live(&self) -> bool {
        self.is(CENTRAL_DIR)
    }

    fn is(&self, dir: &str) -> bool {
        self.dir
            .canonicalize()
            .ok()
            .is_some_and(|own| Path::new(dir).canonicalize().is_ok_and(|it| it == own))
    }

    fn trust(&self, only: &[String]) -> Result<Trust> {
        let (is_part, present) = (self.is_part()?, hosts(&self.dir)?);
        let only = match only {
            [] => is_part.then(|| present.iter().map(|dir| host_name(dir)).collect()),
            named => Some(named.iter().cloned().collect()),
        };
        let mut trust = Trust { keys: keys::load(self.keys.as_deref())?, only, ..Trust::default() };
        for other in &self.against {
            let anchors = anchors_in(other, &trust)
                .with_context(|| format!("--against {}", other.display()))?;
            trust.anchors.extend(anchors);
        }
        if self.is_live() {
            let kept =
                Anchors::read(Path::new(ANCHORS_FILE)).or_else(|error| match error.kind() {
                    std::io::ErrorKind::PermissionDenied => Ok(None),
                    _ => Err(error),
                })?;
            let kept = kept.into_iter().flat_map(|it| it.hosts);
            trust.anchors.extend(kept.filter(|it| trust.keys.of(&it.host).next().is_some()));
            trust.now = Some(Timestamp::now());
        }
        let settings = Loaded::live(None).map(|it| it.policy.audit).unwrap_or_default();
        Ok(Trust { silent_after: Some(settings.silence()), ..trust })
    }
}

fn anchors_in(other: &Path, trust: &Trust) -> Result<Vec<Anchor>> {
    if !other.is_dir() {
        let noted = Anchors::read(other)?.context("there is no such file")?.hosts;
        ensure!(!noted.is_empty(), "it lists no host");
        return Ok(noted);
    }
    require_log(other)?;
    let reports = sguard_audit_chain::verify(
        other,
        &Trust { keys: trust.keys.clone(), only: trust.only.clone(), ..Trust::default() },
    )?;
    for report in reports.iter().filter(|it| it.end.records > 0) {
        if let Some(finding) = report.findings.first() {
            let text = printable(&format!("{}: {finding}", report.end.host), 5000);
            eprintln!("sguard: warning: the other copy has findings of its own, such as {text}");
        }
    }
    let ends = Vec::from_iter(reports.into_iter().map(|it| it.end).filter(|end| end.records > 0));
    ensure!(!ends.is_empty(), "it has none of this log's hosts");
    Ok(ends)
}

pub fn run(log: &Log, only: &[String], out: &mut Output) -> Result<bool> {
    let reports = log.read(only, |_, _| {})?;
    let is_intact = reports.iter().all(|report| report.findings.is_empty());
    if out.json {
        out.document(
            &json!({ "version": Anchors::VERSION, "intact": is_intact, "hosts": reports }),
        )?;
        return Ok(is_intact);
    }
    for report in &reports {
        let host = printable(&report.end.host, 64);
        if report.findings.is_empty() {
            let hash = hex::encode(&report.end.last_hash[..8]);
            out.line(format_args!(
                "{host}: ok, {} record(s), last hash {hash}",
                report.end.records
            ))?;
        }
        for finding in report.findings.iter().chain(&report.notes) {
            out.line(format_args!("{host}: {}", printable(&finding.to_string(), 5000)))?;
        }
        if report.findings_left_out > 0 {
            out.line(format_args!("{host}: and {} more finding(s)", report.findings_left_out))?;
        }
    }
    out.line(match is_intact {
        true => "sguard: the audit log verifies".into(),
        false => format!("sguard: the audit log does NOT verify; each host has its own copy in {LOCAL_DIR}, and the controller all in {CENTRAL_DIR}"),
    })?;
    Ok(is_intact)
}
