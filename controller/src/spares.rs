//! Keeps spare nodes drained until a faulty node needs one.

use std::path::Path;

use anyhow::{Result, bail, ensure};
use serde::{Deserialize, Serialize};
use sguard_audit::Event;
use sguard_audit::event::NodeStep;
use sguard_health::fleet::{Assignments, Fleet, SpareAction, plan_spares};
use sguard_incident::notice::Notice;
use sguard_policy::Policy;
use sguard_slurm::{Drained, Node};
use sguard_state::files::{self, Replace};
use sguard_state::format::{self, DecodeError, ReadError};
use sguard_state::paths;
use sguard_types::Mode;
use sguard_types::drain::{Change, SPARE};
use sguard_types::text::listed;

use crate::shared::Shared;

#[derive(Serialize, Deserialize)]
struct SparesFile {
    spares: Assignments,
}

/// Parks, brings in and frees the policy's spares. `seen` is the state of the nodes a moment ago.
pub fn keep(shared: &Shared, policy: &Policy, seen: &Fleet) -> Result<()> {
    let file = paths::spares(&shared.conf);
    let spares = &fittest_first(shared, &policy.incident.spares);
    if policy.health.mode == Mode::Observe || (spares.is_empty() && !file.exists()) {
        return Ok(());
    }
    // A backup controller's daemon runs this too. The lock keeps the two from assigning a spare twice.
    let lock = files::open_or_create(&file.with_extension("lock"))?;
    if lock.try_lock().is_err() {
        return Ok(());
    }
    let (before, layout) = (read(&file)?, shared.cluster.borrow().layout.clone());
    let can_replace = |spare: &str, node: &str| policy.can_replace(&layout, spare, node);
    let plan = |fleet: &Fleet| {
        let mut spares_in_use = before.clone();
        (plan_spares(fleet, spares, &mut spares_in_use, can_replace), spares_in_use)
    };
    if plan(seen) != (Vec::new(), before.clone()) {
        // The other daemon may have acted since `seen`.
        let (moves, spares) = plan(&Node::all()?);
        format::SPARES.write(&file, &SparesFile { spares }, Replace::DURABLE)?;
        for step in moves {
            if let Some(notice) = make(step)? {
                shared.notifier.announce(notice, Some(policy));
            }
        }
    }
    let unknown = listed(spares.iter().filter(|spare| !seen.contains_key(*spare)));
    ensure!(unknown.is_empty(), "no partition has {unknown}; correct `spares` under [incident]");
    Ok(())
}

/// Sorts by the number of classes that each node is unfit for, and otherwise keeps the order.
fn fittest_first(shared: &Shared, nodes: &[String]) -> Vec<String> {
    let (mut nodes, unfit) = (nodes.to_vec(), shared.unfit.borrow());
    nodes.sort_by_cached_key(|node| unfit.keys().filter(|(_, it)| it == node).count());
    nodes
}

fn read(file: &Path) -> Result<Assignments> {
    match format::SPARES.read::<SparesFile>(file) {
        Err(error @ ReadError::Content { cause: DecodeError::Damaged(_), .. }) => {
            bail!("{error}; remove the file to start again with no spare assigned")
        }
        read => Ok(read?.map(|it| it.spares).unwrap_or_default()),
    }
}

/// Takes one action in Slurm. Returns `None` if somebody else has changed the node meanwhile.
fn make(step: SpareAction) -> Result<Option<Notice>> {
    use SpareAction::{BringIn, Free, Park};
    let (Park(name) | BringIn { spare: name, .. } | Free(name)) = &step;
    let is_made = match &step {
        Park(_) => Node::named(name).drain(SPARE, "")? == Drained::Now,
        BringIn { .. } | Free(_) => unpark(name)?,
    };
    let (event, words) = match &step {
        Park(_) => (NodeStep::SpareParked, "drained, to wait as a spare".into()),
        BringIn { node, .. } => (NodeStep::Spare, format!("in service, as the spare for {node}")),
        Free(_) => (NodeStep::SpareFreed, "in service, as it is no longer a spare".into()),
    };
    Ok(is_made.then(|| Notice::new(Event::Incident, event, name, format!("{name} is {words}"))))
}

fn unpark(name: &str) -> Result<bool> {
    Ok(Node::named(name).update_drain(|state| {
        let reason = state.parsed();
        let is_only_spare = reason.foreign.is_none() && reason.entries == [SPARE];
        Ok((if is_only_spare { Change::Undrain } else { Change::None }, is_only_spare))
    })?)
}

#[cfg(test)]
mod tests {
    #[test]
    fn version_1_is_read() {
        let sample = include_bytes!("../../tests/formats/spares.json");
        let file: super::SparesFile = super::format::SPARES.decode(sample).unwrap();
        assert_eq!(file.spares, [("open2".into(), "open1".into())].into());
    }
}
