//! What sguard does to a job that is about to start.

use crate::{Error, QueueEntry, command};

impl QueueEntry {
    fn update(&self, setting: &str) -> Result<(), Error> {
        command::run("bin/scontrol", &["update", &format!("JobId={}", self.label), setting])
            .map(drop)
    }

    pub fn set_admin_comment(&self, comment: &str) -> Result<(), Error> {
        match comment == self.admin_comment {
            true => Ok(()),
            false => self.update(&format!("AdminComment={comment}")),
        }
    }

    pub fn send_no_mail(&self) -> Result<(), Error> {
        self.update("MailType=NONE")
    }

    /// Slurm allows it only while the job is pending.
    pub fn stop_sharing_nodes(&self) -> Result<(), Error> {
        self.update("OverSubscribe=NO")
    }

    /// Puts a batch job back in the queue, where it stays until its owner releases it.
    pub fn hold(&self) -> Result<(), Error> {
        let whole = self.leader.map_or(self.label.clone(), |leader| leader.to_string());
        let allow_requeue =
            |allowed| command::run("bin/scontrol", &["update", &format!("JobId={whole}"), allowed]);
        // --no-requeue guards against running twice, and this job has not run.
        if !self.may_requeue {
            allow_requeue("Requeue=1")?;
        }
        let held = command::run("bin/scontrol", &["requeuehold", &whole]);
        if !self.may_requeue {
            // Held is what counts.
            let _ = allow_requeue("Requeue=0");
        }
        held.map(drop)
    }

    /// Shows a line to the srun or salloc that waits for the job.
    pub fn notify(&self, line: &str) -> Result<(), Error> {
        command::run("bin/scontrol", &["notify", &self.id.to_string(), line]).map(drop)
    }

    pub fn cancel(&self) -> Result<(), Error> {
        command::run("bin/scancel", &[&self.leader.unwrap_or(self.id).to_string()]).map(drop)
    }
}
