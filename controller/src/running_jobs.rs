//! Keeps the files that mark running sensitive jobs in line with Slurm's queue. The plugin reads
//! them to give a job that is submitted from inside another job the same class.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;
use std::time::SystemTime;
use std::{fs, io};

use sguard_slurm::{QueueEntry, comment};
use sguard_state::files;
use sguard_state::paths::RUNNING_JOBS;
use sguard_state::running::{Mark, SensitiveJob};
use sguard_sys::fs::{failed, if_present};
use sguard_types::ClassName;

/// Marks each of `jobs` that has one of `classes`, and removes the other marks. A mark from after
/// `asked_at` stays, because its job may be too new for `jobs`.
pub fn reconcile(
    jobs: &[QueueEntry],
    classes: &BTreeSet<ClassName>,
    asked_at: SystemTime,
    slurm_uid: u32,
) -> io::Result<()> {
    files::check_dir(Path::new(RUNNING_JOBS))?;
    let mut wanted = BTreeMap::new();
    for entry in jobs {
        let Some(class) = entry.class().filter(|class| classes.contains(class)) else { continue };
        let (study, account) = (entry.admin_comment.get(comment::STUDY), entry.account.clone());
        let job = SensitiveJob { class, id: Some(entry.id), study, account };
        wanted.extend(Mark::all(entry.uid, entry.id, &entry.nodes).map(|it| (it, job.clone())));
    }
    for entry in fs::read_dir(RUNNING_JOBS).map_err(failed("list", Path::new(RUNNING_JOBS)))? {
        let mark = Mark(entry?.path());
        let set_at =
            if_present(mark.0.symlink_metadata().and_then(|metadata| metadata.modified()))?;
        if set_at.is_some_and(|set_at| set_at >= asked_at) {
            wanted.remove(&mark);
        } else if !wanted.contains_key(&mark) {
            mark.clear()?;
        }
    }
    // The prolog's mark comes from the job's stamp and is more reliable, so it is not overwritten.
    let is_set = |mark: &Mark, job: &SensitiveJob| {
        mark.read().ok().flatten().is_some_and(|old| (&old.class, old.id) == (&job.class, job.id))
    };
    let mut changed = wanted.iter().filter(|(mark, job)| !is_set(mark, job));
    changed.try_for_each(|(mark, job)| mark.set(job, Some(slurm_uid)))
}
