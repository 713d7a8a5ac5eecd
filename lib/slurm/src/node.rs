//! A compute node, as Slurm sees it.

use std::collections::BTreeMap;
use std::fmt;
use std::path::PathBuf;

use sguard_state::{files, paths};
use sguard_sys::child::Limits;
use sguard_types::drain::{Change, NodeState, Reason};
use sguard_types::{Run, host_list};

use crate::{Comment, Error, command, given, script_env};

/// Slurm's reason for the drain of a node that was told to launch a job which it already runs.
pub const DUPLICATE_JOB: &str = "Duplicate jobid";

/// A node's name in slurm.conf.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Node(String);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Drained {
    Now,
    Already,
    /// Somebody else drained the node, and their reason stays.
    ByOthers,
}

impl Node {
    pub fn named(name: &str) -> Self {
        Self(name.to_owned())
    }

    /// The node whose slurmd runs this prolog or epilog.
    pub fn of_script() -> Result<Self, Error> {
        script_env::required("SLURMD_NODENAME").map(Self)
    }

    /// The node that slurm.conf places on this host, if any.
    pub fn of_this_host() -> Result<Option<Self>, Error> {
        let aliases = command::stdout("bin/scontrol", &["show", "aliases"])?;
        Ok(aliases.split_whitespace().next().map(Self::named))
    }

    pub fn name(&self) -> &str {
        &self.0
    }

    /// Whether the run holds this node, if only for its prolog or epilog.
    pub fn has_run(&self, run: Run) -> Result<bool, Error> {
        // squeue fetches every job unless it is given just one, and with `--nodelist` every node too.
        let fields = ["JobID", "RestartCnt", "State", "NodeList"];
        let rows = match command::table("bin/squeue", fields, &[&format!("--jobs={}", run.job)]) {
            Err(error) if error.is_about_unknown_job() => return Ok(false),
            rows => rows?,
        };
        // The id can also stand for the other tasks of an array, or parts of a heterogeneous job.
        let own = rows.into_iter().find(|[job, ..]| *job == run.job.to_string());
        let Some([_, restarts, state, nodes]) = own else { return Ok(false) };
        let nodes = host_list::expand(given(&nodes).unwrap_or_default());
        let (Ok(restarts), Ok(nodes)) = (restarts.parse::<u32>(), nodes) else {
            return Err(command::unreadable("bin/squeue"));
        };
        // Slurm counts a restart as soon as the run before it begins to end.
        let earliest = restarts.saturating_sub((state == "COMPLETING").into());
        Ok(earliest <= run.restart && nodes.contains(&self.0))
    }

    /// Every node that is in a partition. This is slow on a large cluster.
    pub fn all() -> Result<BTreeMap<String, NodeState>, Error> {
        states(&["--Node"])
    }

    pub fn is_drained(&self) -> Result<bool, Error> {
        Ok(self.state()?.is("drain"))
    }

    /// An idle node can be `mixed`: slurmctld counts busy CPUs only when asked for all nodes.
    pub fn state(&self) -> Result<NodeState, Error> {
        states(&["--Node", "-n", &self.0])?.remove(&self.0).ok_or_else(|| {
            let cause = format!("it knows no node \"{self}\" in any partition");
            Error::Command { program: "bin/sinfo", cause }
        })
    }

    /// Reads the node's state, makes the change that `decide` returns for it, and returns the `T`.
    pub fn update_drain<T>(
        &self,
        decide: impl FnOnce(&NodeState) -> Result<(Change, T), Error>,
    ) -> Result<T, Error> {
        self.update(|state, _| decide(state))
    }

    /// Like [`Self::update_drain`], and `decide` can also edit the node's Comment.
    pub fn update<T>(
        &self,
        decide: impl FnOnce(&NodeState, &mut Comment) -> Result<(Change, T), Error>,
    ) -> Result<T, Error> {
        // The daemon and an epilog could otherwise read the same text, and one's addition would be
        // lost. A drain must not fail for want of the lock.
        let _lock = files::open_or_create(paths::NODE_LOCK.as_ref()).inspect(|it| _ = it.lock());
        let state = self.state()?;
        let mut comment = Comment::new(state.comment.as_str());
        let (change, answer) = decide(&state, &mut comment)?;
        let mut settings = match change {
            Change::None => Vec::new(),
            Change::Undrain => vec!["State=UNDRAIN".into()],
            Change::Drain(reason) => vec!["State=DRAIN".into(), format!("Reason={reason}")],
        };
        if comment.as_str() != state.comment {
            settings.push(format!("Comment={}", comment.as_str()));
        }
        if !settings.is_empty() {
            let (node, settings) =
                (format!("NodeName={self}"), settings.iter().map(String::as_str));
            command::scontrol(&Vec::from_iter(["update", &node].into_iter().chain(settings)))?;
        }
        Ok(answer)
    }

    /// Unlike `RESUME`, `UNDRAIN` does not bring back a node that is down.
    pub fn undrain_all(names: &[String]) -> Result<(), Error> {
        names.chunks(1000).try_for_each(|names| {
            let nodes = format!("NodeName={}", names.join(","));
            command::scontrol(&["update", &nodes, "State=UNDRAIN"])
        })
    }

    /// Drains the node with the reason `sguard: {fault}{detail}`. Called again for the same
    /// `fault`, it changes nothing; another fault is added to the reason.
    pub fn drain(&self, fault: &str, detail: &str) -> Result<Drained, Error> {
        self.update_drain(|state| Ok(add_fault(state, fault, detail)))
    }
}

fn add_fault(state: &NodeState, fault: &str, detail: &str) -> (Change, Drained) {
    let mut reason = state.parsed();
    // sguard-controld lifts this drain of Slurm's, so it would not keep a faulty node out.
    let may_be_lifted = reason.foreign.as_deref() == Some(DUPLICATE_JOB);
    if state.is_out_by_others() && !may_be_lifted {
        return (Change::None, Drained::ByOthers);
    }
    if !reason.names(fault) {
        reason.add(Reason::entry(fault, detail));
    } else if state.is_out() {
        return (Change::None, Drained::Already);
    }
    (Change::Drain(reason), Drained::Now)
}

fn states(options: &[&str]) -> Result<BTreeMap<String, NodeState>, Error> {
    let fields = ["NodeList", "PartitionName", "StateComplete", "Reason", "TimeStamp", "Comment"];
    let mut states = BTreeMap::new();
    for [node, partition, state @ ..] in command::table("bin/sinfo", fields, options)? {
        add_state(&mut states, &node, &partition, state);
    }
    Ok(states)
}

/// Takes in one row of sinfo's. A node has a row for each of its partitions.
pub(crate) fn add_state(
    states: &mut BTreeMap<String, NodeState>,
    node: &str,
    partition: &str,
    [flags, reason, since, comment]: [String; 4],
) {
    let (since, comment) = (since.parse().ok(), given(&comment).unwrap_or_default().into());
    let new = NodeState { flags, reason, since, comment, partitions: [].into() };
    states.entry(node.to_owned()).or_insert(new).partitions.insert(partition.to_owned());
}

impl fmt::Display for Node {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

/// The device files of each GPU, in the order in which `SLURM_JOB_GPUS` counts. Only slurmd knows
/// that order: it merges gres.conf with what it detects, and sorts the result. A MIG instance has
/// several files.
pub fn gpu_device_files(node: &Node) -> Result<Vec<Vec<PathBuf>>, Error> {
    let mut slurmd = command::prepared("sbin/slurmd");
    // slurmd asks the driver, which hangs on a GPU that has failed.
    let output = Limits::seconds(60).output(slurmd.args(["-G", "-N", node.name()]));
    let output = command::checked("sbin/slurmd", output)?;
    let shown = String::from_utf8_lossy(&output.stderr);
    let mut gpus = Vec::new();
    for line in shown.lines().filter(|line| line.contains("Gres Name=gpu ")) {
        let field = |key| line.split(' ').find_map(|word| word.strip_prefix(key));
        let Some(files) = field("File=") else { continue };
        // A range such as /dev/nvidia[0-3] is a host list to Slurm.
        let files = host_list::expand(files).map_err(|_| command::unreadable("sbin/slurmd"))?;
        let files = files.into_iter().map(PathBuf::from);
        match field("Count=") {
            Some("1") => gpus.push(files.collect()),
            _ => gpus.extend(files.map(|file| vec![file])),
        }
    }
    Ok(gpus)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_fault_is_added_to_slurms_drain_for_a_duplicate_job_but_not_to_an_admins() {
        let after = |reason: &str| {
            let (flags, reason) = ("idle+drain".into(), reason.into());
            match add_fault(&NodeState { flags, reason, ..Default::default() }, "wipe", ": GPU0") {
                (Change::Drain(reason), _) => Ok(reason.to_string()),
                (_, drained) => Err(drained),
            }
        };
        let both = "Duplicate jobid; sguard: wipe: GPU0";
        assert_eq!(after(DUPLICATE_JOB), Ok(both.into()));
        assert_eq!(after(both), Err(Drained::Already));
        assert_eq!(after("new fans"), Err(Drained::ByOthers));
    }
}
