//! A compute node, as slurmctld sees it.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Mutex;

use sguard_policy::text::printable;

use crate::{Error, JobId, Run, command};

const PREFIX: &str = "sguard: ";
/// Slurm's own reasons after our prolog or epilog was killed, or could not reach it. No admin gave them.
const SLURMS_OWN: [&str; 2] = ["Prolog error", "Epilog error"];

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Node(String);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Drained {
    /// The node's reason now names the fault.
    Now,
    /// It already did.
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

    /// The one whose slurmd runs this prolog or epilog.
    pub fn of_script() -> Result<Self, Error> {
        std::env::var("SLURMD_NODENAME")
            .map(Self)
            .map_err(|_| Error::Environment("SLURMD_NODENAME"))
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
        let read = |row: Option<[String; 3]>| {
            let [job, restart, state] = row?;
            // Slurm counts a restart as soon as the run before it begins to end.
            let restart =
                restart.parse::<u32>().ok()?.saturating_sub((state == "COMPLETING").into());
            Some((job.parse().ok()?, restart))
        };
        let rows = command::table("bin/squeue", fields, &["--nodelist", &self.0])?;
        let jobs: Option<_> = rows.into_iter().map(read).collect();
        jobs.map(Jobs).ok_or(command::unreadable("bin/squeue"))
    }

    /// The nodes whose reason for being out of service holds `text`, each with that reason.
    pub fn with_reason(text: &str) -> Result<BTreeMap<String, String>, Error> {
        let rows = command::table("bin/sinfo", ["NodeList", "Reason"], &["--Node"])?;
        Ok(rows
            .into_iter()
            .flatten()
            .filter(|[_, reason]| reason.contains(text))
            .map(Into::into)
            .collect())
    }

    pub fn is_drained(&self) -> Result<bool, Error> {
        Ok(self.state()?.0.contains("drain"))
    }

    /// Its state with all flags, and its reason.
    fn state(&self) -> Result<(String, String), Error> {
        let rows =
            command::table("bin/sinfo", ["StateComplete", "Reason"], &["--Node", "-n", &self.0])?;
        rows.into_iter().flatten().next().map(Into::into).ok_or_else(|| {
            let cause = format!("it knows no node \"{self}\" in any partition");
            Error::Command { program: "bin/sinfo", cause }
        })
    }

    /// Drains the node with the reason `sguard: {fault}{detail}`. Called again for the same
    /// `fault`, it changes nothing; another fault is added to the reason.
    pub fn drain(&self, fault: &str, detail: &str) -> Result<Drained, Error> {
        // Of two threads that each add to the reason that they have read, one would be lost.
        static TURN: Mutex<()> = Mutex::new(());
        let _turn = TURN.lock();
        let (state, reason) = self.state()?;
        let (is, reason) = (|flag| state.contains(flag), reason.trim());
        let next = match next_reason((is("drain") || is("fail")).then_some(reason), fault, detail) {
            // A node that is only down can come back by itself, so it is drained too.
            Ok(ours) if is("down") && !is("drain") => Ok(format!("{reason}; {ours}")),
            next => next,
        };
        match next {
            Ok(reason) => {
                let (node, reason) = (format!("NodeName={self}"), format!("Reason={reason}"));
                command::run("bin/scontrol", &["update", &node, "State=DRAIN", &reason])?;
                Ok(Drained::Now)
            }
            Err(unchanged) => Ok(unchanged),
        }
    }
}

impl fmt::Display for Node {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

/// `current` is the reason of a node that is drained already.
fn next_reason(current: Option<&str>, fault: &str, detail: &str) -> Result<String, Drained> {
    // scontrol strips a double quote from either end, and the reason is ours to split at "; ".
    let ours = printable(&format!("{fault}{detail}"), 300).replace('"', "'").replace("; ", ", ");
    let Some(current) = current else {
        return Ok(format!("{PREFIX}{ours}"));
    };
    if SLURMS_OWN.contains(&current) {
        return Ok(format!("{PREFIX}{ours}; {current}"));
    }
    let faults = current.strip_prefix(PREFIX).ok_or(Drained::ByOthers)?;
    match faults.split("; ").any(|known| known.starts_with(fault)) {
        true => Err(Drained::Already),
        false => Ok(format!("{current}; {ours}")),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn faults_add_up_and_an_admins_reason_stays() {
        let hot = next_reason(None, "GPU0 hot", " 97C").unwrap();
        assert_eq!(hot, "sguard: GPU0 hot 97C");
        assert_eq!(next_reason(Some(&hot), "GPU0 hot", " 98C"), Err(Drained::Already));
        assert_eq!(
            next_reason(Some(&hot), "GPU1 ECC", ": \"a\"; b\n").unwrap(),
            "sguard: GPU0 hot 97C; GPU1 ECC: 'a', b\\n"
        );
        assert_eq!(next_reason(Some("new fans"), "GPU0 hot", ""), Err(Drained::ByOthers));
    }
}
