//! What sguard does to a job in the queue.

use sguard_types::{JobId, TimeLimit};

use crate::{Comment, Error, QueueEntry, command};

impl QueueEntry {
    fn update(&self, setting: &str) -> Result<(), Error> {
        command::run("bin/scontrol", &["update", &format!("JobId={}", self.label), setting])
            .map(drop)
    }

    /// Runs no command if the job already has this comment.
    pub fn set_admin_comment(&self, comment: &Comment) -> Result<(), Error> {
        match *comment == self.admin_comment {
            true => Ok(()),
            false => self.update(&format!("AdminComment={comment}")),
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

    /// Slurm allows it only while the job is pending.
    pub fn stop_sharing_nodes(&self) -> Result<(), Error> {
        self.update("OverSubscribe=NO")
    }

    /// Puts a batch job back in the queue, where it stays until its owner releases it.
    pub fn hold(&self) -> Result<(), Error> {
        self.take_back("requeuehold")
    }

    /// Puts a batch job that has not begun back in the queue, to start elsewhere.
    pub fn put_back(&self) -> Result<(), Error> {
        self.take_back("requeue")
    }

    /// Ends a batch job's run, or takes one that has failed, and queues it again.
    pub fn requeue(&self) -> Result<(), Error> {
        command::run("bin/scontrol", &["requeue", &self.whole()]).map(drop)
    }

    fn whole(&self) -> String {
        self.leader.map_or(self.label.clone(), |leader| leader.to_string())
    }

    fn take_back(&self, verb: &str) -> Result<(), Error> {
        // --no-requeue guards against running twice, and this job has not run.
        let pinned = Vec::from_iter(self.parts()?.into_iter().filter(|part| !part.may_requeue));
        let held = (pinned.iter().try_for_each(|part| part.update("Requeue=1")))
            .and_then(|()| command::run("bin/scontrol", &[verb, &self.whole()]).map(drop));
        for part in &pinned {
            // Held is what counts.
            let _ = part.update("Requeue=0");
        }
        // Each part and each node has a prolog of its own, and another can have been quicker.
        held.or_else(|error| match self.parts()?.iter().all(Self::is_off_its_nodes) {
            true => Ok(()),
            false => Err(error),
        })
    }

    /// Shows a line to the srun or salloc that waits for the job.
    pub fn notify(&self, line: &str) -> Result<(), Error> {
        notify(self.id, line)
    }

    /// Stops its processes on all its nodes, and keeps their memory.
    pub fn suspend(&self) -> Result<(), Error> {
        command::run("bin/scontrol", &["suspend", &self.label]).map(drop)
    }

    pub fn resume(&self) -> Result<(), Error> {
        command::run("bin/scontrol", &["resume", &self.label]).map(drop)
    }

    /// By its id, scancel can pass over a task of an array, or take the whole array, and succeed.
    pub fn cancel(&self) -> Result<(), Error> {
        command::run("bin/scancel", &[&self.whole()]).map(drop)
    }
}

/// Ends the job's run and puts it back in the queue. It fails if the job forbids that.
pub fn requeue(job: JobId) -> Result<(), Error> {
    command::run("bin/scontrol", &["requeue", &job.to_string()]).map(drop)
}

/// Shows a line to the srun or salloc that waits for the job.
pub fn notify(job: JobId, line: &str) -> Result<(), Error> {
    command::run("bin/scontrol", &["notify", &job.to_string(), line]).map(drop)
}
