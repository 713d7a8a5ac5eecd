//! Asks Slurm and the user directory for what the log does not tell.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use anyhow::{Context, Result};
use jiff::Timestamp;
use nix::unistd::Group;
use sguard_access::roles::Role;
use sguard_audit_chain::Log;
use sguard_policy::Policy;
use sguard_policy_file::snapshot::read_snapshot;
use sguard_slurm::QueueEntry;
use sguard_slurm_config::SlurmConf;
use sguard_state::paths;

use crate::Period;

/// A job leaves the queue this long, at most, before its receipt reaches the controller.
const RECEIPT_DELAY: Duration = Duration::from_secs(2);

#[derive(Default)]
pub struct Site {
    pub period: Period,
    pub now: Timestamp,
    /// False for a copy of the log, which says nothing of the time after its last record.
    pub is_live: bool,
    pub cluster: Option<String>,
    pub policy: Option<Policy>,
    /// The users of each class that names its members.
    pub members: BTreeMap<String, BTreeSet<String>>,
    /// The users in each role's group.
    pub roles: BTreeMap<String, BTreeSet<String>>,
    /// How often each job that held nodes at `now` had been requeued; `None` if Slurm did not say.
    pub running: Option<BTreeMap<u32, u32>>,
    pub node_count: usize,
    /// One sentence for each source that could not be asked.
    pub not_checked: Vec<String>,
}

impl Site {
    /// `conf` is `None` away from the cluster.
    pub(crate) fn survey(
        log: &Log,
        period: Period,
        policy: Option<Policy>,
        conf: Option<&SlurmConf>,
    ) -> Result<Self> {
        // Away from the cluster, a group of the same name is another group.
        let members = policy.as_ref().zip(conf).map(|(policy, conf)| members(policy, conf));
        let now = Timestamp::now();
        let placed = conf.and_then(|_| QueueEntry::placed().ok());
        if log.is_live && period.until > now {
            std::thread::sleep(RECEIPT_DELAY);
        }
        let no_members =
            "Who may use each class is unknown: that needs the policy, on a host of the cluster.";
        let no_queue = "slurmctld was not reached, so a job that is still running shows as lacking its receipt.";
        let not_checked = [
            members.is_none().then_some(no_members),
            placed.is_none().then_some(no_queue),
            log.is_part.then_some("Only one host's records were read."),
        ];
        let role = |role: Role| Ok((role.group().to_owned(), listed_in(role.group())?));
        let roles = conf.map(|_| Role::ALL.into_iter().map(role).collect::<Result<_>>());
        Ok(Self {
            period,
            now,
            is_live: log.is_live,
            cluster: conf.and_then(|conf| conf.get("ClusterName")).map(String::from),
            members: members.transpose()?.unwrap_or_default(),
            roles: roles.transpose()?.unwrap_or_default(),
            policy,
            running: placed.map(|it| it.iter().map(|job| (job.id.get(), job.restarts)).collect()),
            node_count: conf.map_or(0, SlurmConf::node_count),
            not_checked: not_checked.into_iter().flatten().map(String::from).collect(),
        })
    }

    pub(crate) fn is_running(&self, job: u32, restart: u32, started: Timestamp) -> bool {
        started > self.now || self.running.as_ref().is_some_and(|it| it.get(&job) == Some(&restart))
    }
}

fn listed_in(group: &str) -> Result<BTreeSet<String>> {
    let found = Group::from_name(group).with_context(|| format!("cannot look up group {group}"))?;
    Ok(found.into_iter().flat_map(|group| group.mem).collect())
}

/// A group's members are those whom it lists, and those whom `sguard-controld` has found in it.
fn members(policy: &Policy, conf: &SlurmConf) -> Result<BTreeMap<String, BTreeSet<String>>> {
    let snapshot = read_snapshot(&paths::snapshot(conf.state_save_location()));
    let seen = snapshot.map(|it| it.users).unwrap_or_default();
    let mut members = BTreeMap::new();
    for (name, class) in policy.classes.iter().filter(|(_, class)| class.has_members()) {
        let mut users = BTreeSet::from_iter(class.users.iter().flatten().cloned());
        for group in class.groups.iter().flatten() {
            users.extend(listed_in(group)?);
            let found = seen.values().filter(|user| user.groups.contains(group));
            users.extend(found.filter_map(|user| user.name.clone()));
        }
        members.insert(name.to_string(), users);
    }
    Ok(members)
}
