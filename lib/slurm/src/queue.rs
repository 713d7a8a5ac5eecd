//! Jobs in the queue, as squeue shows them. Names, comments and paths are never asked for.

use std::collections::BTreeMap;

use jiff::Timestamp;
use sguard_slurm_config::tres::Asked;
use sguard_types::text::printable;
use sguard_types::{ClassName, JobId, TimeLimit, host_list};

use crate::Error;
use crate::command::{self, given};
use crate::comment::{CLASS, Comment};

/// squeue shows these in place of RUNNING, and `--states=running` then leaves the job out. Any user
/// can have their job called STOPPED, with `scancel --signal=STOP`.
const RUNNING_TOO: [&str; 3] = ["STOPPED", "SIGNALING", "RESIZING"];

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
    /// Those that it has been given or, until then, those that it names.
    pub nodes: Vec<String>,
    pub time_limit: Option<TimeLimit>,
    pub started_at: Option<Timestamp>,
    pub admin_comment: Comment,
    /// Slurm keeps other jobs off its nodes.
    pub is_alone: bool,
    pub is_batch: bool,
    pub may_requeue: bool,
    pub restarts: u32,
    /// The first part of its heterogeneous job.
    pub(crate) leader: Option<JobId>,
    pub gpus_asked: u64,
    pub node_count: u64,
}

impl QueueEntry {
    pub fn of(job: JobId) -> Result<Self, Error> {
        Self::named(&job.to_string())
    }

    /// By its id or its label.
    pub fn named(name: &str) -> Result<Self, Error> {
        let is_meant = |entry: &Self| entry.label == name || entry.id.to_string() == name;
        let found = Self::under(name)?.find(is_meant);
        found.ok_or_else(|| Error::NoSuchJob(printable(name, 64)))
    }

    /// As they are now, all parts of its heterogeneous job, or else the job alone.
    pub(crate) fn parts(&self) -> Result<Vec<Self>, Error> {
        match self.leader {
            Some(leader) => Ok(Self::under(&leader.to_string())?.collect()),
            None => Ok(vec![Self::of(self.id)?]),
        }
    }

    fn under(name: &str) -> Result<impl Iterator<Item = Self> + use<>, Error> {
        Ok(Self::list(&["--states=all", &format!("--jobs={name}")])?.into_iter())
    }

    /// Every job that is waiting or running.
    pub fn unfinished() -> Result<Vec<Self>, Error> {
        // Only without `--states` does squeue go by a job's state, whatever flags it has.
        let mut jobs = Self::list(&[])?;
        jobs.retain(|job| !["COMPLETING", "STAGE_OUT"].contains(&job.state.as_str()));
        Ok(jobs)
    }

    /// Every job that holds nodes.
    pub fn placed() -> Result<Vec<Self>, Error> {
        Self::list(&[&running_or("configuring,suspended,completing")])
    }

    /// How many jobs of each class are in each state. Each task of an array counts.
    pub fn census() -> Result<BTreeMap<(Option<ClassName>, String), u64>, Error> {
        let options = ["--array", &running_or("pending,suspended")];
        let mut counts = BTreeMap::new();
        let rows = command::table("bin/squeue", ["admin_comment", "State"], &options)?;
        for [comment, state] in rows {
            *counts
                .entry((Comment::new(comment).get(CLASS), plain(state).to_lowercase()))
                .or_default() += 1;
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

    /// Only a cell that Slurm itself has written can make it fail.
    fn read(row: [String; 25]) -> Option<Self> {
        let [id, label, leader, state, uid, account, partition, qos, rest @ ..] = row;
        let [nodes, named_nodes, time_limit, start, comment, sharing, exclusive, rest @ ..] = rest;
        let [batch, requeue, rest @ ..] = rest;
        let [per_job, per_node, per_socket, per_task, node_count, sockets, tasks, restarts] = &rest;
        let count = |cell: &str| cell.parse().unwrap_or(0);
        let (nodes_asked, sockets_per_node, tasks) =
            (count(node_count), count(sockets), count(tasks));
        let asked = Asked {
            per_job,
            per_node,
            per_socket,
            per_task,
            nodes: nodes_asked,
            sockets_per_node,
            tasks,
        };
        Some(Self {
            id: id.parse().ok()?,
            uid: uid.parse().ok()?,
            account: given(&account).map(String::from),
            qos: given(&qos).map(String::from),
            nodes: match given(&nodes) {
                Some(given) => host_list::expand(given).ok()?,
                None => asked_nodes(&named_nodes),
            },
            // squeue writes INVALID for a limit of more than a year.
            time_limit: match time_limit.as_str() {
                "INVALID" => Some(TimeLimit::Minutes(365 * 1440 + 1)),
                limit => limit.parse().ok(),
            },
            started_at: start.parse().ok().and_then(|second| Timestamp::from_second(second).ok()),
            admin_comment: Comment::new(given(&comment).unwrap_or_default()),
            // Before 26.05 squeue leaves Exclusive empty. Since, OverSubscribe is NO for most jobs.
            is_alone: match exclusive.as_str() {
                "" => sharing == "NO",
                how => ["NODE", "TOPO"].contains(&how),
            },
            is_batch: batch != "0",
            may_requeue: requeue != "0",
            restarts: restarts.parse().unwrap_or(0),
            leader: leader.parse().ok(),
            gpus_asked: asked.gpus(),
            node_count: nodes_asked,
            label,
            state: plain(state),
            partition,
        })
    }

    pub fn class(&self) -> Option<ClassName> {
        self.admin_comment.get(CLASS)
    }

    pub fn is_pending(&self) -> bool {
        self.state == "PENDING"
    }

    pub fn is_off_its_nodes(&self) -> bool {
        self.is_pending() || self.state == "COMPLETING"
    }
}

fn running_or(others: &str) -> String {
    format!("--states={others},running,{}", RUNNING_TOO.join(","))
}

fn plain(state: String) -> String {
    if RUNNING_TOO.contains(&state.as_str()) { "RUNNING".into() } else { state }
}

/// A list as a user wrote it. One that makes no sense counts as a single node, which no class has.
pub(crate) fn asked_nodes(list: &str) -> Vec<String> {
    host_list::expand(given(list).unwrap_or_default()).unwrap_or_else(|_| vec![printable(list, 64)])
}
