//! On the controller: which user has a sensitive job, and on which node.
//!
//! slurmctld can tell only the host that a request comes from, so this is how the plugin knows those
//! of a job. `sguard-prolog-ctld` adds the marks before the job starts, and `sguard-controld`
//! brings all marks in line with the queue. They lie in memory, where the plugin can afford to look.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::time::SystemTime;
use std::{fs, io};

use sguard_policy::ClassName;
use sguard_slurm::{JobId, QueueEntry, admin_comment};

use crate::files::{self, Replace, failed, if_present};

/// Belongs to SlurmUser.
pub const DIR: &str = "/run/sguard/running";

/// What a mark holds: one field a line. A mark that several jobs have is of any one of them.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SensitiveJob {
    pub class: ClassName,
    pub id: Option<JobId>,
    pub study: Option<String>,
    /// Last, as it can hold line breaks.
    pub account: Option<String>,
}

impl SensitiveJob {
    pub fn of_class(class: ClassName) -> Self {
        Self { class, id: None, study: None, account: None }
    }

    fn parse(text: &str) -> io::Result<Self> {
        let mut lines = text.splitn(4, '\n');
        let class = ClassName::new(lines.next().unwrap_or_default()).map_err(io::Error::other)?;
        let mut field = || lines.next().filter(|line| !line.is_empty()).map(String::from);
        let id = field().and_then(|id| id.parse().ok());
        Ok(Self { class, id, study: field(), account: field() })
    }

    fn text(&self) -> String {
        let id = self.id.map(|id| id.to_string());
        let fields = [&id, &self.study, &self.account].map(|it| it.as_deref().unwrap_or_default());
        format!("{}\n{}", self.class, fields.join("\n"))
    }
}

/// Each has an extension, so that a draft's name replaces no part of a node's.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Mark(PathBuf);

impl Mark {
    pub fn of_user(uid: u32) -> Self {
        Self(Path::new(DIR).join(format!("{uid}.class")))
    }

    pub fn on_node(uid: u32, node: &str) -> Self {
        Self(Path::new(DIR).join(format!("{uid}@{}.class", node.replace('/', "_"))))
    }

    pub fn of_job(uid: u32, job: JobId) -> Self {
        Self(Path::new(DIR).join(format!("{uid}+{job}.class")))
    }

    /// All that one job has.
    pub fn all(uid: u32, job: JobId, nodes: &[String]) -> impl Iterator<Item = Self> {
        let on_nodes = nodes.iter().map(move |node| Self::on_node(uid, node));
        on_nodes.chain([Self::of_job(uid, job), Self::of_user(uid)])
    }

    pub fn read(&self) -> io::Result<Option<SensitiveJob>> {
        // Most users have none, and then pay for one system call.
        if if_present(self.0.symlink_metadata()).map_err(failed("read", &self.0))?.is_none() {
            return Ok(None);
        }
        let text = if_present(files::read_to_string(&self.0)).map_err(failed("read", &self.0))?;
        text.as_deref().map(SensitiveJob::parse).transpose()
    }

    pub fn set(&self, job: &SensitiveJob, owner: Option<u32>) -> io::Result<()> {
        Replace { durable: false, owner }.write(&self.0, job.text().as_bytes())
    }

    pub fn clear(&self) -> io::Result<()> {
        files::remove(&self.0)
    }
}

/// Leaves the marks of those of `jobs` that have one of `classes`, and the marks set after
/// `asked_at`, which `jobs` cannot know of.
pub fn reconcile(
    jobs: &[QueueEntry],
    classes: &BTreeSet<ClassName>,
    asked_at: SystemTime,
    slurm_uid: u32,
) -> io::Result<()> {
    files::check_dir(Path::new(DIR))?;
    let mut wanted = BTreeMap::new();
    for entry in jobs {
        let Some(class) = entry.class().filter(|class| classes.contains(class)) else { continue };
        let (study, account) =
            (admin_comment::study_in(&entry.admin_comment), entry.account.clone());
        let job = SensitiveJob { class, id: Some(entry.id), study, account };
        wanted.extend(Mark::all(entry.uid, entry.id, &entry.nodes).map(|it| (it, job.clone())));
    }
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
    // What the prolog has written of a job is from its stamp, and so the better source.
    let is_set = |mark: &Mark, job: &SensitiveJob| {
        mark.read().ok().flatten().is_some_and(|old| (&old.class, old.id) == (&job.class, job.id))
    };
    let mut changed = wanted.iter().filter(|(mark, job)| !is_set(mark, job));
    changed.try_for_each(|(mark, job)| mark.set(job, Some(slurm_uid)))
}
