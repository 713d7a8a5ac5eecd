//! What Slurm tells a prolog or an epilog about a job.

use std::env;
use std::path::PathBuf;
use std::str::FromStr;

use sguard_types::{JobId, SHELL_PARTITION, host_list};

use crate::{Error, Stamp, given};

/// The environment that Slurm gives a prolog or an epilog. Users choose the three paths, and can
/// forge nothing else.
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
    /// All of the job's nodes. It is empty if Slurm does not say.
    pub nodes: Vec<String>,
    /// The first part of the heterogeneous job that this job belongs to.
    pub leader: Option<JobId>,
    /// Positions in the node's list of GPUs, which need not be device numbers.
    pub gpus: Vec<usize>,
    /// How many CPUs the job has on each of `nodes`. It is empty if Slurm does not say.
    pub cpus: Vec<u32>,
    /// Never record this or `outputs`: their names can hold sensitive data.
    pub work_dir: Option<PathBuf>,
    /// A batch job's output and error files.
    pub outputs: Vec<PathBuf>,
    /// `Ok(None)` for a job that the job_submit plugin never saw.
    pub stamp: Result<Option<Stamp>, Error>,
}

impl ScriptEnv {
    pub fn read() -> Result<Self, Error> {
        let gpus = env::var("SLURM_JOB_GPUS").unwrap_or_default();
        let gpus: Result<_, _> = gpus.split_terminator(',').map(str::parse).collect();
        let nodes = env::var("SLURM_JOB_NODELIST").or(env::var("SLURM_NODELIST"));
        let stamp = env::var_os(Stamp::VARIABLE).map(|text| Stamp::decode(&text.to_string_lossy()));
        Ok(Self {
            job: required("SLURM_JOB_ID")?,
            restart: required("SLURM_JOB_RESTART_COUNT").ok(),
            sluid: required("SLURM_JOB_SLUID").ok(),
            uid: required("SLURM_JOB_UID")?,
            gid: required("SLURM_JOB_GID")?,
            user: required("SLURM_JOB_USER").ok(),
            account: env::var("SLURM_JOB_ACCOUNT").ok().filter(|name| given(name).is_some()),
            nodes: host_list::expand(&nodes.unwrap_or_default()).unwrap_or_default(),
            leader: required("SLURM_HET_JOB_ID").ok(),
            partition: required("SLURM_JOB_PARTITION").ok(),
            gpus: gpus.map_err(|_| Error::Environment("SLURM_JOB_GPUS"))?,
            cpus: cpu_counts(&env::var("SLURM_JOB_CPUS_PER_NODE").unwrap_or_default()),
            work_dir: path("SLURM_JOB_WORK_DIR"),
            outputs: ["SLURM_JOB_STDOUT", "SLURM_JOB_STDERR"]
                .into_iter()
                .filter_map(path)
                .collect(),
            stamp: stamp.transpose(),
        })
    }

    pub fn is_in_shell_partition(&self) -> bool {
        self.partition.as_deref() == Some(SHELL_PARTITION)
    }
}

fn path(variable: &str) -> Option<PathBuf> {
    env::var_os(variable).map(PathBuf::from)
}

/// Expands a list such as `4(x2),1`.
fn cpu_counts(list: &str) -> Vec<u32> {
    let run = |item: &str| {
        let (cpus, times) = item.trim_end_matches(')').split_once("(x").unwrap_or((item, "1"));
        Some(std::iter::repeat_n(cpus.parse().ok()?, times.parse().ok()?))
    };
    list.split(',').map_while(run).flatten().collect()
}

pub fn required<T: FromStr>(name: &'static str) -> Result<T, Error> {
    env::var(name).ok().and_then(|text| text.parse().ok()).ok_or(Error::Environment(name))
}
