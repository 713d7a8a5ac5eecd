//! Records the return of each node that sguard has drained. Only here does every return show,
//! whoever has made it.

use std::fs;
use std::io;
use std::path::Path;

use sguard_audit::Action;
use sguard_health::fleet::{Fleet, Standing};
use sguard_host::files::{self, ensure_dir, failed};
use sguard_host::notice::Notice;

/// An empty file for each that is still out, so that a restart misses no return.
const OUT: &str = "/var/lib/sguard/out";

pub fn record(fleet: &Fleet) -> io::Result<()> {
    let dir = Path::new(OUT);
    ensure_dir(dir, 0o700)?;
    files::check_dir(dir)?;
    for entry in fs::read_dir(dir).map_err(failed("list", dir))? {
        let node = entry?.file_name().to_string_lossy().into_owned();
        if let Some(Standing::InService | Standing::Spare) = fleet.get(&node).map(Standing::of) {
            let message = format!("Slurm shows {node} in service");
            Notice::new(Action::Resume, "in-service", &node, message).record()?;
            files::remove(&dir.join(node))?;
        }
    }
    let out =
        fleet.iter().filter(|(node, state)| Standing::of(state).is_fault() && !node.contains('/'));
    out.map(|(node, _)| dir.join(node))
        .filter(|file| !file.exists())
        .try_for_each(|file| files::open_or_create(&file).map(drop))
}
