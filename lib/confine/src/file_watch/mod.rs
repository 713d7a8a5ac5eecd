//! Watches which files jobs open, in the stores whose class asks for that. The prolog names the
//! stores in the job's record, and lets the job start only once the daemon answers that it is
//! watching them.

mod opens;

use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};
use std::{io, thread};

use anyhow::{anyhow, bail, ensure};
use serde::{Deserialize, Serialize};
use sguard_state::daemon::Daemon;
use sguard_state::files::{self, Replace, runs_in};
use sguard_state::job_record::JobRecord;
use sguard_state::paths::{FILE_WATCH_ANSWERS, FILE_WATCH_REQUEST};
use sguard_sys::fs::{ensure_dir, failed, if_present, remove_if_present};
use sguard_types::Run;

pub use self::opens::{Open, Opens};

const TIMEOUT: Duration = Duration::from_secs(20);

fn answer_file(run: Run) -> PathBuf {
    Path::new(FILE_WATCH_ANSWERS).join(format!("{run}.answer"))
}

/// The runs that the daemon has answered for, and whose end it has not yet seen.
pub fn answered() -> io::Result<Vec<Run>> {
    runs_in(Path::new(FILE_WATCH_ANSWERS), "answer")
}

#[derive(Serialize, Deserialize)]
struct Answer {
    /// Why the stores cannot be watched.
    failure: Option<String>,
    /// Lets the daemon record a gap in the watch, should the job end while the daemon is down.
    job: JobRecord,
}

pub fn answer(job: &JobRecord, watching: &io::Result<()>) -> io::Result<()> {
    ensure_dir(Path::new(FILE_WATCH_ANSWERS), 0o700)?;
    let answer =
        Answer { failure: watching.as_ref().err().map(ToString::to_string), job: job.clone() };
    Replace::default().write(&answer_file(job.run), &serde_json::to_vec(&answer)?)
}

fn read_answer(run: Run) -> io::Result<Answer> {
    Ok(serde_json::from_slice(&files::read(answer_file(run))?)?)
}

pub fn answered_job(run: Run) -> io::Result<JobRecord> {
    read_answer(run).map(|answer| answer.job).map_err(failed("read", &answer_file(run)))
}

pub fn forget(run: Run) -> io::Result<()> {
    remove_if_present(&answer_file(run))
}

/// Returns once the daemon watches the job's stores. The job's record has to be saved first.
pub fn request_and_wait(run: Run) -> anyhow::Result<()> {
    let started = Instant::now();
    ensure!(Daemon::Healthd.is_running()?, "sguard-healthd is not running");
    Replace::default().write(Path::new(FILE_WATCH_REQUEST), b"")?;
    while started.elapsed() < TIMEOUT {
        match if_present(read_answer(run))? {
            Some(answer) => return answer.failure.map_or(Ok(()), |it| Err(anyhow!(it))),
            None => thread::sleep(Duration::from_millis(2)),
        }
    }
    bail!("sguard-healthd does not answer")
}
