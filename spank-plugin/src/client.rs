//! What the plugin does in sbatch, salloc and srun before they submit a job.

use std::env;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Command;

use sguard_slurm::{client_facts, sbatch};
use sguard_slurm_plugin::spank::Client;
use sguard_state::status;

/// slurmctld does without these facts where it must, as for scrontab.
pub fn tell_controller(client: &mut Client) {
    let home = env::var_os("HOME").and_then(|home| Path::new(&home).canonicalize().ok());
    if let Some(home) = home.as_deref().and_then(Path::to_str) {
        let _ = client.tell_controller(client_facts::HOME, home);
    }
}

/// Sees to it that sbatch reads the script that its user means. Without the `sguard` command,
/// sbatch goes on by itself.
pub fn provide_script() {
    let mut words = env::args_os();
    let is_sbatch = words.next().is_some_and(|name| Path::new(&name).ends_with("sbatch"));
    let words = Vec::from_iter(words);
    let Some(script) = sbatch::script_among(&words).filter(|_| is_sbatch) else { return };
    let has_lasting_home = || status::own().ok().flatten().is_some_and(|job| job.home.is_some());
    if env::var_os("SGUARD_JOB").is_some() && has_lasting_home() {
        // The user may have edited the script on a login host since this job began.
        let _ = Command::new("sguard").args(["update-home", "--"]).arg(script).status();
    } else if env::var_os(sbatch::HANDED_BACK).is_none() && !script.exists() {
        // It may be in a closed store. If not, that command calls sbatch again.
        let _ = Command::new("sguard").args(["sbatch", "--"]).args(&words).exec();
    }
}
