//! What is known of a job when it is judged.

use std::collections::BTreeSet;

use jiff::Timestamp;
use sguard_types::{
    ClassName, Container, JobOptions, Layout, Permit, Postures, Sharing, TimeLimit,
};

/// Text is as the user typed it. A field that is `None` or empty is not judged.
#[derive(Clone, Copy, Debug, Default)]
pub struct Request<'a> {
    pub stage: Stage,
    /// The `--data-class` of a new job, or the class of an existing job.
    pub class: Option<&'a str>,
    /// The account that the job names, or else the owner's default account.
    pub account: Option<&'a str>,
    /// The class of the sensitive job that this job is submitted from.
    pub parent: Option<&'a ClassName>,
    /// For a later part of a heterogeneous job, the class of the first part.
    pub first_part: Option<&'a ClassName>,
    pub owner: Owner<'a>,
    /// A comma-separated list, as is `qos`.
    pub partition: Option<&'a str>,
    pub qos: Option<&'a str>,
    pub time_limit: Option<TimeLimit>,
    /// The earliest time at which the job can start.
    pub starts_at: Option<Timestamp>,
    pub gpus: u64,
    /// The fewest nodes that the job takes; 0 if the job does not say.
    pub node_count: u64,
    /// The nodes that the job asks for by name or, once it is placed, has been given.
    pub nodes: &'a [String],
    /// The postures of a placed job's nodes. A pending job is not refused, but waits for fit nodes.
    pub postures: Option<&'a Postures>,
    pub containers: &'a [Container],
    pub paths: Paths<'a>,
    pub client: Client,
    /// The limited store that an existing job works in, or that a new job's parent does.
    pub study: Option<&'a str>,
    /// For a job in the queue, whom Slurm would let onto its nodes.
    pub sharing: Sharing,
    /// The job is a part of a heterogeneous job.
    pub is_part: bool,
    /// The job was admitted under enforcement, so a later change to observe mode waives nothing.
    pub was_enforced: bool,
    /// The job has no stamp, so only its account records its class.
    pub rests_on_account: bool,
    /// Judge as if every class were enforced.
    pub is_strict: bool,
    /// Do not check that the job's stores are closed. For `sguard policy test`.
    pub ignores_open_stores: bool,
    pub layout: Option<&'a Layout>,
    /// The owner's grants and overrides. One that has ended admits no job.
    pub permits: &'a [Permit],
    /// The owner gave no time limit, so the job's limit may be shortened to end with a permit.
    pub is_open_ended: bool,
}

#[derive(Clone, Copy, Debug, Default)]
pub enum Owner<'a> {
    /// The user directory gave no answer, so a class with `groups` or `users` refuses the job.
    #[default]
    Unknown,
    Known {
        name: Option<&'a str>,
        groups: &'a BTreeSet<String>,
    },
    /// This host cannot look the owner up, and the controller has checked the membership.
    CheckedByController,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Stage {
    /// The job is being submitted, and gets its class's defaults for what it leaves out.
    #[default]
    New,
    Existing,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Client {
    #[default]
    Batch,
    /// srun or salloc.
    Interactive,
    /// An srun whose output goes to a file or a pipe.
    Redirected,
}

/// A job's `--chdir`, `--output` and `--error`.
#[derive(Clone, Copy, Debug, Default)]
pub struct Paths<'a> {
    pub work_dir: Option<&'a str>,
    pub output: Option<&'a str>,
    pub error: Option<&'a str>,
    /// The owner's home directory, as typed and without symlinks. A user can forge these, and
    /// gains only a job whose node cannot open its output.
    pub homes: [Option<&'a str>; 2],
}

impl Paths<'_> {
    /// The file that Slurm writes if a batch job names none.
    pub const DEFAULT_OUTPUT: &'static str = "slurm-%j.out";
}

/// The values to give a new job for what its request leaves out.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Defaults<'p> {
    /// Also in place of a partition that only stands for the class's own.
    pub partition: Option<&'p str>,
    pub qos: Option<&'p str>,
    pub time_limit: Option<TimeLimit>,
    /// The limited store that the job works in.
    pub study: Option<&'p str>,
}

impl<'a> Request<'a> {
    /// The request of `sguard explain`, `sguard policy test` and `sguard policy replay`.
    pub fn of(job: &'a JobOptions, owner: Owner<'a>, now: Timestamp) -> Self {
        let (work_dir, output) = (job.work_dir.as_deref(), job.output.as_deref());
        Self {
            class: job.class.as_deref(),
            account: job.account.as_deref(),
            owner,
            partition: job.partition.as_deref(),
            qos: job.qos.as_deref(),
            time_limit: job.time_limit,
            starts_at: Some(job.starts_at.unwrap_or(now)),
            gpus: job.gpus,
            node_count: job.node_count.max(job.nodes.len() as u64),
            nodes: &job.nodes,
            containers: job.container.as_slice(),
            paths: Paths { work_dir, output, error: None, homes: [job.home.as_deref(), None] },
            ..Self::default()
        }
    }

    pub fn partitions(&self) -> impl Iterator<Item = &'a str> + use<'a> {
        items(self.partition)
    }

    pub(crate) fn qos_names(&self) -> impl Iterator<Item = &'a str> + use<'a> {
        items(self.qos)
    }
}

fn items(list: Option<&str>) -> impl Iterator<Item = &str> {
    list.unwrap_or_default().split(',').filter(|name| !name.is_empty())
}
