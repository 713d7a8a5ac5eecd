//! Finds a job's output, and what its firewall has blocked.

use std::collections::BTreeSet;
use std::path::PathBuf;

use anyhow::Result;
use rustix::process::getuid;
use sguard_policy::Policy;
use sguard_slurm::{Comment, PastJob, QueueEntry, comment, outputs_of};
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
    let may_be_hidden = queued.is_none() && (wish.class.is_some() || chooser.has_hidden_files());
    let (comment, account) = match queued {
        Some(job) => (job.admin_comment, job.account),
        None => match PastJob::all_named(name)?.into_iter().next() {
            Some(job) => (job.admin_comment, job.account),
            None => (Comment::default(), None),
        },
    };
    let class = comment.get(comment::CLASS);
    let is_hidden = |name| policy.classes.get(name).is_some_and(needs_session);
    if !class.as_ref().map_or(may_be_hidden, is_hidden) {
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
    /// Such as why the job is held, and how it has ended if it has failed.
    pub notes: BTreeSet<String>,
    /// Slurm, or a lasting home, knows the job.
    pub is_known: bool,
    pub may_grow: bool,
    /// What to say of the job if none of `files` exists.
    pub without_output: &'static str,
}

impl Found {
    fn in_slurm(name: &str, queued: &[QueueEntry]) -> Self {
        // Without slurmdbd's answer, there are still the notes.
        let past = queued.is_empty().then(|| PastJob::all_named(name).ok()).flatten();
        let past = past.unwrap_or_default();
        let ended = queued.iter().filter(|job| !job.may_still_write());
        let ends = ended.map(|job| (&job.label, &job.state));
        let failures = (ends.chain(past.iter().map(|job| (&job.label, &job.state))))
            .filter(|(_, state)| *state != "COMPLETED")
            .map(|(label, state)| format!("job {label} has ended as {state}"));
        // The note of a wait can outlast it.
        let noted = queued.iter().filter(|job| job.is_pending() || !job.admin_comment.is_waiting());
        let reasons = noted.filter_map(|job| Some(job.admin_comment.note()?.into()));
        let may_grow = queued.iter().any(QueueEntry::may_still_write);
        Self {
            is_known: !queued.is_empty() || !past.is_empty(),
            may_grow,
            notes: reasons.chain(failures).collect(),
            without_output: match queued.first() {
                Some(job) if !job.is_batch => "is no batch job, and so has no output file",
                Some(_) if may_grow => "has no output yet",
                Some(_) => "has left no output file",
                None => "has ended, and Slurm no longer knows where its output went",
            },
            ..Self::default()
        }
    }
}

/// `name` is such as `12` or `12_3`. `own` is the job in which this process runs.
pub fn find(name: &str, own: Option<&Status>) -> Result<Found> {
    // Slurm comes first: once it says that the job has ended, the notes are complete.
    let queued = QueueEntry::all_named(name)?;
    let mut found = Found::in_slurm(name, &queued);
    let user = Person::with_uid(getuid().as_raw()).name;
    let stores = own.into_iter().flat_map(|job| job.writable.iter().chain(&job.read_only));
    let mut noted = BTreeSet::new();
    for notes in stores.map(|store| Notes::below(&Home::dir_in(store, &user))) {
        let jobs = notes.jobs(name);
        let later = jobs.last().and_then(|&job| notes.later_writer(job, name));
        found.notes.extend(later.map(|it| format!("job {it} has since written to the same file")));
        for job in jobs {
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
