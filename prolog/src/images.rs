//! Checks the containers of a task that is about to start, and records each verdict.

use std::io;
use std::process::ExitCode;

use anyhow::Context;
use sguard_audit::event::{ApprovedImage, Image};
use sguard_audit::{Event, Outcome, Record, Spool};
use sguard_image::{Approved, Refused};
use sguard_state::job_record::{ImageCheck, JobRecord};
use sguard_state::status;
use sguard_types::text::printable;
use sguard_types::{Container, Mode};
use sguard_view::image_check::ImageRequest;

use crate::not_started::NO_LOG;

/// `None` unless the SPANK plugin has started this process.
pub fn serve() -> Option<ExitCode> {
    let Err(error) = answer(ImageRequest::take()?) else { return Some(ExitCode::SUCCESS) };
    eprintln!("{error}");
    Some(ExitCode::FAILURE)
}

/// Prints the message for the user as JSON, or `null` if the containers may start.
fn answer(request: io::Result<ImageRequest>) -> anyhow::Result<()> {
    let ImageRequest { run, step, containers } = request?;
    let record = JobRecord::of(run)?.context("the job has ended")?;
    let check = record.images.as_ref().ok_or(io::Error::from(io::ErrorKind::InvalidData))?;
    let approved: Result<Vec<Approved>, Refused> = containers
        .map_err(|error| Refused::because("the step's container cannot be told", error))
        .and_then(|all| all.iter().map(|container| judge(container, &record, check)).collect());
    let refusal = match approved {
        // If one container is refused, none of the step's runs, so only the refusal is recorded.
        Err(refused) => {
            let _ = append(Err(&refused), &record, &step);
            Some(refused)
        }
        Ok(all) => {
            let recorded = all.iter().try_for_each(|image| append(Ok(image), &record, &step));
            recorded.err().filter(|_| check.needs_record).map(|it| Refused::because(NO_LOG, it))
        }
    };
    let message = refusal.map(|Refused { cause, remedy, .. }| {
        let remedy = printable(&remedy, 2000);
        format!("sguard: step refused: its class runs only approved images, and {cause}.\nsguard: {remedy}.")
    });
    Ok(serde_json::to_writer(io::stdout(), &message)?)
}

fn judge(container: &Container, job: &JobRecord, check: &ImageCheck) -> Result<Approved, Refused> {
    let approved = sguard_image::check(container, &check.rules, &check.settings)?;
    if let Some(view) = job.view {
        let seen = sguard_view::visit(view, job.run, || approved.check_in_view());
        seen.map_err(|error| Refused::because("the job's view cannot be entered", error))??;
    }
    Ok(approved)
}

/// Records an image once for each run, and a refusal once for each step, however many tasks ask.
fn append(verdict: Result<&Approved, &Refused>, job: &JobRecord, step: &str) -> io::Result<()> {
    let message = match (verdict, job.mode) {
        (Ok(it), _) => format!("runs {} {}", printable(&it.image, 300), it.digest),
        (Err(it), Mode::Enforce) => format!("step {step} refused: {}", it.cause),
        (Err(it), Mode::Observe) => format!("step {step} would be refused: {}", it.cause),
    };
    let outcome = Outcome::of(verdict.is_ok() || job.mode == Mode::Observe);
    let digest = verdict.map_or_else(|it| it.digest.clone(), |it| Some(it.digest.clone()));
    let approved = verdict.map(|it| ApprovedImage { image: it.image.clone(), key: it.key.clone() });
    let event = Event::Image(Image { step: step.into(), digest, approved: approved.ok() });
    let mut record = Record::of_job(job, event, outcome, message)?;
    let class = job.class.as_ref().filter(|_| verdict.is_err());
    record.rules.extend(class.map(|class| format!("class.{class}.images")));

    let is_needed = verdict.is_ok() && job.images.as_ref().is_some_and(|check| check.needs_record);
    let append = if is_needed { Spool::append_to_disk } else { Spool::append };
    status::once(job.run, &record.message, || append(&Spool::of_root(), &record))
}
