//! Checks the containers of a task that is about to start, and records each verdict.

use std::io;
use std::process::ExitCode;

use sguard_audit::event::{ApprovedImage, Image};
use sguard_audit::{Event, Outcome, Record, Spool};
use sguard_image::{Approved, Refused};
use sguard_state::job_record::{ImageCheck, JobRecord};
use sguard_state::status;
use sguard_types::text::printable;
use sguard_types::{Container, Mode};
use sguard_view::image_check::ImageRequest;

/// `None` unless the SPANK plugin has started this process.
pub fn serve() -> Option<ExitCode> {
    let answered = ImageRequest::take()?.and_then(answer);
    let printed = answered.and_then(|refusal| Ok(serde_json::to_writer(io::stdout(), &refusal)?));
    Some(
        printed
            .inspect_err(|error| eprintln!("{error}"))
            .map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS),
    )
}

fn answer(ImageRequest { run, step, containers }: ImageRequest) -> io::Result<Option<String>> {
    let record = JobRecord::of(run)?.ok_or(io::Error::other("the job has ended"))?;
    let check = record.images().ok_or(io::ErrorKind::InvalidData)?;
    let verdicts = match containers {
        Ok(all) => Vec::from_iter(all.iter().map(|it| judge(it, &record, check))),
        Err(error) => vec![Err(Refused::because("the step's container cannot be told", error))],
    };
    // If one container is refused, none of the step's runs, so only the refusal is recorded.
    let refusal = match verdicts.iter().position(Result::is_err) {
        Some(at) => {
            let _ = record_verdict(&verdicts[at], &record, &step);
            verdicts.into_iter().find_map(Result::err)
        }
        None => (verdicts.iter().try_for_each(|it| record_verdict(it, &record, &step)).err())
            .filter(|_| check.needs_record)
            .map(|error| Refused::because("the audit log cannot be written", error)),
    };
    Ok(refusal.map(|Refused { cause, remedy, .. }| {
        let remedy = printable(&remedy, 2000);
        format!("sguard: step refused: its class runs only approved images, and {cause}.\nsguard: {remedy}.")
    }))
}

fn judge(
    container: &Container,
    record: &JobRecord,
    check: &ImageCheck,
) -> Result<Approved, Refused> {
    let approved = sguard_image::check(container, &check.rules, &check.settings)?;
    if let Some(view) = record.view {
        let seen = sguard_view::visit(view, record.run, || approved.check_in_view());
        seen.map_err(|error| Refused::because("the job's view cannot be entered", error))??;
    }
    Ok(approved)
}

/// Records an image once for each run, and a refusal once for each step, however many tasks ask.
fn record_verdict(
    verdict: &Result<Approved, Refused>,
    job: &JobRecord,
    step: &str,
) -> io::Result<()> {
    let (outcome, message, digest, approved) = match verdict {
        Ok(it) => (
            Outcome::Success,
            format!("runs {} {}", printable(&it.image, 300), it.digest),
            Some(it.digest.clone()),
            Some(ApprovedImage { image: it.image.clone(), key: it.key.clone() }),
        ),
        Err(Refused { cause, digest, .. }) => {
            let (outcome, result) = match job.mode {
                Mode::Enforce => (Outcome::Failure, "refused"),
                Mode::Observe => (Outcome::Success, "would be refused"),
            };
            (outcome, format!("step {step} {result}: {cause}"), digest.clone(), None)
        }
    };
    let event = Event::Image(Image { step: step.into(), digest, approved });
    let mut record = Record::of_job(job, event, outcome, message)?;
    let class = job.class.as_ref().filter(|_| verdict.is_err());
    record.rules.extend(class.map(|class| format!("class.{class}.images")));

    status::once(job.run, &record.message, || Spool::of_root().append(&record))
}
