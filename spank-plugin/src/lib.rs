//! `spank_sguard.so`: offers `--data-class`, and lets a task run only if the prolog admitted its job.

#![deny(unsafe_code)]

use sguard_host::job_record::{JobRecord, Verdict};
use sguard_policy::text::quoted;
use sguard_policy::{ClassName, Mode};
use sguard_slurm::QueueEntry;
use sguard_slurm::plugin::spank::{SpankPlugin, Task};

struct Sguard;

impl SpankPlugin for Sguard {
    fn before_task(task: &mut Task) -> Result<(), String> {
        let job = task.job()?;
        let found = JobRecord::of_running(job).map_err(|error| unprepared(&error.to_string()))?;
        let Some(record) = found else {
            // Slurm can skip the prolog of a job that comes straight back after a requeue.
            if task.is_batch_script() && job.requeue().is_ok() {
                return Err("sguard: job requeued: its prolog did not run on this node.".into());
            }
            // A job that was running before sguard came has never been given a class, and runs on.
            if !task.is_batch_script() && QueueEntry::of(job).is_ok_and(|job| job.class().is_none())
            {
                return Ok(());
            }
            return Err(unprepared("this node has no record of it"));
        };
        match &record.verdict {
            Verdict::Admitted => {}
            Verdict::Preparing => {
                return Err(unprepared("this node did not finish preparing for it"));
            }
            Verdict::Refused(message) => return Err(message.clone()),
        }
        check_step_class(task.class_option().as_deref(), &record)?;
        task.set_env("SGUARD_CLASS", record.class.as_ref().map(|class| class.as_str().as_ref()))?;
        task.set_env("SGUARD_SCRATCH", record.scratch.as_ref().map(|dir| dir.path.as_os_str()))
    }
}

/// A step never passes the controller's plugin. Were its option ignored, `srun --data-class=phi`
/// in an ordinary job would look protected and not be.
fn check_step_class(asked: Option<&str>, record: &JobRecord) -> Result<(), String> {
    match asked.zip(record.class.as_ref()) {
        Some((asked, class))
            if record.mode == Mode::Enforce
                && ClassName::new(asked.trim()).as_ref() != Ok(class) =>
        {
            Err(format!(
                "sguard: step refused: its job has class \"{class}\", not {}.\n\
                 sguard: give --data-class to the sbatch or salloc that starts the job.",
                quoted(asked)
            ))
        }
        _ => Ok(()),
    }
}

fn unprepared(cause: &str) -> String {
    format!(
        "sguard: job refused: {cause}. This is not a fault in your job.\n\
         sguard: submit it again; if that fails too, ask your admin to run `sguard doctor` on the node."
    )
}

sguard_slurm::export_spank_plugin!(Sguard);
