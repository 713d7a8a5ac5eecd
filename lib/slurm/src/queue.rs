//! Jobs in the queue, as squeue shows them. A job's name and its user's comment are never read.

use std::collections::BTreeMap;
use std::path::PathBuf;

use jiff::Timestamp;
use sguard_slurm_config::tres::Asked;
use sguard_types::text::printable;
use sguard_types::{ClassName, JobId, Sharing, TimeLimit, host_list};

use crate::Error;
use crate::array::{EACH_TASK, family_of};
use crate::command::{self, given};
use crate::comment::{CLASS, Comment};

/// squeue shows these states in place of RUNNING, and `--states=running` then leaves the job out.
/// Any user can put their job in STOPPED, with `scancel --signal=STOP`.
const RUNNING_ALIASES: [&str; 3] = ["STOPPED", "SIGNALING", "RESIZING"];
/// The other states in which a job holds nodes.
const PLACED: &str = "configuring,suspended,completing";

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct QueueEntry {
    pub id: JobId,
    /// Such as `12_3` or `12+1`. To scontrol, a plain id can mean a whole array.
    pub label: String,
    pub state: String,
    pub uid: u32,
    pub account: Option<String>,
    pub partition: String,
    pub qos: Option<String>,
    /// The job's allocated nodes or, until it has any, the nodes that it asks for by name.
    pub nodes: Vec<String>,
    pub time_limit: Option<TimeLimit>,
    pub started_at: Option<Timestamp>,
    pub admin_comment: Comment,
    pub sharing: Sharing,
    pub is_batch: bool,
    pub may_requeue: bool,
    pub restarts: u32,
    /// The first part of the heterogeneous job that this job belongs to.
    pub(crate) leader: Option<JobId>,
    pub gpus_asked: u64,
    pub node_count: u64,
}

impl QueueEntry {
    pub fn of(job: JobId) -> Result<Self, Error> {
        Self::named(&job.to_string())
    }

    pub fn named(name: &str) -> Result<Self, Error> {
        let is_meant = |entry: &Self| entry.label == name || entry.id.to_string() == name;
        let found = Self::matching(name)?.into_iter().find(is_meant);
        found.ok_or_else(|| Error::NoSuchJob(printable(name, 64)))
    }

    /// Reads all parts of a heterogeneous job afresh, or the job itself if it has no parts.
    pub(crate) fn parts(&self) -> Result<Vec<Self>, Error> {
        match self.leader {
            Some(leader) => Self::matching(&leader.to_string()),
            None => Ok(vec![Self::of(self.id)?]),
        }
    }

    /// The job, or each task or part of it that slurmctld still knows.
    pub fn all_named(name: &str) -> Result<Vec<Self>, Error> {
        match Self::matching(name) {
            Err(error) if error.is_about_unknown_job() => Ok(Vec::new()),
            found => found,
        }
    }

    fn matching(name: &str) -> Result<Vec<Self>, Error> {
        Self::list(&["--states=all", &format!("--jobs={name}")])
    }

    /// Every job that is waiting or running.
    pub fn unfinished() -> Result<Vec<Self>, Error> {
        // With `--states`, squeue would go by a job's flags instead of its base state.
        let mut jobs = Self::list(&[])?;
        jobs.retain(|job| !["COMPLETING", "STAGE_OUT"].contains(&job.state.as_str()));
        Ok(jobs)
    }

    /// Every job that holds nodes.
    pub fn placed() -> Result<Vec<Self>, Error> {
        Self::list(&[&running_or(PLACED)])
    }

    /// The user's jobs that hold a shell node.
    pub fn sessions_of(uid: u32) -> Result<Vec<Self>, Error> {
        let mut jobs = Self::list(&[&running_or(PLACED), &format!("--user={uid}")])?;
        jobs.retain(|job| job.partition == sguard_types::SHELL_PARTITION);
        Ok(jobs)
    }

    /// `None` if the job holds no nodes.
    pub fn if_placed(job: JobId) -> Result<Option<Self>, Error> {
        match Self::list(&[&running_or(PLACED), &format!("--jobs={job}")]) {
            Err(error) if error.is_about_unknown_job() => Ok(None),
            found => Ok(found?.into_iter().find(|entry| entry.id == job)),
        }
    }

    /// How many jobs of each class are in each state. Each task of an array counts.
    pub fn count_by_class_and_state() -> Result<BTreeMap<(Option<ClassName>, String), u64>, Error> {
        let options = [EACH_TASK, &running_or("pending,suspended")];
        let mut counts = BTreeMap::new();
        let rows = command::table("bin/squeue", ["admin_comment", "State"], &options)?;
        for [comment, state] in rows {
            let key = (Comment::new(comment).get(CLASS), running_if_alias(state).to_lowercase());
            *counts.entry(key).or_default() += 1;
        }
        Ok(counts)
    }

    fn list(options: &[&str]) -> Result<Vec<Self>, Error> {
        #[rustfmt::skip]
        let fields = [
            "JobID", "JobArrayID", "HetJobID", "State", "UserID", "Account", "Partition", "QOS",
            "NodeList", "ReqNodes", "TimeLimit", "StartTime", "admin_comment", "OverSubscribe", "Exclusive",
            "BatchFlag", "Requeue",
            "tres-per-job", "tres-per-node", "tres-per-socket", "tres-per-task", "NumNodes", "Sockets",
            "NumTasks", "RestartCnt",
        ];
        let rows = command::table("bin/squeue", fields, options)?;
        let jobs: Option<_> = rows.into_iter().map(Self::read).collect();
        jobs.ok_or_else(|| command::unreadable("bin/squeue"))
    }

    /// Fails only on a cell that Slurm writes, so that no user can make the queue unreadable.
    fn read(row: [String; 25]) -> Option<Self> {
        let [id, label, leader, state, uid, account, partition, qos, rest @ ..] = row;
        let [placed, named, time_limit, start, comment, sharing, exclusive, rest @ ..] = rest;
        let [batch, requeue, per_job, per_node, per_socket, per_task, rest @ ..] = &rest;
        let [counts @ .., restarts] = rest;
        let [nodes, sockets_per_node, tasks] = counts.each_ref().map(|it| it.parse().unwrap_or(0));
        let asked =
            Asked { per_job, per_node, per_socket, per_task, nodes, sockets_per_node, tasks };
        Some(Self {
            id: id.parse().ok()?,
            uid: uid.parse().ok()?,
            account: given(&account).map(String::from),
            qos: given(&qos).map(String::from),
            nodes: match given(&placed) {
                Some(given) => host_list::expand(given).ok()?,
                None => asked_nodes(&named),
            },
            // squeue writes INVALID for a limit of more than a year.
            time_limit: match time_limit.as_str() {
                "INVALID" => Some(TimeLimit::Minutes(365 * 1440 + 1)),
                limit => limit.parse().ok(),
            },
            started_at: start.parse().ok().and_then(|second| Timestamp::from_second(second).ok()),
            admin_comment: Comment::new(given(&comment).unwrap_or_default()),
            // Before 26.05 Exclusive is empty. From 26.05 on, OverSubscribe is NO for most jobs.
            sharing: match (exclusive.as_str(), sharing.as_str()) {
                ("", "NO") | ("NODE" | "TOPO", _) => Sharing::None,
                ("", "MCS") | ("MCS", _) => Sharing::ByLabel,
                _ => Sharing::Any,
            },
            is_batch: batch != "0",
            may_requeue: requeue != "0",
            restarts: restarts.parse().unwrap_or(0),
            leader: leader.parse().ok(),
            gpus_asked: asked.gpus(),
            node_count: nodes,
            label,
            state: running_if_alias(state),
            partition,
        })
    }

    pub fn class(&self) -> Option<ClassName> {
        self.admin_comment.get(CLASS)
    }

    /// The id that an array's tasks, or a heterogeneous job's parts, have in common.
    pub fn family(&self) -> Option<JobId> {
        family_of(&self.label)
    }

    pub fn is_pending(&self) -> bool {
        self.state == "PENDING"
    }

    /// Whether the job's tasks have yet to run, or to end.
    pub fn may_still_write(&self) -> bool {
        let states = ["PENDING", "CONFIGURING", "RUNNING", "SUSPENDED", "COMPLETING", "REQUEUED"];
        states.contains(&self.state.as_str())
    }

    pub fn is_off_its_nodes(&self) -> bool {
        self.is_pending() || self.state == "COMPLETING"
    }
}

pub(crate) fn running_or(others: &str) -> String {
    format!("--states={others},running,{}", RUNNING_ALIASES.join(","))
}

fn running_if_alias(state: String) -> String {
    if RUNNING_ALIASES.contains(&state.as_str()) { "RUNNING".into() } else { state }
}

/// Expands a user's node list. An invalid list counts as one node, which no class allows.
pub(crate) fn asked_nodes(list: &str) -> Vec<String> {
    host_list::expand(given(list).unwrap_or_default()).unwrap_or_else(|_| vec![printable(list, 64)])
}

/// The nodes of all parts of a heterogeneous job. Slurm tells a prolog only those of its own part.
pub fn nodes_of_all_parts(job: JobId) -> Result<Vec<String>, Error> {
    let options = ["--states=all", &format!("--jobs={job}")];
    let rows = command::table("bin/squeue", ["JobID", "HetJobID", "NodeList"], &options)?;
    // The id of an array's last task also stands for the others.
    let own = rows.into_iter().filter(|[id, leader, _]| [id, leader].contains(&&job.to_string()));
    let nodes = own.flat_map(|[.., nodes]| host_list::expand(given(&nodes).unwrap_or_default()));
    Ok(nodes.flatten().collect())
}

/// The directory in which a batch job starts. Its name can hold sensitive data: never record it.
pub fn work_dir_of(job: JobId) -> Result<PathBuf, Error> {
    // The id of an array's last task also stands for the others, which share its directory.
    let shown =
        command::stdout("bin/squeue", &["--noheader", "--format=%Z", &format!("--jobs={job}")])?;
    shown.lines().next().map(PathBuf::from).ok_or_else(|| command::unreadable("bin/squeue"))
}

/// A batch job's output and error files, with Slurm's patterns filled in. Never record them.
pub fn outputs_of(job: JobId) -> Result<Vec<PathBuf>, Error> {
    let shown = command::stdout("bin/scontrol", &["show", "job", &job.to_string()])?;
    // The id of an array's last task also stands for the others.
    let own = shown.split("\n\n").find(|record| record.starts_with(&format!("JobId={job} ")));
    let value = |key| own?.lines().find_map(|line| line.trim_start().strip_prefix(key));
    let files = ["StdOut=", "StdErr="].into_iter().filter_map(value).filter_map(given);
    let mut files = Vec::from_iter(files.map(PathBuf::from));
    files.dedup();
    Ok(files)
}
