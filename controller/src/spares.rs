//! Keeps spare nodes drained until a faulty node needs one.

use std::cell::OnceCell;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};
use sguard_audit::Action;
use sguard_health::fleet::{Assignments, Fleet, SpareAction, plan_spares};
use sguard_incident::notice::{Herald, Notice};
use sguard_policy::Policy;
use sguard_slurm::{Drained, Node, read_layout};
use sguard_state::files::{self, Replace};
use sguard_sys::fs::{failed, if_present};
use sguard_types::Mode;
use sguard_types::drain::{Change, SPARE};
use sguard_types::text::listed;

const VERSION: u32 = 1;

#[derive(Serialize, Deserialize)]
struct Stored {
    version: u32,
    spares: Assignments,
}

/// `spares` are the policy's, in the order in which to try them. `seen` is the fleet of a moment ago.
pub fn keep(
    dir: &Path,
    policy: &Policy,
    spares: &[String],
    seen: &Fleet,
    herald: &Herald,
) -> Result<()> {
    let file = dir.join("spares.state");
    if policy.health.mode == Mode::Observe || (spares.is_empty() && !file.exists()) {
        return Ok(());
    }
    // A backup controller's daemon does the same, and must not give one spare to another node.
    let lock = files::open_or_create(&file.with_extension("lock"))?;
    if lock.try_lock().is_err() {
        return Ok(());
    }
    let (before, layout) = (read(&file)?, OnceCell::new());
    let can_replace = |spare: &str, node: &str| {
        let layout = layout.get_or_init(read_layout).as_ref();
        layout.is_ok_and(|layout| policy.can_replace(layout, spare, node))
    };
    let plan = |fleet: &Fleet| {
        let mut spares_in_use = before.clone();
        (plan_spares(fleet, spares, &mut spares_in_use, can_replace), spares_in_use)
    };
    if plan(seen) != (Vec::new(), before.clone()) {
        // The other daemon may have acted since `seen`.
        let (moves, spares) = plan(&Node::all()?);
        let stored = serde_json::to_vec(&Stored { version: VERSION, spares })?;
        Replace { durable: true, owner: None }.write(&file, &stored)?;
        for step in moves {
            make(step)?.into_iter().for_each(|notice| herald.announce(notice, Some(policy)));
        }
    }
    layout.into_inner().transpose()?;
    let unknown = Vec::from_iter(spares.iter().filter(|spare| !seen.contains_key(*spare)));
    ensure!(
        unknown.is_empty(),
        "no partition has {}; mend `spares` under [incident]",
        listed(unknown)
    );
    Ok(())
}

fn read(file: &Path) -> Result<Assignments> {
    let bytes = if_present(files::read(file)).map_err(failed("read", file))?;
    bytes.map_or(Ok(Assignments::new()), |bytes| decode(&bytes, file))
}

fn decode(bytes: &[u8], file: &Path) -> Result<Assignments> {
    let stored: Stored = serde_json::from_slice(bytes)
        .with_context(|| format!("{} is damaged; remove it to begin anew", file.display()))?;
    ensure!(stored.version == VERSION, "{} is of a later release; update sguard", file.display());
    Ok(stored.spares)
}

/// `None` if somebody else has changed the node meanwhile.
fn make(step: SpareAction) -> Result<Option<Notice>> {
    let (name, event, words, is_made) = match step {
        SpareAction::Park(name) => {
            let is_made = Node::named(&name).drain(SPARE, "")? == Drained::Now;
            (name, "spare-parked", "is drained, to wait as a spare".into(), is_made)
        }
        SpareAction::BringIn { spare, node } => {
            let is_made = unpark(&spare)?;
            (spare, "spare", format!("is in service, as the spare for {node}"), is_made)
        }
        SpareAction::Free(name) => {
            let is_made = unpark(&name)?;
            (name, "spare-freed", "is in service, as it is no longer a spare".into(), is_made)
        }
    };
    Ok(is_made.then(|| Notice::new(Action::Incident, event, &name, format!("{name} {words}"))))
}

fn unpark(name: &str) -> Result<bool> {
    Ok(Node::named(name).amend(|state| {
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
        assert_eq!(
            super::decode(sample, "sample".as_ref()).unwrap(),
            [("open2".into(), "open1".into())].into()
        );
    }
}
