//! What a job may know of itself: a file that its owner can read, for `sguard status`.

use std::path::{Path, PathBuf};
use std::{fs, io};

use serde::{Deserialize, Serialize};
use sguard_policy::{ClassName, Destination, Egress, Isolation, Mode};
use sguard_slurm::Run;

use crate::files::{Replace, ensure_dir, failed, if_present, runs_in};

const DIR: &str = "/run/sguard/status";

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
    pub egress: Egress,
    pub ingress: Vec<Destination>,
}

impl Status {
    pub const VERSION: u32 = 1;

    pub fn save(&self, run: Run, owner: u32) -> io::Result<()> {
        ensure_dir(Path::new(DIR), 0o755)?;
        Replace { durable: false, owner: Some(owner) }.write(&file(run), &serde_json::to_vec(self)?)
    }

    pub fn read(run: Run) -> io::Result<Self> {
        let read = || io::Result::Ok(serde_json::from_slice(&fs::read(file(run))?)?);
        read().map_err(failed("read", &file(run)))
    }
}

pub fn file(run: Run) -> PathBuf {
    Path::new(DIR).join(format!("{run}.json"))
}

/// A confined job sees only its own.
pub fn list() -> io::Result<Vec<Run>> {
    runs_in(Path::new(DIR), "json")
}

pub fn remove(run: Run) -> io::Result<()> {
    if_present(fs::remove_file(file(run))).map(drop).map_err(failed("remove", &file(run)))
}
