//! Records when a node that sguard has drained is back in service. Only the controller sees every
//! return, including an admin's `scontrol update State=RESUME`.

use std::path::Path;
use std::{fs, io};

use sguard_audit::Event;
use sguard_audit::event::NodeStep;
use sguard_health::fleet::{Fleet, NodeStatus};
use sguard_incident::notice::Notice;
use sguard_state::files;
use sguard_state::paths::DRAINED_NODES;
use sguard_sys::fs::{ensure_dir, failed};

pub fn record(fleet: &Fleet) -> io::Result<()> {
    let dir = Path::new(DRAINED_NODES);
    ensure_dir(dir, 0o700)?;
    files::check_dir(dir)?;
    for entry in fs::read_dir(dir).map_err(failed("list", dir))? {
        let node = entry?.file_name().to_string_lossy().into_owned();
        if let Some(NodeStatus::InService | NodeStatus::Spare) =
            fleet.get(&node).map(NodeStatus::of)
        {
            let message = format!("Slurm shows {node} in service");
            Notice::new(Event::Resume, NodeStep::InService, &node, message).record()?;
            files::remove(&dir.join(node))?;
        }
    }
    let out = fleet
        .iter()
        .filter(|(node, state)| NodeStatus::of(state).is_fault() && !node.contains('/'));
    out.map(|(node, _)| dir.join(node))
        .filter(|file| !file.exists())
        .try_for_each(|file| files::open_or_create(&file).map(drop))
}
