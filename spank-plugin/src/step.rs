//! What slurmstepd holds for its job, from before it opens the output files until it ends.

use std::fs::File;
use std::io;
use std::path::Path;
use std::sync::Arc;

use sguard_firewall::Firewall;
use sguard_slurm_plugin::spank::{Kind, Task};
use sguard_state::job_record::JobRecord;
use sguard_state::status;
use sguard_view::EnteredView;

use crate::blocked::BlockedList;
use crate::console;
use crate::images::Images;

const NO_OUTPUT: &str = "its output, error or input file could not be opened; the directory must \
                         exist and, once symlinks are followed, be open to the job's class";

pub struct Step {
    pub record: JobRecord,
    pub images: Option<Images>,
    /// Why the step's srun may not see its output.
    pub refusal: Option<String>,
    /// An error in an early hook would drain the node, so it waits here for the first task.
    failure: Option<String>,
    has_forked: bool,
    inside: Option<EnteredView>,
    blocked: Option<Arc<BlockedList>>,
    _lock: Option<File>,
}

impl Step {
    pub fn begin(record: JobRecord, task: &Task) -> Self {
        let mut step = Self {
            _lock: status::lock_for_step(record.run),
            images: Images::prepare(&record, task),
            record,
            failure: None,
            has_forked: false,
            inside: None,
            blocked: None,
            refusal: None,
        };
        step.failure = step.enter(task).err().map(|error| error.to_string());
        step
    }

    fn enter(&mut self, task: &Task) -> io::Result<()> {
        let JobRecord { run, view, has_firewall, .. } = self.record;
        if let Some(firewall) = has_firewall.then(|| Firewall::open(run)).transpose()?.flatten() {
            self.refusal = console::guard(firewall.join()?, &self.record, task)?;
        }
        let keeps_list = has_firewall && self.record.is_confined() && task.kind() == Kind::Extern;
        if let Some(firewall) = keeps_list.then(|| Firewall::open(run)).transpose()?.flatten() {
            self.blocked = Some(BlockedList::keep(&self.record, firewall)?);
        }
        // Last, as the files that the above needs are out of view from here on.
        let Some(view) = view else { return Ok(()) };
        let inside = self.inside.insert(EnteredView::enter(run, view)?);
        let script = task.program().filter(|_| task.is_batch_script());
        script.as_deref().and_then(Path::parent).map_or(Ok(()), |dir| inside.freeze(dir))
    }

    /// Runs in each task's process.
    pub fn seal(&self) -> Result<(), String> {
        self.failure.clone().map_or(Ok(()), Err)?;
        self.inside.as_ref().map_or(Ok(()), EnteredView::seal).map_err(|error| error.to_string())
    }

    /// Runs once the tasks are forked, and before they are released.
    pub fn after_fork(&mut self, kind: Kind) -> io::Result<()> {
        self.has_forked = true;
        // The extern step runs no task epilog. It may run the node's, which must stay outside.
        let inside = self.inside.as_mut().filter(|_| kind != Kind::Extern);
        inside.map_or(Ok(()), EnteredView::seal_later_children)
    }

    /// Lets slurmstepd remove its own files, and keeps it from holding the scratch. Gives why no
    /// task ran, if the job's view is the likely cause.
    pub fn end(self) -> io::Result<Option<String>> {
        let why_not_run = match &self.failure {
            Some(cause) => Some(format!("it could not be confined: {cause}; submit it again")),
            None => (self.inside.is_some() && !self.has_forked).then(|| NO_OUTPUT.to_owned()),
        };
        self.inside.map_or(Ok(()), EnteredView::leave)?;
        // slurmstepd does not wait for the list's own thread.
        self.blocked.inspect(|list| list.update());
        Ok(why_not_run)
    }
}
