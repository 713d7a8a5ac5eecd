//! Finds a job's output, and what its firewall has blocked.

use std::collections::BTreeSet;
use std::path::PathBuf;

use anyhow::Result;
use rustix::process::getuid;
use sguard_policy::Policy;
use sguard_slurm::{Comment, QueueEntry, comment, outputs_of, past_job};
use sguard_state::home::Home;
use sguard_state::status::Status;
use sguard_sys::users::Person;
use sguard_view::notes::Notes;

use crate::choose::needs_session;
use crate::{Chooser, Session, Wish};

/// The session in which to read the job's output. `None` if it needs none.
pub fn session_for<'p>(policy: &'p Policy, name: &str, wish: Wish) -> Result<Option<Session<'p>>> {
    let chooser = Chooser::new(policy)?;
    if chooser.is_confined() {
        return Ok(None);
    }
    let queued = QueueEntry::all_named(name)?.into_iter().next();
    let is_queued = queued.is_some();
    let (comment, account) = match queued {
        Some(job) => (job.admin_comment, job.account),
        None => past_job(name)?.unwrap_or((Comment::default(), None)),
    };
    let class = comment.get(comment::CLASS);
    let is_hidden = |name| policy.classes.get(name).is_some_and(needs_session);
    if class.as_ref().map_or(is_queued, |name| !is_hidden(name)) {
        return Ok(None);
    }
    let study = comment.get(comment::STUDY).or(wish.study);
    let wish = Wish {
        class: class.map(|it| it.to_string()).or(wish.class),
        account: wish.account.or(account),
        study,
    };
    let has_study = wish.study.is_some();
    let session = chooser.session(wish)?;
    // Outside any study, a session sees all of the user's.
    Ok(Some(if has_study { session } else { Session { dir: "/".into(), ..session } }))
}

#[derive(Default)]
pub struct Found {
    pub files: Vec<PathBuf>,
    pub blocked: BTreeSet<String>,
    /// sguard's notes in Slurm, such as why the job is held, and how it has ended if it has failed.
    pub notes: BTreeSet<String>,
    /// Slurm, or a lasting home, knows the job.
    pub is_known: bool,
    pub may_grow: bool,
}

/// `name` is such as `12` or `12_3`. `own` is the job in which this process runs.
pub fn find(name: &str, own: Option<&Status>) -> Result<Found> {
    // Slurm comes first: once it says that the job has ended, the notes are complete.
    let queued = QueueEntry::all_named(name)?;
    let mut found = Found {
        is_known: !queued.is_empty(),
        may_grow: queued.iter().any(QueueEntry::may_still_write),
        notes: queued.iter().filter_map(|job| Some(job.admin_comment.note()?.into())).collect(),
        ..Found::default()
    };
    let has_failed = |job: &&QueueEntry| !job.may_still_write() && job.state != "COMPLETED";
    let ends = queued.iter().filter(has_failed);
    found.notes.extend(ends.map(|job| format!("job {} has ended as {}", job.label, job.state)));
    let user = Person::with_uid(getuid().as_raw()).name;
    let stores = own.into_iter().flat_map(|job| job.writable.iter().chain(&job.read_only));
    let mut noted = BTreeSet::new();
    for notes in stores.map(|store| Notes::below(&Home::dir_in(store, &user))) {
        for job in notes.jobs(name) {
            let outputs = notes.outputs(job);
            noted.extend(outputs.first().map(|_| job));
            found.files.extend(outputs);
            found.blocked.extend(notes.blocked(job));
            found.is_known = true;
        }
    }
    // If the job never ran, a file with its output's name is another job's.
    let has_output = |job: &&QueueEntry| {
        job.is_batch && !job.is_pending() && !job.nodes.is_empty() && !noted.contains(&job.id)
    };
    for job in queued.iter().filter(has_output) {
        found.files.extend(outputs_of(job.id)?);
    }
    let mut seen = BTreeSet::from([PathBuf::from("/dev/null")]);
    found.files.retain(|file| seen.insert(file.clone()));
    Ok(found)
}
