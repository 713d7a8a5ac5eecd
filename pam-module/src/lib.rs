//! `pam_sguard.so`: puts a login that pam_slurm_adopt has adopted in its job's view, or denies it.

#![deny(unsafe_code)]

mod console;
#[allow(unsafe_code)]
mod pam;
#[allow(unsafe_code)]
mod preload;

use std::fmt::Display;
use std::io;

use sguard_firewall::Firewall;
use sguard_state::job_record::{self, JobRecord, Verdict};
use sguard_sys::{thread, users};
use sguard_types::ConsoleRefusal;
use sguard_view::EnteredView;
use sguard_view::caches::Caches;

use crate::pam::Session;

/// Why a session may not begin, as a message for its user.
struct Denied(String);

impl Denied {
    fn because(cause: impl Display) -> Self {
        Self(format!(
            "sguard: login refused: {cause}. See whether `srun --jobid=ID --overlap --pty bash` works."
        ))
    }

    /// The class's `console` applies to srun too, so srun is not suggested.
    fn by_console(refusal: ConsoleRefusal) -> Self {
        Self(refusal.message("login refused"))
    }
}

impl From<io::Error> for Denied {
    fn from(cause: io::Error) -> Self {
        Self::because(cause)
    }
}

fn open_session(session: &mut Session) -> Result<(), Denied> {
    let uid = session.user().map(|name| users::uid_of(&name)).transpose()?.flatten();
    let uid = uid.ok_or_else(|| Denied::because("the user is unknown"))?;
    if uid == 0 {
        return Ok(());
    }
    // A user who forges this variable gets another of their own jobs, as with `srun --jobid`.
    let adopter = session.env("SLURM_JOB_ID").and_then(|id| id.to_str()?.parse().ok());
    let record = adopter.map(JobRecord::of_running).transpose()?.flatten();
    match record.filter(|record| record.uid == uid) {
        Some(record) => join(session, &record),
        None if has_guarded_job(uid)? => Err(Denied::because(
            "you have a job here whose files sguard guards, and no job has adopted this session",
        )),
        None => Ok(()),
    }
}

fn join(session: &mut Session, record: &JobRecord) -> Result<(), Denied> {
    if record.verdict != Verdict::Admitted {
        return Err(Denied::because(format!("job {} has not been admitted here", record.run.job)));
    }
    let firewall = record.has_firewall.then(|| Firewall::open(record.run)).transpose()?.flatten();
    let end_at_limit = match (firewall.map(Firewall::join).transpose()?, &record.class) {
        (Some(joined), Some(class)) => console::guard(joined, class, session)?,
        _ => None,
    };
    if let Some(view) = record.view {
        EnteredView::enter(record.run, view)?.seal()?;
    }
    // Only now, as a process with threads cannot enter a user namespace.
    end_at_limit.map_or(Ok(()), |task| thread::spawn("sguard-console", task))?;
    let own = record.variables().into_iter();
    let mut variables = Vec::from_iter(own.filter_map(|(name, it)| Some((name.to_owned(), it?))));
    if record.is_confined() {
        let home = users::home(record.uid).map(Into::into);
        let get = |name: &str| if name == "HOME" { home.clone() } else { session.env(name) };
        variables.extend(Caches::new(record, get).variables);
    }
    Ok(variables.iter().try_for_each(|(name, value)| session.set_env(name, value))?)
}

fn has_guarded_job(uid: u32) -> io::Result<bool> {
    let records: io::Result<Vec<_>> = job_record::list()?.into_iter().map(|it| it.read()).collect();
    let is_guarded = |record: &JobRecord| record.view.is_some() || record.has_firewall;
    Ok(records?.iter().flatten().any(|record| record.uid == uid && is_guarded(record)))
}
