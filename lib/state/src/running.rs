//! On the controller: which user has a sensitive job, and on which node.
//!
//! slurmctld knows the host that a request comes from, but not the job. With these marks the plugin
//! can tell that a request comes from a sensitive job. `sguard-prolog-ctld` adds a job's marks
//! before it starts, and `sguard-controld` keeps all marks in line with the queue. They are files
//! in `/run`, so the plugin can read them without waiting for a disk.

use std::io;
use std::path::{Path, PathBuf};

use sguard_sys::fs::{failed, if_present};
use sguard_types::{ClassName, JobId};

use crate::files::{self, Replace};
use crate::paths::RUNNING_JOBS;

const PROLOG: &str = "prolog";

/// What a mark holds, one field a line. If several jobs share a mark, it describes any one of them.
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

/// The path of a mark. It has an extension, because an atomic write replaces the extension for its
/// temporary file, and would else cut a node's name at a dot.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Mark(pub PathBuf);

impl Mark {
    pub fn of_user(uid: u32) -> Self {
        Self(Path::new(RUNNING_JOBS).join(format!("{uid}.class")))
    }

    pub fn on_node(uid: u32, node: &str) -> Self {
        Self(Path::new(RUNNING_JOBS).join(format!("{uid}@{}.class", node.replace('/', "_"))))
    }

    pub fn of_job(uid: u32, job: JobId) -> Self {
        Self(Path::new(RUNNING_JOBS).join(format!("{uid}+{job}.class")))
    }

    /// Lasts while the controller's prolog runs. Slurm starts a job whose prolog has crashed, so one
    /// that stays tells the daemon to look for a job without marks.
    pub fn of_prolog(job: JobId) -> Self {
        Self(Path::new(RUNNING_JOBS).join(format!("{job}.{PROLOG}")))
    }

    pub fn is_of_prolog(&self) -> bool {
        self.0.extension().is_some_and(|it| it == PROLOG)
    }

    /// The user and the job, if this is the mark [`Self::of_job`].
    pub fn job(&self) -> Option<(u32, JobId)> {
        let (uid, job) = self.0.file_name()?.to_str()?.strip_suffix(".class")?.split_once('+')?;
        Some((uid.parse().ok()?, job.parse().ok()?))
    }

    /// All marks of one job.
    pub fn all(uid: u32, job: JobId, nodes: &[String]) -> impl Iterator<Item = Self> {
        let on_nodes = nodes.iter().map(move |node| Self::on_node(uid, node));
        on_nodes.chain([Self::of_job(uid, job), Self::of_user(uid)])
    }

    pub fn read(&self) -> io::Result<Option<SensitiveJob>> {
        // Most users have no mark, and pay for only this one system call.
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
