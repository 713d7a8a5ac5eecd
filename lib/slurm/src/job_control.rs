//! Changes to a job in the queue, through scontrol and scancel.

use sguard_types::{JobId, TimeLimit};

use crate::{Comment, Error, QueueEntry, command};

impl QueueEntry {
    fn update(&self, setting: &str) -> Result<(), Error> {
        command::scontrol(&["update", &format!("JobId={}", self.label), setting])
    }

    /// Runs no command if the job already has this comment.
    pub fn set_admin_comment(&self, comment: &Comment) -> Result<(), Error> {
        match *comment == self.admin_comment {
            true => Ok(()),
            false => self.update(&format!("AdminComment={}", comment.as_str())),
        }
    }

    /// Replaces or removes sguard's note in the job's AdminComment.
    pub fn set_note(&self, note: Option<&str>) -> Result<(), Error> {
        let mut comment = self.admin_comment.clone();
        comment.set_note(note);
        self.set_admin_comment(&comment)
    }

    pub fn send_no_mail(&self) -> Result<(), Error> {
        self.update("MailType=NONE")
    }

    pub fn set_time_limit(&self, limit: TimeLimit) -> Result<(), Error> {
        self.update(&format!("TimeLimit={limit}"))
    }

    /// Makes the job exclusive. Slurm allows that only while the job is pending.
    pub fn stop_sharing_nodes(&self) -> Result<(), Error> {
        self.update("OverSubscribe=NO")
    }

    /// Puts a batch job back in the queue, where it stays until its owner releases it.
    pub fn hold(&self) -> Result<(), Error> {
        self.requeue_unstarted("requeuehold")
    }

    pub fn release(&self) -> Result<(), Error> {
        command::scontrol(&["release", &self.label])
    }

    /// Requeues a batch job whose script has not started, so that it can start elsewhere.
    pub fn requeue_before_start(&self) -> Result<(), Error> {
        self.requeue_unstarted("requeue")
    }

    /// Requeues a batch job that is running or has failed.
    pub fn requeue(&self) -> Result<(), Error> {
        command::scontrol(&["requeue", &self.label_of_all_parts()])
    }

    /// Whether no part of the job has `--no-requeue`.
    pub fn allows_requeue(&self) -> Result<bool, Error> {
        Ok(self.parts()?.iter().all(|part| part.may_requeue))
    }

    fn label_of_all_parts(&self) -> String {
        self.leader.map_or(self.label.clone(), |leader| leader.to_string())
    }

    fn requeue_unstarted(&self, verb: &str) -> Result<(), Error> {
        // --no-requeue guards against running twice. This job has not run, so it is lifted.
        let no_requeue = Vec::from_iter(self.parts()?.into_iter().filter(|part| !part.may_requeue));
        let held = (no_requeue.iter().try_for_each(|part| part.update("Requeue=1")))
            .and_then(|()| command::scontrol(&[verb, &self.label_of_all_parts()]));
        for part in &no_requeue {
            // The job is off its nodes even if the flag cannot be restored.
            let _ = part.update("Requeue=0");
        }
        // Each part and each node runs its own prolog, and another may have requeued it first.
        held.or_else(|error| match self.parts()?.iter().all(Self::is_off_its_nodes) {
            true => Ok(()),
            false => Err(error),
        })
    }

    pub fn notify(&self, line: &str) -> Result<(), Error> {
        notify(self.id, line)
    }

    /// Stops the job's processes on all its nodes, and keeps their memory.
    pub fn suspend(&self) -> Result<(), Error> {
        command::scontrol(&["suspend", &self.label])
    }

    pub fn resume(&self) -> Result<(), Error> {
        command::scontrol(&["resume", &self.label])
    }

    /// Uses the label: given a plain id, scancel can skip an array's task or cancel the whole
    /// array, and still report success.
    pub fn cancel(&self) -> Result<(), Error> {
        command::stdout("bin/scancel", &[&self.label_of_all_parts()]).map(drop)
    }
}

/// Shows a line to the srun or salloc that waits for the job.
pub fn notify(job: JobId, line: &str) -> Result<(), Error> {
    command::scontrol(&["notify", &job.to_string(), line])
}
