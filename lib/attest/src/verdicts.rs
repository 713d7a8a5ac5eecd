//! The verifier's last verdict on each node. `sguard-controld` writes it, where a backup finds it too.

use std::collections::BTreeMap;
use std::io;
use std::path::PathBuf;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use sguard_policy::AttestationSettings;
use sguard_slurm::NodeReport;
use sguard_slurm_config::SlurmConf;
use sguard_state::files::{self, Replace};
use sguard_state::paths;
use sguard_sys::fs::{failed, if_present};
use sguard_types::{Postures, Requirement, SiteCommand};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Verdict {
    /// When the verifier was started.
    pub at: Timestamp,
    /// `None` for a pass.
    pub failure: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Verdicts {
    version: u32,
    /// Another verifier's count for nothing.
    pub command: SiteCommand,
    pub nodes: BTreeMap<String, Verdict>,
}

pub fn file(conf: &SlurmConf) -> PathBuf {
    paths::attestation_verdicts(conf)
}

impl Verdicts {
    const VERSION: u32 = 1;

    pub fn none(settings: &AttestationSettings) -> Self {
        Self { version: Self::VERSION, command: settings.command.clone(), nodes: BTreeMap::new() }
    }

    pub fn read(conf: &SlurmConf, settings: &AttestationSettings) -> io::Result<Self> {
        let (file, none) = (file(conf), Self::none(settings));
        let read = || Ok(serde_json::from_slice::<Self>(&files::read(&file)?)?);
        let found = if_present(read()).map_err(failed("read", &file))?;
        Ok(found
            .filter(|it| (it.version, &it.command) == (none.version, &none.command))
            .unwrap_or(none))
    }

    pub fn save(&self, conf: &SlurmConf, slurm_uid: u32) -> io::Result<()> {
        Replace { durable: true, owner: Some(slurm_uid) }
            .write(&file(conf), &serde_json::to_vec(self)?)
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

/// What each node says that it meets, with the verifier's word added.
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
) -> io::Result<Postures> {
    let read = |settings| Verdicts::read(&SlurmConf::here().map_err(io::Error::other)?, settings);
    let (verdicts, reports) = (settings.map(read).transpose()?, NodeReport::of(nodes));
    let mut found = postures(reports.map_err(io::Error::other)?, verdicts.as_ref().zip(settings));
    nodes.iter().for_each(|node| _ = found.entry(node.clone()).or_default());
    Ok(found)
}
