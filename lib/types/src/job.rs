//! The id of a job and of one run of it, and what a job asks for.

use std::fmt;
use std::num::NonZeroU32;
use std::str::FromStr;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::{Container, TimeLimit};

/// An id that Slurm has assigned; fit to use in a path.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct JobId(NonZeroU32);

impl JobId {
    /// Slurm's `NO_VAL`; only `INFINITE` lies above it.
    const UNSET: u32 = 0xffff_fffe;

    pub fn new(raw: u32) -> Option<Self> {
        NonZeroU32::new(raw).filter(|id| id.get() < Self::UNSET).map(Self)
    }

    pub fn get(self) -> u32 {
        self.0.get()
    }
}

impl FromStr for JobId {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let hint = "a job id is one number; for an array task, see `scontrol show job` or sacct's JobIDRaw";
        text.parse().ok().and_then(Self::new).ok_or(hint)
    }
}

impl fmt::Display for JobId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// One run of a job. A requeued job keeps its id and counts its restarts.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Run {
    pub job: JobId,
    pub restart: u32,
}

impl Run {
    pub fn parse(text: &str) -> Option<Self> {
        let (job, restart) = text.split_once('.')?;
        Some(Self { job: job.parse().ok()?, restart: restart.parse().ok()? })
    }
}

impl fmt::Display for Run {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}", self.job, self.restart)
    }
}

/// Which other jobs Slurm lets onto a job's nodes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Sharing {
    #[default]
    None,
    /// Those with the same MCS label.
    ByLabel,
    Any,
}

/// What a made-up job or a past job asks for. A field that its source lacks stays empty.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct JobOptions {
    pub class: Option<String>,
    pub account: Option<String>,
    pub partition: Option<String>,
    pub qos: Option<String>,
    pub time_limit: Option<TimeLimit>,
    pub starts_at: Option<Timestamp>,
    pub gpus: u64,
    pub node_count: u64,
    pub nodes: Vec<String>,
    pub container: Option<Container>,
    pub work_dir: Option<String>,
    pub output: Option<String>,
    /// The owner's home directory.
    pub home: Option<String>,
}
