//! What the plugin does in sbatch, salloc and srun before they submit a job.

use std::env;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Command;

use sguard_slurm::{client_facts, sbatch};
use sguard_slurm_plugin::spank::Client;

/// slurmctld does without these facts where it must, as for scrontab.
pub fn tell_controller(client: &mut Client) {
    let home = env::var_os("HOME").and_then(|home| Path::new(&home).canonicalize().ok());
    if let Some(home) = home.as_deref().and_then(Path::to_str) {
        let _ = client.tell_controller(client_facts::HOME, home);
    }
}

/// sbatch cannot read a script in a closed store. For a script that is not there, this has the
/// `sguard` command take over, which submits it from a session or else calls sbatch again.
pub fn hand_over_script_in_store() {
    let mut words = env::args_os();
    let is_sbatch = words.next().is_some_and(|name| Path::new(&name).ends_with("sbatch"));
    let words = Vec::from_iter(words);
    let is_missing = || sbatch::script_among(&words).is_some_and(|script| !script.exists());
    if is_sbatch && env::var_os(sbatch::HANDED_BACK).is_none() && is_missing() {
        // Without that command, sbatch goes on to report the missing script.
        let _ = Command::new("sguard").args(["sbatch", "--"]).args(&words).exec();
    }
}
