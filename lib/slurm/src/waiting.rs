//! Pending jobs that have a class, and changes to many of them with one command.

use std::collections::{BTreeMap, BTreeSet};

use sguard_types::{ClassName, JobId, host_list};

use crate::array::{EACH_TASK, family_of, join_equal_tasks};
use crate::comment::{AVOIDED, CLASS, Comment};
use crate::queue::{asked_nodes, running_or};
use crate::{Error, command, given};

/// A pending job, or those tasks of an array that are alike.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct WaitingJob {
    /// The job's name for scontrol, such as `12` or `12_[1-3,7]`.
    pub label: String,
    /// The id that an array's tasks, or a heterogeneous job's parts, have in common.
    pub family: JobId,
    pub class: ClassName,
    pub uid: u32,
    pub account: Option<String>,
    pub partition: String,
    pub node_count: u64,
    pub required_nodes: Vec<String>,
    pub excluded_nodes: BTreeSet<String>,
    pub admin_comment: Comment,
    pub is_pending: bool,
    /// The job must not be changed for the moment, as it is just starting or being requeued.
    pub is_in_transit: bool,
    pub is_held: bool,
    /// Its owner may release the hold. sguard's own holds are of this kind.
    pub has_user_hold: bool,
    pub is_batch: bool,
}

impl WaitingJob {
    /// Also lists a job that has started, if it still avoids nodes or has a note that it waits.
    pub fn all() -> Result<Vec<Self>, Error> {
        // In 22.05 the excluded nodes have only a format letter, and the comment only a field name.
        let excluded =
            command::table("bin/squeue", ["%i", "%x"], &["--states=pending", EACH_TASK])?;
        let excluded = BTreeMap::from_iter(excluded.into_iter().map(<(_, _)>::from));
        #[rustfmt::skip]
        let fields = [
            "JobArrayID", "UserID", "Account", "Partition", "NumNodes", "ReqNodes", "admin_comment",
            "State", "Reason", "PriorityLong", "BatchFlag",
        ];
        let read = |(label, (cells, excluded)): (String, ([String; 10], Option<&String>))| {
            let [uid, account, partition, count, required, comment, rest @ ..] = cells;
            let [state, reason, priority, batch] = rest;
            let (admin_comment, is_pending) = (Comment::new(comment), state == "PENDING");
            let was_released = admin_comment.lacks_nodes();
            // Slurm would turn our hold of a job that is being requeued into an admin's hold.
            let is_requeued = reason == "Cleaning" || state == "COMPLETING";
            Some(Self {
                // The controller's prolog is rewriting the comment of a job that we have released.
                is_in_transit: is_requeued || (state == "CONFIGURING" && was_released),
                family: family_of(&label)?,
                class: admin_comment.get(CLASS)?,
                uid: uid.parse().ok()?,
                account: given(&account).map(String::from),
                node_count: count.split('-').next()?.parse().unwrap_or(1),
                required_nodes: asked_nodes(&required),
                // A job that was submitted between the two commands is listed next time.
                excluded_nodes: match is_pending {
                    true => BTreeSet::from_iter(asked_nodes(excluded?)),
                    false => BTreeSet::new(),
                },
                label,
                // Slurm also gives priority 0 to a job whose constraints no node meets.
                is_held: priority == "0" && reason != "BadConstraints",
                has_user_hold: reason == "JobHeldUser",
                is_batch: batch != "0",
                is_pending,
                partition,
                admin_comment,
            })
            .filter(|it| is_pending || it.admin_comment.is_waiting() || it.avoids_nodes())
        };
        let states = running_or("pending,configuring,suspended,completing");
        let rows = command::table("bin/squeue", fields, &[&states, EACH_TASK])?;
        let rows = rows.into_iter().map(|[label, cells @ ..]| {
            let excluded = excluded.get(&label);
            (label, (cells, excluded))
        });
        Ok(join_equal_tasks(rows).into_iter().filter_map(read).collect())
    }

    /// Whether sguard has added to the job's excluded nodes. They come back with it after a requeue.
    pub fn avoids_nodes(&self) -> bool {
        self.admin_comment.get(AVOIDED).is_some_and(|nodes| !nodes.is_empty())
    }
}

/// A change that many pending jobs can have in common. A field that is `None` stays as it is.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct WaitingJobUpdate {
    pub excluded_nodes: Option<BTreeSet<String>>,
    pub admin_comment: Option<Comment>,
    /// Needs `admin_comment` with the note that the job waits. The job_submit plugin knows the
    /// request by that note. It makes the hold a user hold, or refuses it if the job has started.
    pub hold: bool,
    pub release: bool,
    /// A line for the srun or salloc that waits for each job.
    pub notice: Option<String>,
}

impl WaitingJobUpdate {
    pub fn apply(&self, labels: &[String]) -> Result<(), Error> {
        let jobs = labels.join(",");
        let updated = self.set_fields(&jobs);
        // After any other error, such as for a job that has left the queue, scontrol has still
        // changed the other jobs.
        if updated.as_ref().is_err_and(Error::is_unanswered) {
            return updated;
        }
        if self.release {
            command::scontrol(&["release", &jobs])?;
        }
        for (label, line) in labels.iter().filter_map(|it| Some((it, self.notice.as_ref()?))) {
            // The AdminComment has the same text, so a lost notice does no harm.
            let _ = command::scontrol(&["notify", label, line]);
        }
        updated
    }

    /// Uses one command, so that the fields always agree.
    fn set_fields(&self, jobs: &str) -> Result<(), Error> {
        let (nodes, comment) = (self.excluded_nodes.as_ref(), self.admin_comment.as_ref());
        let settings = [
            nodes.map(|nodes| format!("ExcNodeList={}", host_list::compress(nodes))),
            comment.map(|comment| format!("AdminComment={}", comment.as_str())),
            self.hold.then(|| "Priority=0".into()),
        ];
        let settings = Vec::from_iter(settings.iter().filter_map(Option::as_deref));
        if settings.is_empty() {
            return Ok(());
        }
        command::scontrol(&[&["update", &format!("JobId={jobs}")], &settings[..]].concat())
    }
}
