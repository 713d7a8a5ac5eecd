//! What a job may know of itself: a file that its owner can read, for `sguard status`.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Write};
use std::path::{Path, PathBuf};

use rustix::fs::{FlockOperation, fcntl_lock};
use rustix::process::{FlockType, fcntl_getlk};
use serde::{Deserialize, Serialize};
use sguard_sys::fs::{ensure_dir, failed, read_regular, remove_if_present};
use sguard_types::{
    ClassName, Console, Destination, Egress, Isolation, Mode, Run, ScratchMethod, Size,
};

use crate::files::{self, Replace, runs_in};
use crate::format;
use crate::home::Home;
use crate::paths::{JOB_STATUS, VIEWS};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Status {
    pub version: u32,
    pub job: u32,
    pub class: Option<ClassName>,
    pub mode: Mode,
    pub isolation: Isolation,
    pub confined: bool,
    /// Stores, by their paths.
    pub writable: Vec<PathBuf>,
    pub read_only: Vec<PathBuf>,
    pub scratch: Option<PathBuf>,
    pub scratch_encrypted: bool,
    pub scratch_method: Option<ScratchMethod>,
    pub scratch_max_bytes: Option<Size>,
    pub egress: Egress,
    pub ingress: Vec<Destination>,
    #[serde(default, skip_serializing_if = "Console::is_any")]
    pub console: Console,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub web_proxies: Vec<Destination>,
    /// Its owner's other jobs of the same class and studies can reach it, and it can reach them.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub has_peers: bool,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_session: bool,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub home: Option<Home>,
    /// Why the job has no lasting home, or one that lacks files of the real home.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub home_problem: Option<String>,
}

impl Status {
    pub fn save(&self, run: Run, owner: u32) -> io::Result<()> {
        ensure_dir(Path::new(JOB_STATUS), 0o755)?;
        Replace { durable: false, owner: Some(owner) }.write(&file(run), &serde_json::to_vec(self)?)
    }

    /// Replaces the content and keeps the file, which is mounted in the job's view by now. Call it
    /// before the job starts.
    pub fn overwrite(&self, run: Run) -> io::Result<()> {
        std::fs::write(file(run), serde_json::to_vec(self)?).map_err(failed("write", &file(run)))
    }

    pub fn read(run: Run) -> io::Result<Self> {
        let read = || io::Result::Ok(format::JOB_STATUS.decode(&read_regular(file(run))?)?);
        read().map_err(failed("read", &file(run)))
    }
}

pub fn file(run: Run) -> PathBuf {
    Path::new(JOB_STATUS).join(format!("{run}.json"))
}

/// The status of the job that this process runs in: only a hint, for commands run as the user.
pub fn own() -> io::Result<Option<Status>> {
    let runs = runs_in(Path::new(JOB_STATUS), "json")?;
    let variables = ["SGUARD_JOB", "SLURM_JOB_ID"];
    let job = variables.iter().find_map(|name| std::env::var(name).ok()?.parse().ok());
    match runs.iter().filter(|run| Some(run.job) == job).max() {
        Some(&run) => Status::read(run).map(Some),
        // That directory exists whenever the node has a confined job, and is hidden from such jobs.
        None if job.is_some() || Path::new(VIEWS).exists() => Ok(None),
        // A confined job sees only its own status file, and so needs no variable to find it.
        None => Ok(runs.first().and_then(|&run| Status::read(run).ok()).filter(|it| it.confined)),
    }
}

pub fn remove(run: Run) -> io::Result<()> {
    let mut files = [step_lock(run), script_mark(run), done_list(run), file(run)].into_iter();
    files.try_for_each(|file| remove_if_present(&file))
}

fn done_list(run: Run) -> PathBuf {
    file(run).with_extension("done")
}

/// Calls `act`, unless that has succeeded for the same line of text in this run.
pub fn once(run: Run, line: &str, act: impl FnOnce() -> io::Result<()>) -> io::Result<()> {
    let opened = files::open_or_create(&done_list(run));
    let Ok(mut list) = opened.and_then(|list| list.lock().map(|()| list)) else { return act() };
    if BufReader::new(&list).lines().map_while(Result::ok).all(|done| done != line) {
        act()?;
        let _ = writeln!(list, "{line}");
    }
    Ok(())
}

fn script_mark(run: Run) -> PathBuf {
    file(run).with_extension("script")
}

/// Notes that the run's batch script starts, and tells whether one has started before. Slurm does
/// not give a plugin the true restart count.
pub fn is_second_script(run: Run) -> bool {
    File::create_new(script_mark(run)).is_err_and(|it| it.kind() == io::ErrorKind::AlreadyExists)
}

fn step_lock(run: Run) -> PathBuf {
    file(run).with_extension("steps")
}

/// Takes a shared lock on a file that only root can open. Each step of a job holds one, so the node
/// can tell without asking Slurm that a run goes on.
pub fn lock_for_step(run: Run) -> Option<File> {
    ensure_dir(Path::new(JOB_STATUS), 0o755).ok()?;
    let file = files::open_or_create(&step_lock(run)).ok()?;
    // Unlike flock's, this kind of lock can be looked for without taking it.
    fcntl_lock(&file, FlockOperation::NonBlockingLockShared).ok().map(|()| file)
}

/// Whether a slurmstepd of the run is alive. If none is, only Slurm knows whether the run is over.
pub fn has_steps(run: Run) -> bool {
    let is_locked = |file| matches!(fcntl_getlk(file, &FlockType::WriteLock.into()), Ok(Some(_)));
    File::open(step_lock(run)).is_ok_and(is_locked)
}
