//! Keeps pending jobs off the nodes that are not fit for their class, and holds those that this
//! leaves too few. Slurm has no way to close a node to some jobs only.

use std::collections::{BTreeMap, BTreeSet};

use sguard_policy::{Demand, Fitness};
use sguard_slurm_config::{Error, command};
use sguard_types::{ClassName, host_list};

use crate::admin_comment::{self, WAITING};
use crate::queue::asked_nodes;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct WaitingJob {
    /// As scontrol takes it, and for none of its array's tasks that run.
    pub label: String,
    pub class: ClassName,
    pub partition: String,
    count: u64,
    named: Vec<String>,
    excluded: BTreeSet<String>,
    comment: String,
    reason: String,
    is_held: bool,
    is_batch: bool,
}

/// A change that many jobs can have in common.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Steering {
    /// For `scontrol update`, which makes them all at once.
    settings: Vec<String>,
    holds: bool,
    /// With the comment to put back if it fails.
    release: Option<String>,
    /// For an srun or salloc that waits.
    notice: Option<String>,
}

impl WaitingJob {
    pub fn all() -> Result<Vec<Self>, Error> {
        // 22.05 has only a letter for this field, and only a name for the comment.
        let excluded = command::table("bin/squeue", ["%i", "%x"], &["--states=pending"])?;
        let excluded = BTreeMap::from_iter(excluded.into_iter().map(<(_, _)>::from));
        #[rustfmt::skip]
        let fields = [
            "JobArrayID", "Partition", "NumNodes", "ReqNodes", "admin_comment", "Reason", "PriorityLong", "BatchFlag",
        ];
        let read = |[label, partition, count, named, comment, reason, priority, batch]: [String;
                        8]| {
            Some(Self {
                label: for_scontrol(&label)?,
                class: admin_comment::class_in(&comment)?,
                count: count.split('-').next()?.parse().unwrap_or(1),
                named: asked_nodes(&named),
                excluded: BTreeSet::from_iter(asked_nodes(excluded.get(&label)?)),
                // That is also how Slurm shelves a job that no node would do for.
                is_held: priority == "0" && reason != "BadConstraints",
                is_batch: batch != "0",
                partition,
                comment,
                reason,
            })
        };
        let rows = command::table("bin/squeue", fields, &["--states=pending"])?;
        // One that has come between the two questions is there in the next round.
        // Slurm would turn our hold of a job that is just being requeued into an admin's.
        Ok(rows.into_iter().filter_map(read).filter(|job| job.reason != "Cleaning").collect())
    }

    /// Whether it is held until enough nodes are fit for it.
    pub fn lacks_nodes(&self) -> bool {
        admin_comment::note_in(&self.comment).is_some_and(|note| note.starts_with(WAITING))
    }

    /// `None` if all is as it should be. Without `fitness`, it takes back all that it has done.
    pub fn steering(&self, fitness: Option<&Fitness>) -> Option<Steering> {
        let own = &self.excluded - &admin_comment::avoided_in(&self.comment);
        let demand = Demand {
            partition: &self.partition,
            count: self.count,
            named: &self.named,
            excluded: &own,
        };
        let is_noted = self.lacks_nodes();
        // A hold that an admin has put on top of ours stays.
        let is_ours = is_noted && self.reason == "JobHeldUser";
        let mut steering =
            Steering { settings: Vec::new(), holds: false, release: None, notice: None };
        let comment = match fitness.map_or(Ok(BTreeSet::new()), |it| it.steer(demand)) {
            Ok(avoided) => {
                let excluded = &own | &avoided;
                if excluded != self.excluded {
                    steering
                        .settings
                        .push(format!("ExcNodeList={}", host_list::compress(&excluded)));
                }
                steering.release = is_ours.then(|| self.comment.clone());
                let comment = if is_noted {
                    admin_comment::with_note(&self.comment, None)
                } else {
                    self.comment.clone()
                };
                match avoided == admin_comment::avoided_in(&comment) {
                    true => comment,
                    false => admin_comment::with_avoided(&comment, &avoided),
                }
            }
            Err(_) if self.is_held && !is_ours => return None,
            Err(reason) => {
                let note = format!("{WAITING}{}", reason.problem());
                if !is_ours {
                    steering.holds = true;
                    steering.notice = (!self.is_batch).then(|| format!("sguard: job {note}"));
                }
                admin_comment::with_note(&self.comment, Some(&note))
            }
        };
        steering
            .settings
            .extend((comment != self.comment).then(|| format!("AdminComment={comment}")));
        Some(steering).filter(|it| it.holds || !it.settings.is_empty())
    }
}

impl Steering {
    pub fn apply(&self, labels: &[String]) -> Result<(), Error> {
        let update = |jobs: &str, settings: &[String]| {
            let jobs = format!("JobId={jobs}");
            let words = ["update", &jobs].into_iter().chain(settings.iter().map(String::as_str));
            command::run("bin/scontrol", &Vec::from_iter(words)).map(drop)
        };
        let jobs = labels.join(",");
        let held = self.holds.then(|| command::run("bin/scontrol", &["uhold", &jobs])).transpose();
        let updated = if self.settings.is_empty() { Ok(()) } else { update(&jobs, &self.settings) };
        // scontrol goes on past a job that has left. One that is released too early only comes back.
        if let Some(before) = &self.release
            && let Err(error) = command::run("bin/scontrol", &["release", &jobs])
        {
            let _ = update(&jobs, &[format!("AdminComment={before}")]);
            return Err(error);
        }
        for (label, line) in labels.iter().filter_map(|it| Some((it, self.notice.as_ref()?))) {
            // Being told is a courtesy.
            let _ = command::run("bin/scontrol", &["notify", label, line]);
        }
        held.and(updated)
    }
}

/// squeue adds an array's throttle, and can write its tasks with a stride. scontrol takes neither.
fn for_scontrol(label: &str) -> Option<String> {
    let Some((job, tasks)) = label.split_once("_[") else { return Some(label.to_owned()) };
    let tasks = tasks.split(['%', ']']).next()?;
    let Some((range, stride)) = tasks.split_once(':') else {
        return Some(format!("{job}_[{tasks}]"));
    };
    let (first, last) = range.split_once('-')?;
    let each = (first.parse::<u32>().ok()?..=last.parse().ok()?).step_by(stride.parse().ok()?);
    Some(format!("{job}_[{}]", Vec::from_iter(each.map(|it| it.to_string())).join(",")))
}
