//! Slurm starts a task in `/tmp` if it cannot enter its directory. A confined job's `/tmp` is
//! destroyed when it ends, so it would seem to succeed and leave no result.

use std::env;
use std::path::{Path, PathBuf};

use sguard_slurm::plugin::spank::{Kind, Task};
use sguard_slurm::{JobId, work_dir_of};

/// srun's word on where its tasks are to start.
pub const VARIABLE: &str = "SLURM_SGUARD_CHDIR";
const FALLBACK: &str = "/tmp";

pub const MISSING: &str = "its working directory does not exist on the node, or is closed to it";

/// In a task's process, as its user, once Slurm has entered a directory.
pub fn check(job: JobId, task: &Task) -> Result<(), String> {
    if env::current_dir().is_ok_and(|here| here != Path::new(FALLBACK)) {
        return Ok(());
    }
    let wanted = match task.kind() {
        Kind::Batch => work_dir_of(job).ok(),
        _ => task.env(VARIABLE).map(PathBuf::from),
    };
    // A job's own srun may stand in a directory that only its first node has, and loses nothing more.
    let is_temporary = |dir: &Path| task.kind() == Kind::Srun && dir.starts_with(FALLBACK);
    match wanted {
        Some(dir) if dir == Path::new(FALLBACK) || is_temporary(&dir) => Ok(()),
        _ => Err(format!(
            "sguard: job refused: {MISSING}. In /tmp, its results would be destroyed with the job.\n\
             sguard: check --chdir, or submit from a directory that the nodes have."
        )),
    }
}
