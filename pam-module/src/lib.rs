//! `pam_sguard.so`: puts a login that pam_slurm_adopt has adopted in its job's view, or denies it.

#![deny(unsafe_code)]

mod console;
#[allow(unsafe_code)]
mod pam;
#[allow(unsafe_code)]
mod preload;

use std::io;

use sguard_firewall::Firewall;
use sguard_state::job_record::{self, JobRecord, Verdict};
use sguard_sys::users;
use sguard_types::ConsoleRefusal;
use sguard_view::EnteredView;
use sguard_view::caches::Caches;

use crate::pam::Session;

/// Why a session may not begin.
enum Denied {
    /// Refused by the class's `console`. That applies to srun too, so srun is not suggested.
    Refused(ConsoleRefusal),
    Failed(io::Error),
}

impl From<io::Error> for Denied {
    fn from(cause: io::Error) -> Self {
        Self::Failed(cause)
    }
}

impl Denied {
    fn message(&self) -> String {
        match self {
            Self::Refused(refusal) => refusal.message("login refused"),
            Self::Failed(cause) => format!(
                "sguard: login refused: {cause}. See whether `srun --jobid=ID --overlap --pty bash` works."
            ),
        }
    }
}

fn open_session(session: &mut Session) -> Result<(), Denied> {
    let uid = session.user().map(|name| users::uid_of(&name)).transpose()?.flatten();
    let uid = uid.ok_or_else(|| io::Error::other("the user is unknown"))?;
    if uid == 0 {
        return Ok(());
    }
    // A user who forges this variable gets another of their own jobs, as with `srun --jobid`.
    let adopter = session.env("SLURM_JOB_ID").and_then(|id| id.to_str()?.parse().ok());
    let record = adopter.map(JobRecord::of_running).transpose()?.flatten();
    match record.filter(|record| record.uid == uid) {
        Some(record) => join(session, &record),
        None if has_guarded_job(uid)? => Err(io::Error::other(
            "you have a job here whose files sguard guards, and no job has adopted this session",
        )
        .into()),
        None => Ok(()),
    }
}

fn join(session: &mut Session, record: &JobRecord) -> Result<(), Denied> {
    if record.verdict != Verdict::Admitted {
        let cause = format!("job {} has not been admitted here", record.run.job);
        return Err(io::Error::other(cause).into());
    }
    let firewall = record.has_firewall.then(|| Firewall::open(record.run)).transpose()?.flatten();
    let counted = match (firewall.map(Firewall::join).transpose()?, &record.class) {
        (Some(joined), Some(class)) => console::guard(joined, class, session)?,
        _ => None,
    };
    if let Some(view) = record.view {
        EnteredView::enter(record.run, view)?.seal()?;
    }
    counted.map_or(Ok(()), console::Counted::end_at_limit)?;
    let mut variables = Vec::from_iter(
        record.variables().into_iter().filter_map(|(name, value)| Some((name.to_owned(), value?))),
    );
    if record.is_confined() {
        let home = users::home(record.uid).map(Into::into);
        let get = |name: &str| if name == "HOME" { home.clone() } else { session.env(name) };
        let scratch = record.scratch.as_ref().map(|scratch| scratch.for_job());
        variables.extend(Caches::new(record.uid, scratch, get).variables);
    }
    Ok(variables.iter().try_for_each(|(name, value)| session.set_env(name, value))?)
}

fn has_guarded_job(uid: u32) -> io::Result<bool> {
    let records: Vec<_> =
        job_record::list()?.into_iter().map(|it| it.read()).collect::<Result<_, _>>()?;
    let is_guarded = |record: &JobRecord| record.view.is_some() || record.has_firewall;
    Ok(records.iter().flatten().any(|record| record.uid == uid && is_guarded(record)))
}
