//! A signed record of what was sanitised after one job, in the terms of NIST SP 800-88.
//!
//! It holds the nodes' own signed records, so that it can be checked with public keys alone.

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use sguard_audit::{Action, Outcome, Record};
use sguard_audit_chain::{Entry, Keys, Purpose, Segment, Signer};

/// `verify` words the media anew and compares, so another wording needs another version.
const VERSION: u32 = 1;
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
    /// The person who asked for it.
    pub issued_by: String,
    /// Whether the whole log verified then. If not, a run of the job could be missing here.
    pub log_verified: bool,
    pub media: Vec<Medium>,
    pub limits: Vec<String>,
    /// The lines of each start and receipt.
    pub records: Vec<String>,
}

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

impl Certificate {
    /// `entries` are the job's, each host's in their order. An error says why there can be none.
    pub fn of(
        job: u32,
        entries: &[Entry],
        issued_by: String,
        log_verified: bool,
    ) -> Result<Self, String> {
        let mut runs = BTreeMap::<_, Vec<&Entry>>::new();
        for entry in entries
            .iter()
            .filter(|it| matches!(it.record.action, Action::Start | Action::Wipe | Action::End))
        {
            runs.entry((&entry.record.submission, entry.record.restart)).or_default().push(entry);
        }
        let (mut media, mut records) = (Vec::new(), Vec::new());
        for run in runs.values() {
            let starts = Vec::from_iter(run.iter().filter(|it| it.record.action == Action::Start));
            let node_count =
                starts.iter().filter_map(|it| details(&it.record)["node_count"].as_u64()).max();
            let has_run = starts.iter().any(|it| it.record.outcome == Outcome::Success);
            if let Some(count) = node_count.filter(|&count| has_run && count > starts.len() as u64)
            {
                return Err(format!(
                    "the log has records from only {} of its {count} nodes",
                    starts.len()
                ));
            }
            for start in starts.iter().filter(|_| has_run) {
                if start.record.outcome == Outcome::Failure {
                    records.push(start.line.clone());
                    continue;
                }
                let receipt = receipt_for(start, run)?;
                media.extend(media_in(receipt));
                records.extend([start.line.clone(), receipt.line.clone()]);
            }
        }
        if records.is_empty() {
            return Err("the log has no start of it".into());
        }
        if media.iter().all(|medium| medium.method == "None" && medium.technique == DELETED) {
            return Err("nothing was wiped, as its class asks for no wipe".into());
        }
        let (issued_at, limits) = (Timestamp::now(), LIMITS.map(String::from).into());
        Ok(Self {
            version: VERSION,
            job,
            issued_at,
            issued_by,
            log_verified,
            media,
            limits,
            records,
        })
    }

    /// Compact JSON with its keys sorted, so that no way of saving it matters.
    fn signed_form(&self) -> Vec<u8> {
        serde_json::json!(self).to_string().into()
    }

    pub fn sign(&self, signer: &Signer) -> serde_json::Result<String> {
        let signature = signer.sign(Purpose::Certificate, &self.signed_form());
        let (signed_by, key_since) = (signer.public.host.clone(), signer.public.since);
        serde_json::to_string_pretty(&Signed { certificate: self, signed_by, key_since, signature })
    }

    /// Gives it with the host that has signed it.
    pub fn verify(text: &str, keys: &Keys) -> Result<(Self, String), String> {
        let Signed::<Self> { certificate, signed_by, key_since, signature } =
            serde_json::from_str(text.trim_start_matches('\u{feff}'))
                .map_err(|error| format!("it is no certificate that this sguard knows: {error}"))?;
        let key = keys.of(&signed_by).find(|key| key.since == key_since);
        let key = key.ok_or("the key that it names is not enrolled")?;
        if !key.has_signed(Purpose::Certificate, &certificate.signed_form(), signature.as_bytes()) {
            return Err("it does not match its signature".into());
        }
        if certificate.version != VERSION {
            return Err(format!("it has version {}; update sguard", certificate.version));
        }
        if keys.of(&signed_by).any(|later| {
            later.since > key_since && later.since < Segment::at(certificate.issued_at)
        }) {
            return Err("its key had been replaced by the time that it gives".into());
        }
        // Any enrolled host can sign a certificate, but not another node's receipt.
        let Self { job, issued_at, log_verified, .. } = certificate;
        let entries = certificate
            .records
            .iter()
            .map(|line| Entry::signed(line, keys).filter(|it| it.record.job == Some(job)));
        let entries: Vec<_> = entries
            .collect::<Option<_>>()
            .ok_or("a record in it is not signed with its node's enrolled key")?;
        let shown = Self::of(job, &entries, certificate.issued_by.clone(), log_verified);
        match shown.is_ok_and(|shown| Self { issued_at, ..shown } == certificate) {
            true => Ok((certificate, key.host.clone())),
            false => Err("the records in it do not show what it says".into()),
        }
    }
}

fn details(record: &Record) -> &Value {
    record.details.as_ref().unwrap_or(&Value::Null)
}

fn receipt_for<'e>(start: &Entry, run: &[&'e Entry]) -> Result<&'e Entry, String> {
    let is_later = |it: &&&Entry| it.host == start.host && it.sequence > start.sequence;
    let mut ends = run.iter().filter(is_later).filter(|it| it.record.action != Action::Start);
    match (ends.clone().find(|it| it.record.outcome == Outcome::Success), ends.next_back()) {
        (Some(receipt), _) => Ok(receipt),
        (None, Some(failed)) => {
            Err(format!("its wipe on {} failed: {}", start.host, failed.record.message))
        }
        (None, None) => Err(format!(
            "{} has sent no receipt; if the job has ended, run `sguard status` there",
            start.host
        )),
    }
}

const DELETED: &str = "Files deleted; their content may remain";

fn media_in(Entry { host, record, .. }: &Entry) -> Vec<Medium> {
    let details = details(record);
    let medium = |media_type: &str,
                  identifier: &Value,
                  [method, technique, verification]: [&str; 3]| Medium {
        host: host.clone(),
        restart: record.restart.unwrap_or(0),
        user: record.user.clone().or(record.uid.clone()),
        class: record.class.clone(),
        sanitised_at: record.time,
        media_type: media_type.into(),
        identifier: identifier.as_str().map(String::from),
        method: method.into(),
        technique: technique.into(),
        verification: verification.into(),
        tool: format!("sguard ({})", details["by"].as_str().unwrap_or("epilog")),
        fips_mode: details["fips_mode"].as_bool(),
        destination: "Internal reuse".into(),
    };
    let scratch = details["scratch"]["method"].as_str().map(|method| {
        let terms = match method {
            "fscrypt-key-removal" => [
                "Purge",
                "Cryptographic erase (fscrypt)",
                "The kernel confirmed that the key is gone",
            ],
            "dm-crypt-key-removal" => [
                "Purge",
                "Cryptographic erase (dm-crypt)",
                "The kernel confirmed that the mapping is gone",
            ],
            "overwrite-best-effort" => [
                "Clear",
                "Overwrite, as a best effort: a journal or a flash disk can keep copies",
                "None",
            ],
            "memory-freed" => [
                "None",
                "Held only in memory that cannot swap, which was freed and not overwritten",
                "The kernel confirmed that it held nothing more",
            ],
            "unlink" => ["None", DELETED, "None"],
            unknown => ["None", unknown, "Unknown to this sguard"],
        };
        medium("Scratch", &details["scratch"]["key"], terms)
    });
    let gpus = details["gpus"].as_array().into_iter().flatten().map(|gpu| {
        let read = format!(
            "{} bytes read back as zero; {} out of reach",
            gpu["bytes_verified"], gpu["bytes_unreachable"]
        );
        medium(
            "GPU memory",
            &gpu["uuid"],
            ["Clear", "Overwrite of all memory that can be allocated", &read],
        )
    });
    scratch.into_iter().chain(gpus).collect()
}
