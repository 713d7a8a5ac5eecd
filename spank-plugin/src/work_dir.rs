//! Refuses a task that Slurm has started in `/tmp` because it could not enter its working
//! directory. A confined job's `/tmp` is destroyed when the job ends, so the job would seem to
//! succeed and leave no result.

use std::env;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::Mutex;

use sguard_slurm::work_dir_of;
use sguard_slurm_plugin::spank::{Kind, Srun, Task};
use sguard_state::status;
use sguard_sys::thread::locked;
use sguard_types::JobId;

/// Where srun's tasks are to start: a line for each part of a heterogeneous job.
const VARIABLE: &str = "SLURM_SGUARD_CHDIR";
const FALLBACK: &str = "/tmp";

/// Runs in srun, once for each part of the job.
pub fn tell_nodes(srun: &mut Srun) {
    static WANTED: Mutex<Vec<String>> = Mutex::new(Vec::new());
    let mut wanted = locked(&WANTED);
    wanted.extend(srun.option(c"chdir").ok().flatten().filter(|dir| !is_temporary(dir.as_ref())));
    srun.tell_nodes(VARIABLE, wanted.join("\n").as_ref());
}

/// An srun inside a job may run in a directory that only this node has, and that ends with the job.
fn is_temporary(dir: &Path) -> bool {
    status::own().ok().flatten().is_some_and(|job| {
        let own = [FALLBACK, "/var/tmp", "/dev/shm"].map(PathBuf::from);
        own.into_iter().chain(job.scratch).any(|own| dir.starts_with(own))
    })
}

/// Runs in a task's process, as its user, after Slurm has changed to the working directory.
pub fn check(job: JobId, task: &Task) -> Result<(), String> {
    if env::current_dir().is_ok_and(|here| here != Path::new(FALLBACK)) {
        return Ok(());
    }
    let can_enter = |dir: &Path| dir.join(".").exists();
    let is_meant = match task.kind() {
        Kind::Batch => work_dir_of(job).is_ok_and(|dir| can_enter(&dir)),
        _ => task.env(VARIABLE).is_some_and(|lines| {
            let mut dirs = lines.as_bytes().split(|&byte| byte == b'\n');
            dirs.all(|dir| can_enter(OsStr::from_bytes(dir).as_ref()))
        }),
    };
    is_meant.then_some(()).ok_or_else(|| {
        "sguard: job refused: its working directory does not exist on the node, or is closed to it. \
         In /tmp, its results would be destroyed with the job.\n\
         sguard: check --chdir, or submit from a directory that the nodes have."
            .into()
    })
}
