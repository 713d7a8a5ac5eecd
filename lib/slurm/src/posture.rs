//! A node tells the controller which requirements it meets in its Comment, beside the site's own text.

use std::collections::BTreeMap;

use jiff::Timestamp;
use sguard_types::{Requirement, Requirements, host_list};

use crate::command::{self, given};
use crate::comment::{Comment, LACKS, MEETS};
use crate::{Error, Node};

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct NodeReport {
    /// By its own word.
    pub meets: Requirements,
    /// By the controller's clock. `None` until its slurmd has registered.
    pub booted_at: Option<Timestamp>,
}

impl NodeReport {
    /// Of all nodes, if `nodes` is empty.
    pub fn of(nodes: &[String]) -> Result<BTreeMap<String, Self>, Error> {
        let list = host_list::compress(nodes);
        let mut words = vec!["--all", "--oneliner", "show", "nodes"];
        words.extend((!list.is_empty()).then_some(list.as_str()));
        Ok(Self::parse(&command::stdout("bin/scontrol", &words)?))
    }

    fn parse(shown: &str) -> BTreeMap<String, Self> {
        let read = |text: &str| {
            let words = text.strip_prefix("NodeName=").unwrap_or(text).split_whitespace();
            let value = |key| words.clone().find_map(|word| word.strip_prefix(key));
            // The reason comes before it, and a site's check may quote a user's process there.
            let comment = text.rsplit_once(" Comment=").map_or("", |(_, comment)| comment);
            let comment = Comment::new(comment.replace(char::is_whitespace, " "));
            let mut meets = comment.get(MEETS).unwrap_or_default();
            // Only the controller's own check of the TPM can say that a node is attested.
            meets.remove(&Requirement::Attested);
            let booted = value("BootTime=").and_then(|it| it.parse().ok()).filter(|&it| it > 0);
            let report = Self {
                meets,
                booted_at: booted.and_then(|second| Timestamp::from_second(second).ok()),
            };
            Some((words.clone().next()?.to_owned(), report))
        };
        let mut reports = BTreeMap::new();
        for (node, report) in shown.split("\nNodeName=").filter_map(read) {
            // Of two rows for one node, one is part of another node's text.
            reports.entry(node).and_modify(|it| *it = Self::default()).or_insert(report);
        }
        reports
    }
}

impl Node {
    /// Whether that was news to slurmctld.
    pub fn report(&self, meets: &Requirements, lacks: &Requirements) -> Result<bool, Error> {
        let rows = command::table("bin/sinfo", ["Comment"], &["--Node", "-n", self.name()])?;
        let [old] = rows.into_iter().next().unwrap_or_default();
        let old = Comment::new(given(&old).unwrap_or_default());
        let mut new = old.clone();
        new.set(LACKS, [lacks]);
        new.set(MEETS, [meets]);
        if new != old {
            let (node, comment) = (format!("NodeName={self}"), format!("Comment={new}"));
            command::run("bin/scontrol", &["update", &node, &comment])?;
        }
        Ok(new != old)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_node_cannot_call_itself_attested_and_a_long_reason_hides_nothing() {
        let reports = NodeReport::parse(
            "NodeName=a BootTime=99 Reason=one\ntwo Comment=sguard-meets=fips,attested,later\n\
             NodeName=b BootTime=None Reason=x sguard-meets=fips Comment=rack 7 sguard-lacks=fips\n\
             NodeName=c Comment=\nNodeName=c Comment=sguard-meets=fips\n",
        );
        let booted_at = Timestamp::from_second(99).ok();
        assert_eq!(reports["a"], NodeReport { meets: [Requirement::Fips].into(), booted_at });
        assert_eq!([&reports["b"], &reports["c"]], [&NodeReport::default(); 2]);
    }
}
