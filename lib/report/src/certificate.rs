//! A signed record of what was sanitised after one job, in the terms of NIST SP 800-88.
//!
//! It holds the nodes' own signed records, so that it can be checked with public keys alone.

use std::collections::BTreeMap;

use anyhow::{Context, Result, anyhow, bail, ensure};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::json;
use sguard_access::caller::require_root;
use sguard_audit::event::{By, Destroyed};
use sguard_audit::{Action, Event};
use sguard_audit_chain::local::with_own_chain;
use sguard_audit_chain::{Entry, Keys, Log, Purpose, Segment, Signer};
use sguard_state::format::CERTIFICATE;
use sguard_sys::invoker;
use sguard_types::Wiped;
use sguard_types::text::printable;

/// `verify` builds these and the media anew and compares, so other words need another version.
const LIMITS: [&str; 3] = [
    "It covers the job's scratch and GPU memory on its nodes. It does not cover stores, backups, host memory, or what the job wrote elsewhere.",
    "Cryptographic erase counts as Purge only with a FIPS-validated module. sguard records the kernel's FIPS mode, and validates nothing.",
    "It rests on what root on each node has signed.",
];

#[derive(Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Certificate {
    pub version: u32,
    pub job: u32,
    pub issued_at: Timestamp,
    pub issued_by: String,
    /// Whether the whole log verified at that time. If not, a run of the job could be missing here.
    pub log_verified: bool,
    pub media: Vec<Medium>,
    pub limits: Vec<String>,
    /// The lines of each start and receipt.
    pub records: Vec<String>,
}

/// One scratch or one GPU, and how it was sanitised.
#[derive(Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Medium {
    pub host: String,
    pub restart: u32,
    pub user: Option<String>,
    pub class: Option<String>,
    pub sanitised_at: Timestamp,
    pub media_type: String,
    /// A GPU's UUID, or a key's.
    pub identifier: Option<String>,
    /// `Purge`, `Clear` or `None`.
    pub method: String,
    pub technique: String,
    pub verification: String,
    pub tool: String,
    pub fips_mode: Option<bool>,
    pub destination: String,
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct Signed<C> {
    certificate: C,
    signed_by: String,
    key_since: Segment,
    signature: String,
}

pub struct Issued {
    pub certificate: Certificate,
    /// The certificate with its signature, as JSON.
    pub signed: String,
    pub host: String,
}

impl Certificate {
    /// Makes the job's certificate from `log`, and signs it with this host's key.
    pub fn issue(job: u32, log: Log) -> Result<Issued> {
        let refusal =
            |cause: &str| anyhow!("no certificate for job {job}: {}", printable(cause, 2000));
        let (keys, mut lines) = (log.trust.keys.clone(), Vec::new());
        let mark = format!(r#","sguard.job":{job},"#);
        let verified = log.read(|_, line| {
            let of_job = str::from_utf8(line).ok().filter(|it| it.contains(&mark));
            lines.extend(of_job.map(String::from));
        })?;
        let entries: Option<Vec<_>> = lines.iter().map(|line| Entry::signed(line, &keys)).collect();
        let cause = "a record of it is not signed with an enrolled key; see `sguard audit verify`";
        let entries = entries.ok_or_else(|| refusal(cause))?;
        let certificate = Self::of(job, &entries, invoker::admin_name(), verified.is_whole)
            .map_err(|cause| refusal(&cause.to_string()))?;
        require_root()?;
        let signed = with_own_chain(|chain| Ok(certificate.sign(&chain.signer)?))?;
        // A key that is not enrolled would otherwise show only when the auditor verifies.
        let (certificate, host) = Self::verify(&signed, &keys)
            .map_err(|cause| refusal(&format!("this host cannot sign it: {cause}")))?;
        Ok(Issued { certificate, signed, host })
    }

    /// `entries` are the job's, each host's in their order. An error says why there can be none.
    fn of(job: u32, entries: &[Entry], issued_by: String, log_verified: bool) -> Result<Self> {
        let mut runs = BTreeMap::<_, Vec<&Entry>>::new();
        for entry @ Entry { host, record, .. } in entries {
            if matches!(record.action(), Action::Start | Action::Wipe | Action::End) {
                let is_known = record.event() != Event::Other;
                ensure!(is_known, "this sguard cannot read a record of it from {host}");
                runs.entry((&record.submission, record.restart)).or_default().push(entry);
            }
        }
        let (mut media, mut records) = (Vec::new(), Vec::new());
        for run in runs.values() {
            let starts = run.iter().filter(|it| it.record.action() == Action::Start);
            if !starts.clone().any(|it| it.record.is_success()) {
                continue;
            }
            let node_counts = starts.clone().map(|it| match it.record.event() {
                Event::Start(start) => start.node_count as usize,
                _ => 0,
            });
            let (heard, all) = (starts.clone().count(), node_counts.max().unwrap_or(0));
            ensure!(heard >= all, "the log has records from only {heard} of its {all} nodes");
            for start in starts {
                records.push(start.line.clone());
                if start.record.is_success() {
                    let end = receipt_for(start, run)?;
                    media.extend(media_in(end));
                    records.push(end.line.clone());
                }
            }
        }
        ensure!(!records.is_empty(), "the log has no start of it");
        let [_, only_deleted, _] = Destroyed::Unlink.certificate_terms();
        let has_wiped = media.iter().any(|medium| medium.technique != only_deleted);
        ensure!(has_wiped, "nothing was wiped, as its class asks for no wipe");
        let (issued_at, limits) = (Timestamp::now(), LIMITS.map(String::from).into());
        let version = CERTIFICATE.newest;
        Ok(Self { version, job, issued_at, issued_by, log_verified, media, limits, records })
    }

    /// Compact JSON with its keys sorted, so that no way of saving it matters.
    fn signed_form(&self) -> Vec<u8> {
        json!(self).to_string().into()
    }

    pub fn sign(&self, signer: &Signer) -> serde_json::Result<String> {
        let signature = signer.sign(Purpose::Certificate, &self.signed_form());
        let (signed_by, key_since) = (signer.public.host.clone(), signer.public.since);
        serde_json::to_string_pretty(&Signed { certificate: self, signed_by, key_since, signature })
    }

    /// Gives the certificate, and the host that has signed it.
    pub fn verify(text: &str, keys: &Keys) -> Result<(Self, String)> {
        let Signed::<Self> { certificate, signed_by, key_since, signature } =
            serde_json::from_str(text.trim_start_matches('\u{feff}'))
                .map_err(|error| anyhow!("it is no certificate that this sguard knows: {error}"))?;
        let Self { version, job, issued_at, log_verified, .. } = certificate;
        let key = keys.of(&signed_by).find(|key| key.since == key_since);
        let key = key.context("the key that it names is not enrolled")?;
        let content = certificate.signed_form();
        let is_signed = key.has_signed(Purpose::Certificate, &content, signature.as_bytes());
        ensure!(is_signed, "it does not match its signature");
        CERTIFICATE.check(version)?;
        let mut later_keys = keys.of(&signed_by).filter(|it| it.since > key_since);
        let is_replaced = later_keys.any(|it| it.since < Segment::at(issued_at));
        ensure!(!is_replaced, "its key had been replaced by the time that it gives");
        // Any enrolled host can sign a certificate, but not another node's receipt.
        let entries = certificate.records.iter().map(|line| {
            let entry = Entry::signed(line, keys).filter(|it| it.record.job == Some(job));
            entry.context("a record in it is not signed with its node's enrolled key")
        });
        let entries = entries.collect::<Result<Vec<_>>>()?;
        let shown = Self::of(job, &entries, certificate.issued_by.clone(), log_verified);
        let is_shown = shown.is_ok_and(|shown| Self { issued_at, ..shown } == certificate);
        ensure!(is_shown, "the records in it do not show what it says");
        Ok((certificate, key.host.clone()))
    }
}

fn receipt_for<'e>(Entry { host, sequence, .. }: &Entry, run: &[&'e Entry]) -> Result<&'e Entry> {
    let later = run.iter().filter(|it| it.host == *host && it.sequence > *sequence);
    let mut ends = later.filter(|it| it.record.action() != Action::Start);
    match (ends.clone().find(|it| it.record.is_success()), ends.next_back()) {
        (Some(receipt), _) => Ok(receipt),
        (None, Some(failed)) => bail!("its wipe on {host} failed: {}", failed.record.message),
        _ => bail!("{host} has sent no receipt; if the job has ended, run `sguard status` there"),
    }
}

fn media_in(Entry { host, record, .. }: &Entry) -> Vec<Medium> {
    let (Event::Wipe(receipt) | Event::End(Some(receipt))) = record.event() else { return vec![] };
    let medium = |kind: &str, identifier, [method, technique, verification]: [&str; 3]| Medium {
        host: host.clone(),
        restart: record.restart.unwrap_or(0),
        user: record.user_or_uid().map(String::from),
        class: record.class.clone(),
        sanitised_at: record.time,
        media_type: kind.into(),
        identifier,
        method: method.into(),
        technique: technique.into(),
        verification: verification.into(),
        tool: format!("sguard ({})", <&str>::from(receipt.by.unwrap_or(By::Epilog))),
        fips_mode: receipt.fips_mode,
        destination: "Internal reuse".into(),
    };
    let scratch = receipt.scratch().and_then(|it| it.destroyed.as_ref()).map(|destroyed| {
        let key = json!(destroyed.key()).as_str().map(String::from);
        medium("Scratch", key, destroyed.certificate_terms())
    });
    let gpus = receipt.gpus().iter().filter_map(|gpu| {
        let Wiped { bytes_verified, bytes_unreachable, .. } = gpu.wiped?;
        let read =
            format!("{bytes_verified} bytes read back as zero; {bytes_unreachable} out of reach");
        let terms = ["Clear", "Overwrite of all memory that can be allocated", &read];
        Some(medium("GPU memory", Some(gpu.uuid.clone()), terms))
    });
    scratch.into_iter().chain(gpus).collect()
}
