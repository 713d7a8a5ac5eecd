//! The verifier's latest verdict on each node. `sguard-controld` keeps the file in
//! StateSaveLocation, so that a backup controller finds it too.

use std::collections::BTreeMap;
use std::io;
use std::path::PathBuf;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use sguard_policy::AttestationSettings;
use sguard_slurm::NodeReport;
use sguard_slurm_config::SlurmConf;
use sguard_state::files::Replace;
use sguard_state::format::{ATTESTATION_VERDICTS, DecodeError, ReadError};
use sguard_state::paths;
use sguard_types::{Postures, Requirement, SiteCommand};

use crate::Error;

/// The result of one run of the verifier.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Verdict {
    /// When the verifier was started.
    pub at: Timestamp,
    /// `None` for a pass.
    pub failure: Option<String>,
}

/// The latest verdict on each node.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Verdicts {
    /// The verifier that gave these verdicts.
    pub command: SiteCommand,
    pub nodes: BTreeMap<String, Verdict>,
}

pub fn file(conf: &SlurmConf) -> PathBuf {
    paths::attestation_verdicts(conf)
}

impl Verdicts {
    pub fn none(settings: &AttestationSettings) -> Self {
        Self { command: settings.command.clone(), nodes: BTreeMap::new() }
    }

    /// Verdicts from a later release, or from another verifier, count as none.
    pub fn read(conf: &SlurmConf, settings: &AttestationSettings) -> io::Result<Self> {
        let found: Option<Self> = match ATTESTATION_VERDICTS.read(file(conf)) {
            Err(ReadError::Content { cause: DecodeError::Version(_), .. }) => None,
            found => found?,
        };
        Ok(found
            .filter(|it| it.command == settings.command)
            .unwrap_or_else(|| Self::none(settings)))
    }

    pub fn save(&self, conf: &SlurmConf, slurm_uid: u32) -> io::Result<()> {
        let how = Replace { durable: true, owner: Some(slurm_uid) };
        ATTESTATION_VERDICTS.write(file(conf), self, how)
    }

    pub fn has_passed(
        &self,
        node: &str,
        report: &NodeReport,
        settings: &AttestationSettings,
    ) -> bool {
        let pass = self.nodes.get(node).filter(|verdict| verdict.failure.is_none());
        pass.is_some_and(|it| settings.trusts(it.at, report.booted_at, Timestamp::now()))
    }
}

/// What each node says that it meets, plus `attested` for the nodes that the verifier has passed.
pub fn postures(
    reports: BTreeMap<String, NodeReport>,
    attested: Option<(&Verdicts, &AttestationSettings)>,
) -> Postures {
    let complete = |(node, mut report): (String, NodeReport)| {
        if attested
            .is_some_and(|(verdicts, settings)| verdicts.has_passed(&node, &report, settings))
        {
            report.meets.insert(Requirement::Attested);
        }
        (node, report.meets)
    };
    reports.into_iter().map(complete).collect()
}

/// Asks slurmctld about `nodes`, or about all if that is empty. It needs root or SlurmUser on a controller.
pub fn postures_now(
    nodes: &[String],
    settings: Option<&AttestationSettings>,
) -> Result<Postures, Error> {
    let conf =
        settings.map(|_| SlurmConf::here()).transpose().map_err(sguard_slurm::Error::from)?;
    let verdicts = conf.zip(settings).map(|(conf, it)| Verdicts::read(&conf, it)).transpose()?;
    let mut found = postures(NodeReport::of(nodes)?, verdicts.as_ref().zip(settings));
    nodes.iter().for_each(|node| _ = found.entry(node.clone()).or_default());
    Ok(found)
}
