//! What the table has refused, as nft lists it and as the audit log gets it.

use std::{fmt, io};

use serde::Serialize;
use serde_json::{Value, json};
use sguard_audit::{Action, Outcome, Spool};
use sguard_policy::text::listed;
use sguard_slurm::Run;

use super::rules::prefix;
use crate::job_record::JobRecord;

pub struct Listing(Vec<Value>);

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
pub struct Denials {
    /// All of them, also those to destinations that found no room in the list.
    pub packets: u64,
    pub destinations: Vec<Denial>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Denial {
    /// Somebody at `address` called the job, on the job's `port`.
    pub inbound: bool,
    pub address: String,
    pub protocol: String,
    pub port: Option<u64>,
    pub packets: u64,
}

impl Listing {
    pub(super) fn parse(shown: &[u8]) -> Option<Self> {
        let mut all: Value = serde_json::from_slice(shown).ok()?;
        Some(Self(std::mem::take(all.get_mut("nftables")?.as_array_mut()?)))
    }

    pub(super) fn rules_in(&self, chain: &str) -> usize {
        self.0.iter().filter(|item| item["rule"]["chain"] == chain).count()
    }

    pub fn denials(&self, run: Run) -> Denials {
        let job = prefix(run);
        let counter =
            self.0.iter().map(|item| &item["counter"]).find(|it| it["name"] == job.as_str());
        let mut destinations = Vec::new();
        for set in self.0.iter().map(|item| &item["set"]) {
            let kind = set["name"].as_str().and_then(|name| name.strip_prefix(&format!("{job}_")));
            let Some(kind) = kind else { continue };
            let elements = set["elem"].as_array().into_iter().flatten();
            destinations.extend(elements.filter_map(|element| {
                let key = &element["elem"]["val"]["concat"];
                Some(Denial {
                    inbound: kind.starts_with("in_"),
                    address: key[0].as_str()?.to_owned(),
                    protocol: key[1].as_str().map_or_else(|| key[1].to_string(), String::from),
                    port: key[2].as_u64(),
                    packets: element["elem"]["counter"]["packets"].as_u64().unwrap_or(0),
                })
            }));
        }
        Denials {
            packets: counter.and_then(|it| it["packets"].as_u64()).unwrap_or(0),
            destinations,
        }
    }
}

impl fmt::Display for Denial {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { address, protocol, .. } = self;
        match self.port {
            Some(port) if self.inbound => write!(f, "from {address} to its port {port}"),
            Some(port) if address.contains(':') => write!(f, "[{address}]:{port} ({protocol})"),
            Some(port) => write!(f, "{address}:{port} ({protocol})"),
            None => write!(f, "{address} ({protocol})"),
        }
    }
}

impl Denials {
    /// The counts are from the job's start. Nothing is written if nothing was denied.
    pub fn record(&self, job: &JobRecord, is_final: bool) -> io::Result<()> {
        if self.packets == 0 {
            return Ok(());
        }
        let when = if is_final { "in all" } else { "so far" };
        let destinations = listed(self.destinations.iter().map(Denial::to_string));
        let message = format!("denied {} packet(s) {when}: {destinations}", self.packets);
        let mut record = job.audit_record(Action::Deny, Outcome::Failure, message)?;
        record.details = Some(
            json!({ "final": is_final, "packets": self.packets, "destinations": self.destinations }),
        );
        Spool::of_root().append(&record)
    }
}
