//! A compute node, as Slurm sees it.

use std::collections::BTreeMap;
use std::fmt;
use std::path::PathBuf;
use std::sync::Mutex;

use sguard_sys::child::Limits;
use sguard_types::drain::{Change, NodeState, Reason};
use sguard_types::{JobId, Run, host_list};

use crate::{Error, command, given, script_env};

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

/// Each job on a node, with the earliest of its runs that may still be there.
pub struct Jobs(BTreeMap<JobId, u32>);

impl Jobs {
    pub fn includes(&self, run: Run) -> bool {
        self.0.get(&run.job).is_some_and(|&earliest| earliest <= run.restart)
    }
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

    /// The jobs that hold this node, those in their prolog or epilog included.
    pub fn jobs(&self) -> Result<Jobs, Error> {
        let fields = ["JobID", "RestartCnt", "State"];
        let read = |[job, restart, state]: [String; 3]| {
            // Slurm counts a restart as soon as the run before it begins to end.
            let is_ending = state == "COMPLETING";
            Some((job.parse().ok()?, restart.parse::<u32>().ok()?.saturating_sub(is_ending.into())))
        };
        let rows = command::table("bin/squeue", fields, &["--nodelist", &self.0])?;
        let jobs: Option<_> = rows.into_iter().map(read).collect();
        jobs.map(Jobs).ok_or(command::unreadable("bin/squeue"))
    }

    /// Every node that is in a partition. This is slow on a large cluster.
    pub fn all() -> Result<BTreeMap<String, NodeState>, Error> {
        states(&["--Node"])
    }

    pub fn is_drained(&self) -> Result<bool, Error> {
        Ok(self.state()?.is("drain"))
    }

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
        // Two threads could otherwise read the same reason, and one's addition would be lost.
        static LOCK: Mutex<()> = Mutex::new(());
        let _lock = LOCK.lock();
        let (change, answer) = decide(&self.state()?)?;
        match change {
            Change::None => {}
            Change::Undrain => Self::undrain_all(std::slice::from_ref(&self.0))?,
            Change::Drain(reason) => {
                let (node, reason) = (format!("NodeName={self}"), format!("Reason={reason}"));
                command::scontrol(&["update", &node, "State=DRAIN", &reason])?;
            }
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
        self.update_drain(|state| {
            let mut reason = state.parsed();
            Ok(match reason.names(fault) {
                _ if state.is_out_by_others() => (Change::None, Drained::ByOthers),
                true if state.is_out() => (Change::None, Drained::Already),
                true => (Change::Drain(reason), Drained::Now),
                false => {
                    reason.add(Reason::entry(fault, detail));
                    (Change::Drain(reason), Drained::Now)
                }
            })
        })
    }
}

fn states(options: &[&str]) -> Result<BTreeMap<String, NodeState>, Error> {
    let fields = ["NodeList", "StateComplete", "Reason", "TimeStamp", "Comment", "PartitionName"];
    let mut states = BTreeMap::new();
    // A node has one row for each of its partitions.
    for row in command::table("bin/sinfo", fields, options)? {
        let [node, flags, reason, since, comment, partition] = row;
        let (since, comment) = (since.parse().ok(), given(&comment).unwrap_or_default().into());
        let new = NodeState { flags, reason, since, comment, partitions: [].into() };
        states.entry(node).or_insert(new).partitions.insert(partition);
    }
    Ok(states)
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
