//! A node tells the controller which requirements it meets, by writing them in its Comment.

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use sguard_types::drain::Change;
use sguard_types::{Requirement, Requirements};

use crate::command;
use crate::comment::{Comment, LACKS, MEETS};
use crate::{Error, Node};

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct NodeReport {
    /// What the node says about itself.
    pub meets: Requirements,
    /// By the controller's clock. `None` until the node's slurmd has registered.
    pub booted_at: Option<Timestamp>,
}

impl NodeReport {
    /// By node. scontrol fetches all nodes even if it is asked for one, and sinfo has no boot time.
    pub fn all() -> Result<BTreeMap<String, Self>, Error> {
        let words = ["--all", "--oneliner", "show", "nodes"];
        Ok(Self::parse(&command::stdout("bin/scontrol", &words)?))
    }

    fn parse(shown: &str) -> BTreeMap<String, Self> {
        let read = |text: &str| {
            let words = text.strip_prefix("NodeName=").unwrap_or(text).split_whitespace();
            let value = |key| words.clone().find_map(|word| word.strip_prefix(key));
            // The last match counts: the Reason comes first, and can quote a user's process.
            let comment = text.rsplit_once(" Comment=").map_or("", |(_, comment)| comment);
            let comment = Comment::new(comment.replace(char::is_whitespace, " "));
            let mut meets = comment.get(MEETS).unwrap_or_default();
            // Only the controller's own check of the TPM can say that a node is attested.
            meets.remove(&Requirement::Attested);
            let booted = value("BootTime=").and_then(|it| it.parse().ok()).filter(|&it| it > 0);
            let booted_at = booted.and_then(|second| Timestamp::from_second(second).ok());
            Some((words.clone().next()?.to_owned(), Self { meets, booted_at }))
        };
        let mut reports = BTreeMap::new();
        for (node, report) in shown.split("\nNodeName=").filter_map(read) {
            // If a node has two rows, one is forged in another node's text. Neither counts.
            reports.entry(node).and_modify(|it| *it = Self::default()).or_insert(report);
        }
        reports
    }
}

impl Node {
    /// Writes both lists in the node's Comment, and returns whether the Comment changed.
    pub fn report(&self, meets: &Requirements, lacks: &Requirements) -> Result<bool, Error> {
        self.update(|_, comment| {
            let is_known = |key, own: &Requirements| comment.get(key).unwrap_or_default() == *own;
            let is_news = !is_known(LACKS, lacks) || !is_known(MEETS, meets);
            if is_news {
                comment.set(LACKS, [lacks]);
                comment.set(MEETS, [meets]);
            }
            Ok((Change::None, is_news))
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_node_cannot_call_itself_attested() {
        let reports = NodeReport::parse("NodeName=a Comment=sguard-meets=fips,attested,later\n");
        assert_eq!(reports["a"].meets, [Requirement::Fips].into());
    }

    #[test]
    fn a_reason_of_several_lines_hides_nothing() {
        let shown = "NodeName=a BootTime=99 Reason=one\ntwo Comment=sguard-meets=fips\n";
        let (meets, booted_at) = ([Requirement::Fips].into(), Timestamp::from_second(99).ok());
        assert_eq!(NodeReport::parse(shown)["a"], NodeReport { meets, booted_at });
    }

    #[test]
    fn a_key_in_the_reason_does_not_count() {
        let shown =
            "NodeName=b BootTime=None Reason=x sguard-meets=fips Comment=sguard-lacks=fips\n";
        assert_eq!(NodeReport::parse(shown)["b"], NodeReport::default());
    }

    #[test]
    fn a_node_with_two_rows_meets_nothing() {
        let shown = "NodeName=c Comment=\nNodeName=c Comment=sguard-meets=fips\n";
        assert_eq!(NodeReport::parse(shown)["c"], NodeReport::default());
    }
}
