//! Judges a job once more on its node, and provides all that its class asks for.

use std::collections::BTreeMap;
use std::time::Duration;

use sguard_policy::{Admission, GpuSettings, Policy};
use sguard_slurm::{Node, ScriptEnv};
use sguard_slurm_config::SlurmConf;
use sguard_state::job_record::{GpuWipe, ImageCheck, JobRecord};
use sguard_types::{Access, Protections};

use crate::files::Files;
use crate::posture::{self, Measured};
use crate::protect::protect;
use crate::recheck::{Vantage, recheck, stamp_of};
use crate::stop::Stop;
use crate::{gpus, neighbours, side_by_side_if};

pub struct OpenStores {
    pub named: BTreeMap<String, Access>,
    /// Those that are ordinary directories to the job.
    pub others: Vec<String>,
}

pub struct Provided {
    pub protections: Protections,
    pub stores: OpenStores,
    pub measured: Option<Measured>,
}

#[derive(Clone, Copy)]
pub struct Start<'a> {
    pub job: &'a ScriptEnv,
    pub node: &'a Node,
    pub conf: &'a SlurmConf,
    pub policy: &'a Policy,
}

impl Start<'_> {
    /// The first node judges the job again meanwhile.
    pub fn prepare(self, record: &mut JobRecord) -> Result<Provided, Stop> {
        let Self { job, node, policy, .. } = self;
        let is_first = job.nodes.first().is_none_or(|first| first == node.name());
        record.is_first_node = is_first;
        let (confirmed, provided) = side_by_side_if(
            is_first && stamp_of(job).is_some_and(|it| it.protections != Protections::ORDINARY),
            || is_first.then(|| recheck(job, policy, Vantage::FirstNode)).transpose(),
            || self.provide(record),
        );
        // No task will run, so its GPUs stay clean. The epilog removes the rest.
        confirmed.and(provided).inspect_err(|_| record.gpu_wipe = None)
    }

    /// Gives the job the stricter of what its stamp and this node's policy ask for.
    fn provide(self, record: &mut JobRecord) -> Result<Provided, Stop> {
        let Self { job, policy, .. } = self;
        let admission = recheck(job, policy, Vantage::OtherNode(None))
            .inspect_err(|stop| record.class = stop.class().cloned().or(record.class.take()))?
            .admission;
        let (measured, provided) = side_by_side_if(
            posture::is_asked(&admission),
            || posture::check(self, &admission),
            || self.protect(&admission, record),
        );
        let measured = measured?;
        provided.map(|(protections, stores)| Provided { protections, stores, measured })
    }

    fn protect(
        self,
        admission: &Admission,
        record: &mut JobRecord,
    ) -> Result<(Protections, OpenStores), Stop> {
        let Self { job, node, policy, .. } = self;
        let stamped = stamp_of(job).map_or(Protections::ORDINARY, |it| it.protections.clone());
        let protections = stamped.stricter(&admission.protections());
        (record.class, record.mode) = (admission.name().cloned(), admission.mode);
        record.isolation = protections.isolation;
        let class = admission.class.map(|(_, class)| class);
        if let Some(rules) =
            class.and_then(|it| it.images.as_ref()).or_else(|| stamp_of(job)?.images())
        {
            let needs_record = policy.audit.when_full.refuses(class, admission.mode);
            let program = std::env::current_exe()
                .map_err(|it| Stop::host("this node cannot check images", it))?;
            record.require_images(ImageCheck {
                program,
                rules: rules.clone(),
                settings: policy.images.clone(),
                needs_record,
            });
        }

        let GpuSettings { wipe_timeout_seconds: timeout_seconds, min_coverage_percent, .. } =
            policy.gpu;
        let is_wiped = protections.gpu_wipe && !job.gpus.is_empty();
        // A neighbour has to see that there will be a wipe before its GPUs are known by name.
        record.gpu_wipe = is_wiped.then_some(GpuWipe {
            uuids: Vec::new(),
            timeout_seconds,
            min_coverage_percent: Some(min_coverage_percent),
        });
        let timeout = Duration::from_secs(timeout_seconds.into());
        let (uuids, protected) = side_by_side_if(
            is_wiped,
            || is_wiped.then(|| gpus::uuids_at(node, &job.gpus, timeout)).transpose(),
            || {
                if policy.enforces_any() {
                    neighbours::check(record, node)?;
                }
                protect(&Files { start: self, protections: &protections }, record)
            },
        );
        let uuids =
            uuids.map_err(|error| Stop::host("this node could not wipe the job's GPUs", error))?;
        if let Some((wipe, uuids)) = record.gpu_wipe.as_mut().zip(uuids) {
            wipe.uuids = uuids;
        }
        protected.map(|stores| (protections, stores))
    }
}
