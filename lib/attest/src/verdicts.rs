//! The verifier's latest verdict on each node. `sguard-controld` keeps the file in
//! StateSaveLocation, so that a backup controller finds it too.

use std::collections::BTreeMap;
use std::io;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use sguard_policy::AttestationSettings;
use sguard_slurm::NodeReport;
use sguard_slurm_config::SlurmConf;
use sguard_state::format::{ATTESTATION_VERDICTS, DecodeError, ReadError};
use sguard_state::paths::attestation_verdicts;
use sguard_types::{Postures, Requirement, SiteCommand};

use crate::reports;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Verdict {
    /// When the verifier was started.
    pub at: Timestamp,
    /// `None` for a pass.
    pub failure: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Verdicts {
    /// The verifier that gave these verdicts.
    pub command: SiteCommand,
    pub nodes: BTreeMap<String, Verdict>,
}

impl Verdicts {
    pub fn none(settings: &AttestationSettings) -> Self {
        Self { command: settings.command.clone(), nodes: BTreeMap::new() }
    }

    /// Verdicts from a later release, or from another verifier, count as none.
    pub fn read(conf: &SlurmConf, settings: &AttestationSettings) -> io::Result<Self> {
        let found: Option<Self> = match ATTESTATION_VERDICTS.read(attestation_verdicts(conf)) {
            Err(ReadError::Content { cause: DecodeError::Version(_), .. }) => None,
            found => found?,
        };
        Ok(found.filter(|it| it.command == settings.command).unwrap_or(Self::none(settings)))
    }
}

/// What each node says that it meets, plus `attested` for the nodes that the verifier has passed.
pub fn postures(
    reports: BTreeMap<String, NodeReport>,
    attested: Option<(&Verdicts, &AttestationSettings)>,
) -> Postures {
    let complete = |(node, mut report): (String, NodeReport)| {
        if let Some((verdicts, settings)) = attested
            && let Some(Verdict { at, failure: None }) = verdicts.nodes.get(&node)
            && settings.trusts(*at, report.booted_at, Timestamp::now())
        {
            report.meets.insert(Requirement::Attested);
        }
        (node, report.meets)
    };
    reports.into_iter().map(complete).collect()
}

/// The postures of a job's `nodes`, for SlurmUser, or of all nodes if that is empty, for root too.
/// It works only on a controller.
pub fn postures_now(
    nodes: &[String],
    settings: Option<&AttestationSettings>,
) -> anyhow::Result<Postures> {
    let conf = SlurmConf::here()?;
    let verdicts = settings.map(|settings| Verdicts::read(&conf, settings)).transpose()?;
    let reports = if nodes.is_empty() {
        NodeReport::all()?
    } else {
        let mut all = reports::current(&conf, None)?;
        nodes.iter().map(|node| (node.clone(), all.remove(node).unwrap_or_default())).collect()
    };
    Ok(postures(reports, verdicts.as_ref().zip(settings)))
}
