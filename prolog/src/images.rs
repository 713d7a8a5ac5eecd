//! Judges the containers of a task that is about to start, and puts each verdict on record.

use std::io;
use std::process::ExitCode;

use serde_json::json;
use sguard_audit::{Action, Outcome, Record, Spool};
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
    // Of a step that is refused, no container runs.
    let refusal = match verdicts.iter().position(Result::is_err) {
        Some(at) => {
            let _ = put_on_record(&verdicts[at], &record, &step);
            verdicts.into_iter().find_map(Result::err)
        }
        None => (verdicts.iter().try_for_each(|it| put_on_record(it, &record, &step)).err())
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

/// An image once for each run, and a refusal once for each step, however many tasks ask.
fn put_on_record(
    verdict: &Result<Approved, Refused>,
    job: &JobRecord,
    step: &str,
) -> io::Result<()> {
    let (outcome, message, mut details) = match verdict {
        Ok(it) => (
            Outcome::Success,
            format!("runs {} {}", printable(&it.image, 300), it.digest),
            json!(it),
        ),
        Err(Refused { cause, digest, .. }) => {
            let (outcome, fate) = match job.mode {
                Mode::Enforce => (Outcome::Failure, "refused"),
                Mode::Observe => (Outcome::Success, "would be refused"),
            };
            (outcome, format!("step {step} {fate}: {cause}"), json!({ "digest": digest }))
        }
    };
    details["step"] = step.into();
    let mut record = Record::of_job(job, Action::Image, outcome, message)?;
    let class = job.class.as_ref().filter(|_| verdict.is_err());
    record.rules.extend(class.map(|class| format!("class.{class}.images")));
    record.details = Some(details);
    status::once(job.run, &record.message, || Spool::of_root().append(&record))
}
