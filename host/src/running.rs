//! On the controller: which user has a sensitive job on which node, or through salloc.
//!
//! slurmctld can tell only the host that a submission comes from, so this is how a job's own jobs
//! get its class. `sguard-prolog-ctld` adds a mark before the job starts, and `sguard-controld`
//! brings all marks in line with the queue. They lie in memory, where the plugin can afford to look.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::time::SystemTime;
use std::{fs, io};

use sguard_policy::ClassName;
use sguard_slurm::JobId;

use crate::files::{Replace, failed, if_present};

/// Belongs to SlurmUser.
pub const DIR: &str = "/run/sguard/running";

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Mark(PathBuf);

impl Mark {
    pub fn on_node(uid: u32, node: &str) -> Self {
        // With an extension, so that a draft's name replaces no part of a node's.
        Self(Path::new(DIR).join(format!("{uid}@{}.class", node.replace('/', "_"))))
    }

    pub fn on_allocation(uid: u32, job: JobId) -> Self {
        Self(Path::new(DIR).join(format!("{uid}+{job}.class")))
    }

    pub fn class(&self) -> io::Result<Option<ClassName>> {
        let text = if_present(fs::read_to_string(&self.0)).map_err(failed("read", &self.0))?;
        text.map(|text| ClassName::new(&text).map_err(io::Error::other)).transpose()
    }

    pub fn set(&self, class: &ClassName, owner: Option<u32>) -> io::Result<()> {
        Replace { durable: false, owner }.write(&self.0, class.as_str().as_bytes())
    }

    pub fn clear(&self) -> io::Result<()> {
        if_present(fs::remove_file(&self.0)).map(drop).map_err(failed("remove", &self.0))
    }
}

/// Leaves the marks that `wanted` has, and those set after `asked_at`, which it cannot know of.
pub fn reconcile(
    mut wanted: BTreeMap<Mark, ClassName>,
    asked_at: SystemTime,
    slurm_uid: u32,
) -> io::Result<()> {
    for entry in fs::read_dir(DIR).map_err(failed("list", Path::new(DIR)))? {
        let mark = Mark(entry?.path());
        let set_at =
            if_present(mark.0.symlink_metadata().and_then(|metadata| metadata.modified()))?;
        if set_at.is_some_and(|set_at| set_at >= asked_at) {
            wanted.remove(&mark);
        } else if !wanted.contains_key(&mark) {
            mark.clear()?;
        }
    }
    let mut changed =
        wanted.iter().filter(|(mark, class)| mark.class().ok().flatten().as_ref() != Some(class));
    changed.try_for_each(|(mark, class)| mark.set(class, Some(slurm_uid)))
}
