//! Makes a job's scratch, view and firewall rules.

use std::io;
use std::mem::take;

use sguard_confine::file_watch;
use sguard_state::job_record::JobRecord;
use sguard_types::{Isolation, Mode, Scratch};
use sguard_wipe::scratch::{Destroy, Make, Wanted, remove};

use crate::files::Files;
use crate::start::{OpenStores, Start};
use crate::stop::Stop;
use crate::{network, side_by_side_if};

/// Gives the stores that are open to the job.
pub fn protect(files: &Files, record: &mut JobRecord) -> Result<OpenStores, Stop> {
    let Files { start: start @ Start { policy, .. }, protections } = *files;
    let no_scratch = |error| Stop::host("this node cannot make the job's scratch", error);
    let no_view = |error| Stop::host("this node cannot confine the job", error);
    let no_firewall = |error| Stop::host("this node cannot limit the job's network", error);
    // With nothing enforced a view only offers stores, and the job may do without.
    let is_optional = record.mode == Mode::Observe && !policy.enforces_any();

    let class = record.class.as_ref().and_then(|name| policy.classes.get(name));
    let network = network::plan(start, protections, class).map_err(no_firewall)?;
    let (allowed, layers) = network.map(|it| (it.allowed, it.layers)).unzip();
    let planned = files.arrange(record).and_then(|mut stores| {
        stores.layers.extend(layers.into_iter().flatten());
        Ok((files.view(&stores)?, stores))
    });
    let (view, mut stores) = match planned {
        Err(_) if is_optional => Default::default(),
        planned => planned.map_err(no_view)?,
    };
    // The record names each thing before it exists, so that a crash cannot orphan it.
    (record.view, record.has_firewall) = (view, allowed.is_some());
    let names = OpenStores { named: take(&mut stores.names), others: take(&mut stores.others) };
    record.watched = take(&mut stores.watched);
    if record.view.is_some() || record.has_firewall || !record.watched.is_empty() {
        record.save().map_err(|error| Stop::host("this node cannot record the job", error))?;
    }

    let run = record.run;
    let add_rules = || allowed.map_or(Ok(()), |allowed| sguard_firewall::create(run, &allowed));
    let (added, made) = side_by_side_if(record.has_firewall, add_rules, || {
        if protections.scratch != Scratch::None {
            make_scratch(files, record).map_err(no_scratch)?;
        }
        match files.create(record, stores) {
            Err(_) if is_optional => record.view = sguard_view::destroy(run).err().and(record.view),
            created => created.map_err(no_view)?,
        }
        Ok(())
    });
    made.and(added.map_err(no_firewall))?;
    match (!record.watched.is_empty()).then(|| file_watch::wait_for_answer(run)) {
        Some(Err(error)) if record.mode == Mode::Enforce => {
            return Err(Stop::host("this node cannot record the files that the job opens", error));
        }
        Some(Err(_)) => record.watched.clear(),
        _ => {}
    }
    Ok(names)
}

/// Takes the first way that works. Only a try can tell: some kernels show fscrypt and lack it.
fn make_scratch(files: &Files, record: &mut JobRecord) -> io::Result<()> {
    let Files { start: Start { job, policy, .. }, protections } = *files;
    let limit = policy.scratch_limit(record.class.as_ref());
    let wanted = Wanted { settings: &policy.scratch, kind: protections.scratch, limit };
    let mut failures = Vec::new();
    for way in wanted.ways()? {
        let planned = match way.and_then(|method| wanted.plan(record.run, method, &failures)) {
            Ok(planned) if protections.confine => planned.private(),
            Ok(planned) => planned,
            Err(error) => {
                failures.push(error.to_string());
                continue;
            }
        };
        record.scratch = Some(planned.clone());
        record.save()?;
        let scratch = record.scratch.insert(planned);
        let is_alone = protections.isolation == Isolation::Node;
        let Err(error) = scratch.create(job.uid, job.gid, is_alone) else { return Ok(()) };
        failures.push(error.to_string());
        scratch.destroy()?;
        scratch.remains().map_or(Ok(()), |remains| remove::tree(&remains))?;
        record.scratch = None;
    }
    Err(wanted.unmet(&failures))
}
