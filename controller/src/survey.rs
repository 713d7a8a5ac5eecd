//! Polls slurmctld's counters, and when they move, asks for what the plugin inside slurmctld cannot
//! see: the nodes and partitions, and the users' default accounts. The other tasks that follow
//! Slurm run after each poll.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use sguard_daemon::task::repeat;
use sguard_daemon::{FailureLog, Wakeup};
use sguard_health::fleet::Fleet;
use sguard_slurm::{Activity, default_accounts, read_nodes};

use crate::activity::{Follower, LastRead, Totals};
use crate::shared::{Shared, Survey};

const RETRY: Duration = Duration::from_millis(250);

pub fn follow_slurm(shared: &Shared) {
    let mut follower = Follower::new(shared.conf.controller_hosts().count() > 1);
    let mut lists = Lists { nodes_in_conf: shared.conf.node_count(), ..Lists::default() };
    let (mut failures, mut starts) = (FailureLog::new("asking slurmctld"), 0);
    repeat(&Wakeup::default(), || {
        let survey = failures.check(follower.poll().and_then(|totals| {
            if std::mem::replace(&mut starts, totals.starts) != totals.starts {
                shared.slurmctld_started.wake();
            }
            lists.renew(shared, totals)
        }));
        shared.publish_survey(survey);
        if failures.is_failing() { RETRY } else { shared.poll_period() }
    });
}

#[derive(Default)]
struct Lists {
    fleet: Arc<Fleet>,
    nodes_in_conf: usize,
    nodes_read: LastRead,
    users: usize,
    accounts_read: LastRead,
    accounts_had_changed: bool,
}

impl Lists {
    fn renew(&mut self, shared: &Shared, totals: &Totals) -> Result<Survey> {
        // slurmctld can apply slurmdbd's update after it has counted it, so each is read twice.
        let have_changed = self.accounts_read.has_missed(&[Activity::AccountChanges], totals);
        let is_old = self.accounts_read.is_older_than(longest_gap(self.users));
        if have_changed || self.accounts_had_changed || is_old {
            let accounts = default_accounts()?;
            (self.users, self.accounts_had_changed) = (accounts.len(), have_changed);
            self.accounts_read = LastRead::after(totals);
            shared.update_cluster(|it| it.default_accounts = Some(accounts));
        }
        // sinfo can hide cloud nodes, though slurmctld sends them.
        if self.are_nodes_due(self.fleet.len().max(self.nodes_in_conf), totals) {
            let (layout, fleet) = read_nodes()?;
            (self.fleet, self.nodes_read) = (fleet.into(), LastRead::after(totals));
            shared.update_cluster(|it| it.layout = layout.into());
        }
        Ok(Survey { totals: totals.clone(), fleet: Arc::clone(&self.fleet) })
    }

    fn are_nodes_due(&self, nodes: usize, totals: &Totals) -> bool {
        let last = &self.nodes_read;
        // Registrations and resets seldom hide a change, and can come all day.
        let has_waited = |millis_per_node| last.is_older_than(for_each(nodes, millis_per_node));
        last.has_missed(&[Activity::NodeChanges], totals)
            || (last.has_missed(&[Activity::Registrations], totals) && has_waited(5))
            || (last.differs(|then| then.resets != totals.resets) && has_waited(150))
            || last.is_older_than(longest_gap(nodes))
    }
}

/// How old a list may get. No counter shows what Slurm does by itself, such as to set a node down.
fn longest_gap(entries: usize) -> Duration {
    for_each(entries, 300).clamp(Duration::from_secs(60), Duration::from_secs(600))
}

fn for_each(entries: usize, millis: u64) -> Duration {
    Duration::from_millis(entries as u64 * millis)
}
