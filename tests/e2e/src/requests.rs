//! The requests that slurmctld has served.

use std::collections::BTreeMap;

use crate::{Cluster, wait_for};

/// The type of sdiag's request, and so of `sguard-controld`'s poll.
pub const POLL: &str = "REQUEST_STATS_INFO";

pub const REGISTRATION: &str = "MESSAGE_NODE_REGISTRATION_STATUS";
/// The requests for all jobs, and for all nodes.
pub const LISTS: [&str; 2] = ["REQUEST_JOB_INFO", "REQUEST_NODE_INFO"];

/// How many there were of each type.
pub type Requests = BTreeMap<String, u64>;

impl Cluster {
    pub fn requests(&self) -> Requests {
        let script =
            r"sdiag | sed -n '/by message type/,/^$/s/^\t\(\w*\).*count:\([0-9]*\).*/\1 \2/p'";
        let of_line = |line: &str| {
            let (kind, count) = line.split_once(' ').unwrap();
            (kind.to_owned(), count.parse().unwrap())
        };
        self.admin(script).lines().map(of_line).collect()
    }

    /// Leaves out the request that read `before`.
    pub fn requests_since(&self, before: &Requests) -> Requests {
        let mut requests = self.requests();
        requests.retain(|kind, count| {
            *count = count.saturating_sub(before.get(kind).unwrap_or(&0) + u64::from(kind == POLL));
            *count > 0
        });
        requests
    }

    /// Waits until `sguard-controld` has polled this often.
    pub fn until_polled(&self, polls: u64) {
        let (before, mut own) = (self.requests(), 0);
        wait_for("the daemon's polls", || {
            let all = self.requests_since(&before).remove(POLL).unwrap_or(0);
            own += 1;
            (all + 1 >= polls + own).then_some(())
        });
    }

    /// Waits until three polls have passed without a list of all jobs or nodes.
    pub fn until_no_lists(&self) {
        wait_for("polls without a list", || {
            let before = self.requests();
            self.until_polled(3);
            let requests = self.requests_since(&before);
            LISTS.iter().all(|kind| !requests.contains_key(*kind)).then_some(())
        });
    }
}
