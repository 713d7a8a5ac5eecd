//! The order in which a report's sources are read.

use std::collections::BTreeSet;
use std::fs::File;
use std::sync::mpsc;
use std::{io, mem, panic, thread};

use anyhow::{Context, Result};
use sguard_audit_chain::{Log, Verified};
use sguard_policy::Policy;
use sguard_slurm::sacct::{self, PastJob};
use sguard_slurm_config::SlurmConf;

use crate::line::event_in;
use crate::{Gatherer, Period, Report, Site};

/// How many lines pass from one thread to the other at a time.
const BATCH: usize = 256;

impl Report {
    /// `sacct` is saved output of that command, in place of asking Slurm's accounting.
    pub fn make(
        log: Log,
        period: Period,
        policy: Option<Policy>,
        sacct: Option<File>,
    ) -> Result<Self> {
        let conf = SlurmConf::here().ok();
        let mut gatherer = Gatherer::new(Site::survey(&log, period, policy, conf.as_ref())?);
        let verified = read(log, &mut gatherer)?;

        let mut resized = BTreeSet::new();
        let see = |job: PastJob| {
            let id = job.raw_id.ok_or("it has no column JobIDRaw")?;
            if let Some(started) =
                job.started_at.filter(|_| job.had_nodes && !resized.contains(&id))
            {
                gatherer.see_accounted(id, &job.user, &job.partition.unwrap_or_default(), started);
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

/// Verifying and decoding take most of the time, so they get a thread of their own.
fn read(log: Log, gatherer: &mut Gatherer) -> io::Result<Verified> {
    let (sender, batches) = mpsc::sync_channel(4);
    let reader = thread::Builder::new().spawn(move || {
        let mut batch = Vec::new();
        let verified = log.read(|host, line| {
            batch.push((host.to_owned(), line.to_vec(), event_in(line)));
            if batch.len() == BATCH {
                // A send fails only if the receiving thread has panicked.
                let _ = sender.send(mem::replace(&mut batch, Vec::with_capacity(BATCH)));
            }
        });
        let _ = sender.send(batch);
        verified
    })?;
    for (host, line, event) in batches.into_iter().flatten() {
        gatherer.see_decoded(&host, &line, event);
    }
    reader.join().unwrap_or_else(|cause| panic::resume_unwind(cause))
}
