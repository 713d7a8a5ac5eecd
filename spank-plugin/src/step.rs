//! What slurmstepd holds for its job, from before it opens the output files until it ends.

use std::io;
use std::path::Path;

use sguard_host::firewall::Window;
use sguard_host::job_record::JobRecord;
use sguard_host::status::Presence;
use sguard_host::view::Inside;
use sguard_slurm::plugin::spank::{Kind, Task};

use crate::images::Images;

const NO_OUTPUT: &str = "its output, error or input file could not be opened; the directory must \
                         exist and, once symlinks are followed, be open to the job's class";

pub struct Step {
    pub record: JobRecord,
    pub images: Option<Images>,
    /// An error in an early hook would drain the node, so it waits here for the first task.
    failure: Option<String>,
    has_forked: bool,
    inside: Option<Inside>,
    window: Option<Window>,
    _presence: Option<Presence>,
}

impl Step {
    pub fn begin(record: JobRecord, task: &Task) -> Self {
        let mut step = Self {
            _presence: Presence::hold(record.run),
            images: Images::prepare(&record, task),
            record,
            failure: None,
            has_forked: false,
            inside: None,
            window: None,
        };
        // The window stays open after a failure, as the reason has to get to srun.
        step.failure = step.enter(task).err().map(|error| error.to_string());
        step
    }

    fn enter(&mut self, task: &Task) -> io::Result<()> {
        let JobRecord { run, uid, view, has_firewall, .. } = self.record;
        if has_firewall {
            // An srun within the job is on one of its nodes. Forging this only breaks one's own step.
            let is_nested = task.env("SGUARD_JOB") == Some(run.job.to_string().into());
            if task.kind() == Kind::Srun && !is_nested {
                self.window = Some(Window::open(run, uid)?);
            }
        }
        // Last, as the files that the above needs are out of view from here on.
        let Some(view) = view else { return Ok(()) };
        let inside = self.inside.insert(Inside::enter(run, view)?);
        let script = task.program().filter(|_| task.kind() == Kind::Batch);
        script.as_deref().and_then(Path::parent).map_or(Ok(()), |dir| inside.freeze(dir))
    }

    /// In each task's process.
    pub fn seal(&self) -> io::Result<()> {
        match &self.failure {
            Some(cause) => Err(io::Error::other(cause.clone())),
            None => self.inside.as_ref().map_or(Ok(()), Inside::seal),
        }
    }

    /// The tasks exist and wait to be let go.
    pub fn after_fork(&mut self, kind: Kind) -> io::Result<()> {
        self.has_forked = true;
        self.window.as_mut().map_or(Ok(()), Window::shut)?;
        // That step runs no task epilog, and may run the node's.
        let inside = self.inside.as_mut().filter(|_| kind != Kind::Extern);
        inside.map_or(Ok(()), Inside::seal_later_children)
    }

    /// Why no task ran, if the job's view is the likely cause.
    pub fn why_not_run(&self) -> Option<String> {
        match &self.failure {
            Some(cause) => Some(format!("it could not be confined: {cause}; submit it again")),
            None => (self.inside.is_some() && !self.has_forked).then(|| NO_OUTPUT.to_owned()),
        }
    }

    /// Lets slurmstepd remove its own files, and keeps it from holding the scratch.
    pub fn end(self) -> io::Result<()> {
        self.inside.map_or(Ok(()), Inside::leave)
    }
}
