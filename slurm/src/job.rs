//! Job ids, and what Slurm tells a prolog or an epilog about a job.

use std::num::NonZeroU32;
use std::str::FromStr;
use std::{env, fmt};

use serde::{Deserialize, Serialize};
use sguard_policy::host_list;

use crate::{Error, Stamp, command};

/// An id that Slurm has assigned; fit to use in a path.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct JobId(NonZeroU32);

impl JobId {
    pub fn new(raw: u32) -> Option<Self> {
        NonZeroU32::new(raw).filter(|id| id.get() < sguard_sys::NO_VAL).map(Self)
    }

    pub fn get(self) -> u32 {
        self.0.get()
    }

    /// Ends the job's run and puts it back in the queue. It fails if the job forbids that.
    pub fn requeue(self) -> Result<(), Error> {
        command::run("bin/scontrol", &["requeue", &self.to_string()]).map(drop)
    }

    /// Shows a line to the srun or salloc that waits for the job.
    pub fn notify(self, line: &str) -> Result<(), Error> {
        command::run("bin/scontrol", &["notify", &self.to_string(), line]).map(drop)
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
    /// The reverse of `to_string`.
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

/// The environment that Slurm gives a prolog or an epilog. Users can forge none of these.
#[derive(Debug)]
pub struct ScriptEnv {
    pub job: JobId,
    /// Slurm leaves it out for some epilogs.
    pub restart: Option<u32>,
    /// The run's unique id, from 26.05 on.
    pub sluid: Option<String>,
    pub uid: u32,
    pub gid: u32,
    pub user: Option<String>,
    pub account: Option<String>,
    pub partition: Option<String>,
    /// All of the job's; empty if Slurm does not say.
    pub nodes: Vec<String>,
    /// The first part of its heterogeneous job.
    pub leader: Option<JobId>,
    /// Positions in the node's list of GPUs, which need not be device numbers.
    pub gpus: Vec<usize>,
    /// `Ok(None)` for a job that the plugin never saw.
    pub stamp: Result<Option<Stamp>, Error>,
}

impl ScriptEnv {
    pub fn read() -> Result<Self, Error> {
        let gpus = env::var("SLURM_JOB_GPUS").unwrap_or_default();
        let gpus: Result<_, _> = gpus.split_terminator(',').map(str::parse).collect();
        let nodes = env::var("SLURM_JOB_NODELIST").or(env::var("SLURM_NODELIST"));
        Ok(Self {
            job: required("SLURM_JOB_ID")?,
            restart: required("SLURM_JOB_RESTART_COUNT").ok(),
            sluid: required("SLURM_JOB_SLUID").ok(),
            uid: required("SLURM_JOB_UID")?,
            gid: required("SLURM_JOB_GID")?,
            user: required("SLURM_JOB_USER").ok(),
            account: env::var("SLURM_JOB_ACCOUNT")
                .ok()
                .filter(|name| command::given(name).is_some()),
            nodes: host_list::expand(&nodes.unwrap_or_default()).unwrap_or_default(),
            leader: required("SLURM_HET_JOB_ID").ok(),
            partition: required("SLURM_JOB_PARTITION").ok(),
            gpus: gpus.map_err(|_| Error::Environment("SLURM_JOB_GPUS"))?,
            stamp: (env::var_os(Stamp::VARIABLE))
                .map(|text| Stamp::decode(&text.to_string_lossy()))
                .transpose(),
        })
    }
}

fn required<T: FromStr>(name: &'static str) -> Result<T, Error> {
    env::var(name).ok().and_then(|text| text.parse().ok()).ok_or(Error::Environment(name))
}
