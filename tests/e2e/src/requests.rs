//! The requests that slurmctld has served.

use std::collections::BTreeMap;

use crate::Cluster;

/// The type of sdiag's request, and so of `sguard-controld`'s poll.
pub const POLL: &str = "REQUEST_STATS_INFO";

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
}
