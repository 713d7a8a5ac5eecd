//! Which jobs a node cannot start because of a fault of its own, as the controller knows it.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use serde::{Deserialize, Serialize};

use crate::{ClassName, JobId};

/// The jobs that a start fault keeps off its node.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(into = "String", try_from = "String")]
pub enum Scope {
    All,
    Class(ClassName),
    /// The jobs that may use this limited store.
    Study(String),
    /// One job, with all its array tasks and parts. It may still start on the node if it has no other.
    Job(JobId),
}

impl Scope {
    /// Such as `jobs of class "phi"`.
    pub fn jobs(&self) -> String {
        match self {
            Self::All => "jobs".into(),
            Self::Class(class) => format!("jobs of class \"{class}\""),
            Self::Study(store) => format!("jobs that use store {}", crate::text::quoted(store)),
            Self::Job(job) => format!("job {job}"),
        }
    }
}

impl fmt::Display for Scope {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::All => f.write_str("all"),
            Self::Class(class) => write!(f, "class:{class}"),
            Self::Study(store) => write!(f, "study:{store}"),
            Self::Job(job) => write!(f, "job:{job}"),
        }
    }
}

impl From<Scope> for String {
    fn from(scope: Scope) -> Self {
        scope.to_string()
    }
}

impl TryFrom<String> for Scope {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        let scope = match text.split_once(':') {
            Some(("class", name)) => ClassName::new(name).ok().map(Self::Class),
            Some(("study", name)) => Some(Self::Study(name.into())),
            Some(("job", id)) => id.parse().ok().map(Self::Job),
            _ => (text == "all").then_some(Self::All),
        };
        scope.ok_or("unknown scope of a start fault")
    }
}

/// The nodes that have start faults. It is indexed by scope, so that other jobs pay nothing for it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct FaultyNodes {
    pub by_scope: BTreeMap<Scope, BTreeSet<String>>,
    pub by_name: BTreeMap<String, FaultyNode>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct FaultyNode {
    /// What the node says is wrong.
    pub cause: String,
    /// Slurm itself keeps all jobs off the node.
    pub is_drained: bool,
}

impl FaultyNodes {
    pub fn add(&mut self, name: &str, scopes: Vec<Scope>, node: FaultyNode) {
        if !scopes.is_empty() {
            self.by_name.insert(name.into(), node);
        }
        for scope in scopes {
            self.by_scope.entry(scope).or_default().insert(name.into());
        }
    }

    /// Leaves out what a single job has met. A node that has only sent one job back is not faulty.
    pub fn without_single_jobs(mut self) -> Self {
        self.by_scope.retain(|scope, _| !matches!(scope, Scope::Job(_)));
        self.by_name.retain(|name, _| self.by_scope.values().any(|names| names.contains(name)));
        self
    }

    pub fn is_empty(&self) -> bool {
        self.by_name.is_empty()
    }
}
