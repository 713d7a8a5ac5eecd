//! `spank_sguard.so`: offers `--data-class`, and lets a task run only in the view that the prolog
//! made for its job.

#![forbid(unsafe_code)]

mod blocked;
mod client;
mod console;
mod images;
mod step;
mod work_dir;

use std::io::Write;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Mutex, MutexGuard};

use sguard_slurm::{QueueEntry, SrunOutput, srun_output};
use sguard_slurm_plugin::spank::{CLASS_OPTION, Client, SpankPlugin, Srun, Task};
use sguard_state::job_record::{JobRecord, RecordFile, Verdict};
use sguard_state::status;
use sguard_state::status::Status;
use sguard_sys::thread::locked;
use sguard_types::text::quoted;
use sguard_types::{ClassName, JobId, Mode};
use sguard_view::caches::Caches;
use sguard_view::notes::Notes;

use crate::step::Step;

struct Sguard;

/// `None` unless the prolog had admitted the job when the step began. Tasks inherit it.
fn step() -> MutexGuard<'static, Option<Step>> {
    static STEP: Mutex<Option<Step>> = Mutex::new(None);
    locked(&STEP)
}

impl SpankPlugin for Sguard {
    fn before_options() {
        client::provide_script();
    }

    fn in_client(client: &mut Client) {
        client::tell_controller(client);
    }

    /// srun cannot know the job's class, so this only gathers facts for slurmctld and the nodes.
    fn in_srun(srun: &mut Srun) -> Result<(), String> {
        // A heterogeneous job's parts share srun's environment, so one redirection counts for all.
        static GOES_ELSEWHERE: AtomicBool = AtomicBool::new(false);
        let mut output = console::output_of(srun);
        if GOES_ELSEWHERE.fetch_or(output == SrunOutput::Elsewhere, Ordering::Relaxed) {
            output = SrunOutput::Elsewhere;
        }
        srun.tell_nodes(srun_output::VARIABLE, output.to_string().as_ref());
        work_dir::tell_nodes(srun);
        if std::env::var_os("SLURM_JOB_ID").is_some() {
            // If this fails, a step that has to wait merely starts later.
            let _ = sguard_firewall::rename_process_to_srun();
        }
        match output {
            SrunOutput::Elsewhere => console::check_step(srun)
                .and_then(|()| srun.client().tell_controller(srun_output::REDIRECTED, "1")),
            _ => Ok(()),
        }
    }

    fn before_step(task: &mut Task) -> Result<(), String> {
        // `before_task` reads the record again, and tells the user of any error.
        let record = JobRecord::of_running(task.job()?).ok().flatten();
        let mut admitted = record.filter(|record| record.verdict == Verdict::Admitted);
        // The record is an old run's if Slurm lost its epilog and skipped the next run's prolog.
        let is_stale =
            |it: &mut JobRecord| task.is_batch_script() && status::is_second_script(it.run);
        if let Some(stale) = admitted.take_if(is_stale) {
            let _ = RecordFile { run: stale.run, has_ended: false }.end();
        }
        *step() = admitted.map(|record| Step::begin(record, task));
        Ok(())
    }

    fn before_task(task: &mut Task) -> Result<(), String> {
        let job = task.job()?;
        let found = JobRecord::of_running(job).map_err(|error| unprepared(&error.to_string()))?;
        let Some(record) = found else {
            // Slurm can skip the prolog of a job that comes straight back after a requeue.
            if task.is_batch_script() && requeue(job).is_ok() {
                return Err("sguard: job requeued: its prolog did not run on this node.".into());
            }
            // A job that was running before sguard came has never been given a class, and runs on.
            if !task.is_batch_script() && QueueEntry::of(job).is_ok_and(|it| it.class().is_none()) {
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
        check_step_class(task.option(CLASS_OPTION).as_deref(), &record)?;
        if record.view.is_some() || record.has_firewall || record.images.is_some() {
            let step = step();
            let Some(step) = step.as_ref().filter(|step| step.record == record) else {
                return Err(unconfined("its step began before the node was ready"));
            };
            step.refusal.clone().map_or(Ok(()), Err)?;
            step.images.as_ref().map_or(Ok(()), |images| images.check(&record, task))?;
            step.seal().map_err(unconfined)?;
        }
        record.variables().iter().try_for_each(|(name, value)| task.set_env(name, value.as_deref()))
    }

    fn after_fork(task: &mut Task) -> Result<(), String> {
        step().as_mut().map_or(Ok(()), |step| step.after_fork(task.kind()).map_err(unconfined))
    }

    fn as_user(task: &mut Task) -> Result<(), String> {
        let step = step();
        let Some(Step { record, .. }) = step.as_ref() else { return Ok(()) };
        if let Some(notice) = record.notice.as_ref().filter(|_| task.is_batch_script()) {
            let _ = writeln!(std::io::stderr(), "{notice}");
        }
        if !record.is_confined() {
            return Ok(());
        }
        let is_first = ["SLURM_STEP_ID", "SLURM_PROCID"].map(|it| task.env(it) == Some("0".into()));
        if record.home.is_some()
            && (task.is_batch_script() || is_first == [true; 2])
            && let Some(problem) = Status::read(record.run).ok().and_then(|it| it.home_problem)
        {
            let _ = writeln!(
                std::io::stderr(),
                "sguard: warning: your home is not up to date: {problem}"
            );
        }
        if task.is_batch_script() {
            let number = |name| task.env(name)?.to_str()?.parse().ok();
            let in_array = number("SLURM_ARRAY_JOB_ID").zip(number("SLURM_ARRAY_TASK_ID"));
            // Without the note, `sguard logs` finds the output only while Slurm knows the job.
            let _ = Notes::note_outputs(record, in_array);
        }
        work_dir::check(record.run.job, task)?;
        let caches = Caches::new(record, |name| task.env(name));
        // The caches protect nothing, and a job whose scratch is full must still get to run `rm`.
        let _ = caches.fill();
        caches.variables.iter().try_for_each(|(name, value)| task.set_env(name, Some(value)))
    }

    fn after_step(task: &mut Task) -> Result<(), String> {
        let Some(step) = step().take() else { return after_unprepared_step(task) };
        let job = step.record.run.job;
        let why_not_run = step.end().map_err(|error| format!("sguard: {error}"))?;
        why_not_run.filter(|_| task.is_batch_script()).map_or(Ok(()), |why| tell_owner(job, &why))
    }
}

/// Without its view a batch job cannot open its output in a closed store, and so ends before
/// `before_task` can requeue it. A refused job gets here if its prolog could not reach slurmctld.
fn after_unprepared_step(task: &Task) -> Result<(), String> {
    let job = task.job()?;
    let may_have_run =
        || matches!(JobRecord::of_running(job), Ok(Some(it)) if it.verdict == Verdict::Admitted);
    if !task.is_batch_script() || !may_have_run() && requeue(job).is_ok() {
        return Ok(());
    }
    tell_owner(job, "its node had not prepared for it; submit it again")
}

/// For a batch job whose script has not run. Does nothing if the job is already requeued.
fn requeue(job: JobId) -> Result<(), sguard_slurm::Error> {
    let entry = QueueEntry::of(job)?;
    if entry.is_off_its_nodes() { Ok(()) } else { entry.requeue_before_start() }
}

/// A batch job that fails before its output is open has no other way to tell its owner.
fn tell_owner(job: JobId, why: &str) -> Result<(), String> {
    let tell = |job: QueueEntry| job.set_note(Some(&format!("failed: {why}")));
    QueueEntry::of(job).and_then(tell).map_err(|error| format!("sguard: {why}: {error}"))
}

fn unconfined(cause: impl std::fmt::Display) -> String {
    unprepared(&format!("it could not be confined: {cause}"))
}

/// slurmctld's plugin never sees a step. If its option were ignored, `srun --data-class=phi` in an
/// ordinary job would look protected and not be.
fn check_step_class(asked: Option<&str>, record: &JobRecord) -> Result<(), String> {
    let Some((asked, class)) = asked.zip(record.class.as_ref()) else { return Ok(()) };
    if record.mode != Mode::Enforce || ClassName::new(asked.trim()).as_ref() == Ok(class) {
        return Ok(());
    }
    Err(format!(
        "sguard: step refused: its job has class \"{class}\", not {}.\n\
         sguard: give --data-class to the sbatch or salloc that starts the job.",
        quoted(asked)
    ))
}

fn unprepared(cause: &str) -> String {
    format!(
        "sguard: job refused: {cause}. This is not a fault in your job.\n\
         sguard: submit it again; if that fails too, ask your admin to run `sguard doctor` on the node."
    )
}

sguard_slurm_plugin::export_spank_plugin!(Sguard);
