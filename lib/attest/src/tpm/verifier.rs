//! The verifier that sguard ships: asks a node for a quote, and enrols or checks the node by it.

use std::collections::BTreeSet;
use std::fs::Permissions;
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;
use std::process::Command;

use anyhow::{Context, Result, anyhow, bail, ensure};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use sguard_audit::event::{NodeEvent, NodeStep};
use sguard_audit::{Event, Outcome, admin};
use sguard_slurm_config::SlurmConf;
use sguard_state::files::{self, Replace};
use sguard_state::format::TPM;
use sguard_state::paths;
use sguard_sys::fs::{ensure_dir, failed, if_present};
use sguard_sys::tool::Limits;
use sguard_types::text::listed;

use super::quote::{NOT_A_QUOTE, Pcrs, quoted_pcrs};
use super::{Answer, Challenge};

/// The most that is read of a challenge or an answer. Either takes at most 2 KiB.
pub const MAX_MESSAGE_BYTES: usize = 64 << 10;

/// The key and the PCRs of a node's TPM, recorded at a time when an admin trusted the node.
#[derive(Serialize, Deserialize)]
pub struct Enrolment {
    version: u32,
    enrolled_at: Timestamp,
    key: String,
    pcrs: Pcrs,
}

/// Verifies one node. Its methods return a message for the admin.
pub struct Verifier<'a> {
    /// The name must be safe as the name of a file.
    pub node: &'a str,
    pub conf: &'a SlurmConf,
    /// Makes the command that runs `sguard tpm-answer` on the node. `None` if the node is this host.
    pub remote: Option<&'a dyn Fn() -> io::Result<Command>>,
}

impl Verifier<'_> {
    pub fn verify(&self) -> Result<String> {
        let Some(Enrolment { key, pcrs, .. }) = self.enrolment()? else {
            let is_known = self.conf.node_names().any(|name| name == self.node);
            ensure!(is_known, "it is not enrolled, and slurm.conf names no such node");
            bail!("it is not enrolled; run: sguard attest --enroll {}", self.node);
        };
        let challenge = Challenge::new(pcrs.keys().copied().collect())?;
        let answer = self.ask(&challenge)?;
        ensure!(answer.key == key, "another TPM than the enrolled one answers");
        let found = quoted_pcrs(&challenge, &answer)?;
        let changed = pcr_numbers(pcrs.keys().filter(|&pcr| found.get(pcr) != pcrs.get(pcr)));
        ensure!(changed.is_empty(), "PCR {changed} changed since its enrolment");
        Ok(format!("its quote is fresh, and shows PCR {} as enrolled", pcr_numbers(pcrs.keys())))
    }

    /// Trusts the key in the node's answer. Replacing an enrolment needs a `reason`.
    pub fn enroll(&self, pcrs: BTreeSet<u8>, reason: Option<&str>) -> Result<String> {
        let challenge = Challenge::new(pcrs)?;
        let answer = self.ask(&challenge)?;
        let (pcrs, key) = (quoted_pcrs(&challenge, &answer)?, answer.key);
        let is_measured = pcrs.values().any(|value| value.bytes().any(|digit| digit != b'0'));
        ensure!(is_measured, "nothing was measured into these PCRs, so any boot would pass");
        let new = Enrolment { version: TPM.newest, enrolled_at: Timestamp::now(), key, pcrs };
        let change = match self.enrolment() {
            Ok(None) => None,
            Ok(Some(old)) if old.key != new.key => {
                Some("it has another TPM than the enrolled one".into())
            }
            Ok(Some(old)) if old.pcrs == new.pcrs => {
                return Ok("already enrolled with these values".into());
            }
            Ok(Some(_)) => Some("its PCRs differ from the enrolled ones".into()),
            Err(error) => Some(error.to_string()),
        };
        let why = match (change, reason) {
            (Some(change), None) => bail!("{change}; if that is intended, add --reason TEXT"),
            (Some(change), Some(reason)) => format!("; {change}: {reason}"),
            (None, _) => String::new(),
        };
        let message = format!("enrolled with PCR {}{why}", pcr_numbers(new.pcrs.keys()));
        let event = Event::Attest(NodeEvent {
            key: Some(new.key.clone()),
            pcrs: Some(new.pcrs.clone()),
            reason: Some(reason.map(String::from)),
            ..NodeEvent::new(NodeStep::Enroll, self.node)
        });
        // The audit record comes before the enrolment.
        admin::record_durably(event, Outcome::Success, format!("{} is {message}", self.node))?;
        ensure_dir(&paths::enrolled_tpms(), 0o755)?;
        let text = serde_json::to_vec_pretty(&new)?;
        Replace::DURABLE.write_with(&self.file(), &text, Permissions::from_mode(0o644))?;
        Ok(message)
    }

    fn file(&self) -> PathBuf {
        paths::enrolled_tpms().join(format!("{}.json", self.node))
    }

    fn enrolment(&self) -> io::Result<Option<Enrolment>> {
        let file = self.file();
        let read = files::read(&file).and_then(|bytes| Ok(TPM.decode(&bytes)?));
        if_present(read).map_err(failed("read", &file))
    }

    /// The node may be hostile, so the size of its answer is limited.
    fn ask(&self, challenge: &Challenge) -> Result<Answer> {
        let own_node = "a node cannot vouch for itself; run this on another host";
        let mut command = self.remote.context(own_node)?()?;
        let limits = Limits { bytes: MAX_MESSAGE_BYTES, ..Limits::seconds(300) };
        let output = limits.output_for(&mut command, &serde_json::to_vec(challenge)?);
        let output = output.map_err(|error| anyhow!("it gave no quote: ssh failed: {error}"))?;
        if !output.status.success() {
            let stderr = String::from_utf8_lossy(&output.stderr);
            let last = stderr.lines().last().unwrap_or("it printed no error");
            bail!("it gave no quote: {}", last.trim_start_matches("sguard: "));
        }
        serde_json::from_slice(&output.stdout).ok().context(NOT_A_QUOTE)
    }
}

fn pcr_numbers<'a>(pcrs: impl Iterator<Item = &'a u8>) -> String {
    listed(pcrs.map(u8::to_string))
}
