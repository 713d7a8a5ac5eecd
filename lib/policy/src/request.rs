//! What is known of a job when it is judged.

use std::collections::BTreeSet;

use jiff::Timestamp;
use sguard_types::{ClassName, Container, Layout, Permit, Postures, TimeLimit};

use crate::{Paths, UserFacts};

/// Text is as the user typed it. What is `None` or empty is not judged.
#[derive(Clone, Copy, Debug, Default)]
pub struct Request<'a> {
    pub stage: Stage,
    /// The option of a new job; the class of one that exists.
    pub class: Option<&'a str>,
    /// The one named, else the owner's default.
    pub account: Option<&'a str>,
    /// The class of the sensitive job that this one is submitted from.
    pub parent: Option<&'a ClassName>,
    /// For a later part of a heterogeneous job, the class of the first.
    pub first_part: Option<&'a ClassName>,
    pub owner: Owner<'a>,
    /// One partition, or several with commas between them.
    pub partition: Option<&'a str>,
    /// One or several, likewise.
    pub qos: Option<&'a str>,
    pub time_limit: Option<TimeLimit>,
    /// The earliest that it can start.
    pub starts_at: Option<Timestamp>,
    pub gpus: u64,
    /// The least that it takes; 0 if it does not say.
    pub node_count: u64,
    /// Those that it asks for by name or, once it is placed, has been given.
    pub nodes: &'a [String],
    /// Of nodes that it has been given. Until then it waits for fit ones, which is no refusal.
    pub postures: Option<&'a Postures>,
    pub containers: &'a [Container],
    pub paths: Paths<'a>,
    pub client: Client,
    /// For a job that exists, the limited store that it works in.
    pub study: Option<&'a str>,
    /// It is in the queue, and Slurm would let other jobs onto its nodes.
    pub shares_nodes: bool,
    /// It was admitted under enforcement, so observe mode waives nothing for it.
    pub was_enforced: bool,
    /// It has no stamp, so nothing but its account records `class`.
    pub rests_on_account: bool,
    /// Judge by the rules alone, as if nothing were in observe mode.
    pub is_strict: bool,
    /// Leave aside whether its stores are closed, as a test of the rules does.
    pub ignores_open_stores: bool,
    pub layout: Option<&'a Layout>,
    /// The owner's grants and overrides. Those that have ended count for nothing.
    pub permits: &'a [Permit],
    /// It named no time limit, so the one that it has is cut to fit a permit.
    pub is_open_ended: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Stage {
    /// What the request leaves out gets its class's default.
    #[default]
    New,
    Existing,
}

/// What asks for a new job, and will wait for its output.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Client {
    #[default]
    Batch,
    /// srun or salloc.
    Interactive,
    /// An srun whose output goes to a file or a pipe.
    Redirected,
}

#[derive(Clone, Copy, Debug, Default)]
pub enum Owner<'a> {
    /// The directory gave no answer, so a class with members refuses.
    #[default]
    Unknown,
    Known {
        name: Option<&'a str>,
        groups: &'a BTreeSet<String>,
    },
    /// This host has no way to know, and the controller has checked.
    CheckedByController,
}

impl<'a> From<&'a UserFacts> for Owner<'a> {
    fn from(user: &'a UserFacts) -> Self {
        Self::Known { name: user.name.as_deref(), groups: &user.groups }
    }
}

impl<'a> Request<'a> {
    pub fn partitions(&self) -> impl Iterator<Item = &'a str> + use<'a> {
        items(self.partition)
    }
}

pub(crate) fn items(list: Option<&str>) -> impl Iterator<Item = &str> {
    list.unwrap_or_default().split(',').filter(|name| !name.is_empty())
}
