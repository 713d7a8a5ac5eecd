//! Turns the audit log into evidence: a [`Report`] on a period, a [`certificate`] for one job, and a store's [`lineage`].

#![forbid(unsafe_code)]

mod access;
pub mod certificate;
mod controls;
mod exceptions;
mod gather;
mod governance;
mod incidents;
mod jobs;
mod line;
pub mod lineage;
mod model;
mod observed;
mod outflow;
mod page;
mod period;
mod read_ahead;
mod sheet;
mod site;
pub mod tally;
mod trust;

use std::collections::BTreeSet;

use anyhow::{Context, Result};
use sguard_audit_chain::Log;
use sguard_policy::Policy;
use sguard_slurm::sacct::{self, PastJob};
use sguard_slurm_config::SlurmConf;

pub use gather::Gatherer;
pub use model::Report;
pub use period::Period;
pub use site::Site;

impl Report {
    /// Reads the sources in this order: the site, the log, and Slurm's accounting.
    /// `sacct` is saved output of that command, in place of asking Slurm's accounting.
    pub fn make(
        log: Log,
        period: Period,
        policy: Option<Policy>,
        sacct: Option<impl std::io::Read>,
    ) -> Result<Self> {
        let conf = SlurmConf::here().ok();
        let mut gatherer = Gatherer::new(Site::survey(&log, period, policy, conf.as_ref())?);
        let verified = read_ahead::read(log, |host, line| gatherer.see(host, line))?;

        let mut resized = BTreeSet::new();
        let see = |job: PastJob| {
            let id = job.raw_id.ok_or("it has no column JobIDRaw")?;
            let is_start = job.had_nodes && !resized.contains(&id);
            if let Some(started) = job.options.starts_at.filter(|_| is_start) {
                let partition = job.options.partition.unwrap_or_default();
                gatherer.see_accounted(id, &job.user, &partition, started);
            }
            resized.extend(job.goes_on_resized.then_some(id));
            Ok(())
        };
        let asked = match (sacct, &conf) {
            (Some(saved), _) => {
                Ok(sacct::read_starts(saved, see).map_err(anyhow::Error::msg).context("--sacct")?)
            }
            (None, Some(conf)) if conf.has_accounting() => {
                sacct::ask_starts(period.from, period.until, see)
            }
            (None, Some(_)) => Err("this cluster has none".into()),
            (None, None) => Err("this host has no slurm.conf, and --sacct was not given".into()),
        };
        Ok(gatherer.finish(verified.hosts, asked))
    }
}
