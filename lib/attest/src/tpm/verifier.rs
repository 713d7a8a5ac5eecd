//! The verifier that sguard ships: asks a node for a quote, and enrols or checks the node by it.

use std::collections::BTreeSet;
use std::fs::Permissions;
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;
use std::process::Command;

use sguard_audit::event::{NodeEvent, NodeStep};
use sguard_audit::{Event, Outcome, admin};
use sguard_slurm_config::SlurmConf;
use sguard_state::files::{self, Replace};
use sguard_state::paths;
use sguard_sys::fs::{ensure_dir, failed, if_present};
use sguard_sys::tool::Limits;
use sguard_types::text::listed;

use super::{Answer, Challenge, Enrolment};
use crate::Error;

/// The most that is read of a challenge or an answer. Either takes at most 2 KiB.
pub const MAX_MESSAGE_BYTES: usize = 64 << 10;

/// Verifies one node. Its methods return a message for the admin.
pub struct Verifier<'a> {
    /// The name must be safe as the name of a file.
    pub node: &'a str,
    pub conf: &'a SlurmConf,
    /// Makes the command that runs `sguard tpm-answer` on the node. `None` if the node is this host.
    pub remote: Option<&'a dyn Fn() -> io::Result<Command>>,
}

impl Verifier<'_> {
    pub fn verify(&self) -> Result<String, Error> {
        let enrolment = self.enrolment()?.ok_or_else(|| {
            let is_known = self.conf.node_names().any(|name| name == self.node);
            if is_known { Error::NotEnrolled(self.node.into()) } else { Error::UnknownNode }
        })?;
        let challenge = enrolment.challenge()?;
        enrolment.verify(&challenge, &self.ask(&challenge)?)?;
        Ok(format!("its quote is fresh, and shows PCR {} as enrolled", pcr_numbers(&enrolment)))
    }

    /// Replacing an enrolment needs a `reason`. The audit record is written before the enrolment.
    pub fn enroll(&self, pcrs: BTreeSet<u8>, reason: Option<&str>) -> Result<String, Error> {
        let challenge = Challenge::new(pcrs)?;
        let new = Enrolment::new(&challenge, &self.ask(&challenge)?)?;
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
            (Some(change), None) => return Err(Error::NeedsReason(change)),
            (Some(change), Some(reason)) => format!("; {change}: {reason}"),
            (None, _) => String::new(),
        };
        let message = format!("enrolled with PCR {}{why}", pcr_numbers(&new));
        let event = Event::Attest(NodeEvent {
            key: Some(new.key.clone()),
            pcrs: Some(new.pcrs.clone()),
            reason: Some(reason.map(String::from)),
            ..NodeEvent::new(NodeStep::Enroll, self.node)
        });
        admin::record(event, Outcome::Success, format!("{} is {message}", self.node))?;
        ensure_dir(&paths::enrolled_tpms(), 0o755)?;
        let text = serde_json::to_vec_pretty(&new).map_err(io::Error::from)?;
        Replace::DURABLE.write_with(&self.file(), &text, Permissions::from_mode(0o644))?;
        Ok(message)
    }

    fn file(&self) -> PathBuf {
        paths::enrolled_tpms().join(format!("{}.json", self.node))
    }

    fn enrolment(&self) -> io::Result<Option<Enrolment>> {
        let file = self.file();
        let read = files::read(&file).and_then(|bytes| Enrolment::decode(&bytes));
        if_present(read).map_err(failed("read", &file))
    }

    /// The node may be hostile, so the size of its answer is limited.
    fn ask(&self, challenge: &Challenge) -> Result<Answer, Error> {
        let mut command = self.remote.ok_or(Error::OwnNode)?()?;
        let limits = Limits { bytes: MAX_MESSAGE_BYTES, ..Limits::seconds(300) };
        let input = serde_json::to_vec(challenge).map_err(io::Error::from)?;
        let output = limits.output_for(&mut command, &input);
        let output = output.map_err(|error| Error::NoQuote(format!("ssh failed: {error}")))?;
        if !output.status.success() {
            let stderr = String::from_utf8_lossy(&output.stderr);
            let last = stderr.lines().last().unwrap_or("it printed no error");
            return Err(Error::NoQuote(last.trim_start_matches("sguard: ").into()));
        }
        serde_json::from_slice(&output.stdout).map_err(|_| Error::NotAQuote)
    }
}

fn pcr_numbers(enrolment: &Enrolment) -> String {
    listed(enrolment.pcrs.keys().map(u8::to_string))
}
