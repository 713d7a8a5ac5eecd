//! Makes a job's scratch, view and firewall rules.

use std::io;

use sguard_host::firewall::Firewall;
use sguard_host::job_record::JobRecord;
use sguard_host::scratch::ScratchDir;
use sguard_host::view;
use sguard_policy::{Egress, Mode, Policy, Protections, Scratch};
use sguard_slurm::Run;

use crate::files::Files;
use crate::stop::Stop;
use crate::{network, side_by_side};

pub fn protect(files: &Files, record: &mut JobRecord) -> Result<(), Stop> {
    let Files { job, node, conf, policy, protections } = *files;
    let no_scratch = |error| Stop::host("this node cannot make the job's scratch", error);
    let no_view = |error| Stop::host("this node cannot confine the job", error);
    let no_firewall = |error| Stop::host("this node cannot limit the job's network", error);
    // With nothing enforced a view only offers stores, and the job may do without.
    let is_optional = record.mode == Mode::Observe && !policy.enforces_any();

    let planned = files.arrange(record).and_then(|stores| Ok((files.view(&stores)?, stores)));
    let (view, stores) = match planned {
        Err(_) if is_optional => Default::default(),
        planned => planned.map_err(no_view)?,
    };
    let allowed = match &protections.egress {
        Egress::Any => None,
        Egress::Only(egress) => {
            let mut allowed = network::allowed(job, node, conf, policy).map_err(no_firewall)?;
            (allowed.egress, allowed.ingress) = (egress.clone(), protections.ingress.clone());
            Some(allowed)
        }
    };
    let scratch = plan_scratch(policy, protections, record.run).map_err(no_scratch)?;
    // The record names each thing before it exists, so that a crash cannot orphan it.
    (record.scratch, record.view, record.has_firewall) = (scratch, view, allowed.is_some());
    if record.leaves_traces() {
        record.save().map_err(|error| Stop::host("this node cannot record the job", error))?;
    }

    let run = record.run;
    let add_rules = || allowed.map_or(Ok(()), |allowed| Firewall::lock()?.add(run, allowed));
    let (added, made) = side_by_side(add_rules, || {
        let scratch = record.scratch.as_mut().map(|scratch| scratch.create(job.uid, job.gid));
        scratch.transpose().map_err(no_scratch)?;
        match files.create(record, stores) {
            Err(_) if is_optional => record.view = view::destroy(run).err().and(record.view),
            created => created.map_err(no_view)?,
        }
        Ok(())
    });
    made.and(added.map_err(no_firewall))
}

fn plan_scratch(
    policy: &Policy,
    protections: &Protections,
    run: Run,
) -> io::Result<Option<ScratchDir>> {
    let encrypted = match protections.scratch {
        Scratch::None => return Ok(None),
        Scratch::Plain => false,
        // Destroying a key does all that an overwrite would.
        Scratch::Overwrite | Scratch::Encrypted => true,
        Scratch::Memory => return Err(io::Error::other("this release has no scratch in memory")),
    };
    let planned = ScratchDir::plan(&policy.scratch.path, run, encrypted)?;
    Ok(Some(if protections.confine { planned.private() } else { planned }))
}
