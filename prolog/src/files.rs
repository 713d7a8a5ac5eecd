//! Gives the job its view of the node's files.

use std::collections::BTreeSet;
use std::io;
use std::path::PathBuf;

use sguard_access::groups;
use sguard_confine::layers::Confinement;
use sguard_confine::stores::{self, Arrangement};
use sguard_policy::StoreUser;
use sguard_state::job_record::{JobRecord, View};
use sguard_state::status::Status;
use sguard_sys::swap;
use sguard_types::{Access, ClassName, Egress, Protections};
use sguard_view::Layer;

use crate::recheck::stamp_of;
use crate::start::Start;

pub struct Files<'a> {
    pub start: Start<'a>,
    pub protections: &'a Protections,
}

impl Files<'_> {
    pub fn arrange(&self, record: &JobRecord) -> io::Result<Arrangement> {
        let Self { start: Start { job, policy, .. }, protections } = self;
        if protections.confine && !policy.confine.allow_swap {
            swap::check()?;
        }
        let visitor = StoreUser {
            class: record.class.as_ref(),
            mode: record.mode,
            is_confined: protections.confine,
            account: job.account.as_deref(),
            groups: &self.groups(record.class.as_ref().filter(|_| protections.confine))?,
            study: stamp_of(job).and_then(|stamp| stamp.study.as_deref()),
        };
        let region = job.partition.as_deref().and_then(|name| policy.region_of(name));
        stores::arrange(policy, &visitor, region, job.uid == 0)
    }

    fn groups(&self, class: Option<&ClassName>) -> io::Result<BTreeSet<String>> {
        let wanted = class.map(|class| self.start.policy.store_groups(class)).unwrap_or_default();
        if wanted.is_empty() {
            return Ok(BTreeSet::new());
        }
        let facts = groups::facts(self.start.job.uid, &groups::resolve(wanted)?)?;
        let unknown =
            || io::Error::other("a store depends on groups, and it cannot look up the job's owner");
        facts.name.map(|_| facts.groups).ok_or_else(unknown)
    }

    /// `None` for a job that can see the node as it is.
    pub fn view(&self, stores: &Arrangement) -> io::Result<Option<View>> {
        let is_confined = self.protections.confine;
        // A user namespace costs a job its setuid programs, so only one with secrets gets it.
        let is_sealed = is_confined || stores.sees_secrets;
        if !is_sealed && stores.layers.is_empty() {
            return Ok(None);
        }
        if is_confined && !self.start.conf.has_own_namespace_plugin() {
            return Err(io::Error::other(
                "sbcast could write outside it, as slurm.conf's JobContainerType lacks sguard; run `sguard enable`",
            ));
        }
        match self.start.conf.namespace_plugin(self.start.node.name()) {
            Some(plugin) => {
                Err(io::Error::other(format!("{plugin} would move it to another namespace")))
            }
            None => Ok(Some(View { is_confined, is_sealed })),
        }
    }

    /// The job's scratch exists by now.
    pub fn create(&self, record: &JobRecord, stores: Arrangement) -> io::Result<()> {
        // Only a confined job has the file mounted, and cannot do without it.
        let saved = self.status(record, &stores).save(record.run, record.uid);
        saved.or_else(|error| if record.is_confined() { Err(error) } else { Ok(()) })?;
        let Some(view) = record.view else { return Ok(()) };
        let mut layers = stores.layers;
        if view.is_confined {
            let confinement = Confinement {
                run: record.run,
                uid: self.start.job.uid,
                gid: self.start.job.gid,
                node: self.start.node.name(),
                conf: self.start.conf,
                scratch: record.scratch.as_ref(),
                keep: &self.start.policy.confine.keep,
                has_any_egress: self.protections.egress == Egress::Any,
            };
            for (point, layer) in confinement.layers()? {
                if layers.get(&point) != Some(&Layer::Cover) {
                    layers.insert(point, layer);
                }
            }
        }
        let real = |dir: &PathBuf| dir.canonicalize().unwrap_or_else(|_| dir.clone());
        let own = record.scratch.as_ref().map(|scratch| real(&scratch.path));
        sguard_view::create(
            view,
            record.run,
            &layers,
            &real(&self.start.policy.scratch.path),
            own.as_deref(),
        )
    }

    fn status(&self, record: &JobRecord, stores: &Arrangement) -> Status {
        let with = |wanted| {
            let stores = stores.open.iter().filter(|&(_, &access)| access == wanted);
            stores.map(|(path, _)| path.clone()).collect()
        };
        Status {
            version: Status::VERSION,
            job: record.run.job.get(),
            class: record.class.clone(),
            mode: record.mode,
            isolation: record.isolation,
            confined: record.is_confined(),
            writable: with(Access::Write),
            read_only: with(Access::Read),
            scratch: record.scratch.as_ref().map(|scratch| scratch.for_job().into()),
            scratch_encrypted: record.scratch.as_ref().is_some_and(|scratch| scratch.encrypted),
            scratch_method: record.scratch.as_ref().and_then(|scratch| scratch.method()),
            scratch_max_bytes: record.scratch.as_ref().and_then(|scratch| scratch.limit()),
            egress: self.protections.egress.clone(),
            ingress: self.protections.ingress.clone(),
            console: self.protections.console,
        }
    }
}
