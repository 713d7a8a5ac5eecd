//! Limits the text in a sensitive job's requests, which its owner can read on a login host.

use std::collections::BTreeSet;

use sguard_audit::event::SentFrom;
use sguard_policy::{Admission, StoreUser};
use sguard_slurm_plugin::JobDesc;
use sguard_slurm_plugin::job_submit::TextKind;
use sguard_types::{Access, Mode, host_list};

use crate::facts::{Facts, MOST_NODES};
use crate::sender::Sender;

/// Five times the size of a long script and an environment with hundreds of modules.
const MOST_SUBMITTED_BYTES: usize = 1 << 20;
/// Room for a hundred dependencies.
const MOST_CHANGED_BYTES: usize = 1024;

const DEPENDENCY_TYPES: [&str; 8] = [
    "after",
    "afterany",
    "afterburstbuffer",
    "aftercorr",
    "afternotok",
    "afterok",
    "expand",
    "singleton",
];

/// Why a request from a sensitive job is refused, and what would work.
pub struct Objection {
    pub problem: String,
    pub remedy: &'static str,
}

/// `bytes` counts all parts of a heterogeneous job so far.
pub fn check_size(sender: &Sender, bytes: usize) -> Result<(), Objection> {
    if !sender.can_be_inside() || bytes <= MOST_SUBMITTED_BYTES {
        return Ok(());
    }
    let class = &sender.job.class;
    let problem = format!(
        "its script, environment and options take {bytes} bytes, and a job of class \"{class}\" \
         may submit {MOST_SUBMITTED_BYTES}, as they can be read outside it"
    );
    let remedy = "put the data in a file in the store, and have the new job read it there";
    Err(Objection { problem, remedy })
}

/// A job that reads a limited store must not get round its own limits by submitting a job that can
/// write to more stores.
pub fn check_study(
    facts: &Facts,
    sender: &Sender,
    (owner, account): (u32, Option<&str>),
    admission: &Admission,
) -> Result<(), Objection> {
    let (parent, policy) = (&sender.job, facts.policy());
    let is_same =
        (parent.study.as_deref(), parent.account.as_deref()) == (admission.defaults.study, account);
    if sender.place != SentFrom::Job || is_same {
        return Ok(());
    }
    let (user, no_groups) = (facts.user(owner), BTreeSet::new());
    let child = StoreUser {
        class: Some(&parent.class),
        mode: Mode::Enforce,
        is_confined: admission.protections().confine,
        account,
        groups: user.as_ref().map_or(&no_groups, |user| &user.groups),
        study: admission.defaults.study,
    };
    let as_parent =
        StoreUser { account: parent.account.as_deref(), study: parent.study.as_deref(), ..child };
    let written = |job| {
        let stores = policy.access(job).filter(|&(_, _, access)| access == Access::Write);
        BTreeSet::from_iter(stores.map(|(name, ..)| name))
    };
    let secret = (policy.access(&as_parent))
        .find(|(_, store, access)| store.members.is_limited() && *access != Access::Hidden);
    let Some((secret, ..)) = secret else { return Ok(()) };
    let (by_child, by_parent) = (written(&child), written(&as_parent));
    let Some(store) = by_child.difference(&by_parent).next() else { return Ok(()) };
    let problem = format!(
        "it could write to store \"{store}\", and comes from a job that reads store \
         \"{secret}\" and may not"
    );
    let remedy = "give it that job's account and directory, or submit it from a login host";
    Err(Objection { problem, remedy })
}

/// A sensitive job may change only numbers, and the names of partitions, nodes and dependencies.
pub fn check_change(facts: &Facts, sender: &Sender, change: &JobDesc) -> Result<(), Objection> {
    let is_well_formed = || change.texts().all(|(kind, text)| has_expected_form(facts, kind, text));
    if !sender.can_be_inside() || change.text_bytes() <= MOST_CHANGED_BYTES && is_well_formed() {
        return Ok(());
    }
    let class = &sender.job.class;
    Err(match sender.place {
        SentFrom::Job => Objection {
            problem: format!(
                "a job of class \"{class}\" may set no text in any job, as that can be read outside it"
            ),
            remedy: "make the change on a login host, or write the text to a file in the store",
        },
        _ => Objection {
            problem: format!(
                "it sets text, and Slurm cannot tell that it does not come from the user's job of \
                 class \"{class}\""
            ),
            remedy: "make the change once that job has ended, or submit the job anew",
        },
    })
}

fn has_expected_form(facts: &Facts, kind: TextKind, text: &[u8]) -> bool {
    let (layout, text) = (&facts.snapshot.layout, String::from_utf8_lossy(text));
    let is_number = |word: &str| word.len() <= 10 && word.bytes().all(|it| it.is_ascii_digit());
    match kind {
        // Empty text clears the field.
        _ if text.is_empty() => true,
        TextKind::Free => false,
        TextKind::Partitions => text.split(',').all(|name| layout.partitions.contains_key(name)),
        TextKind::Nodes => host_list::expand_up_to(&text, MOST_NODES)
            .is_ok_and(|nodes| nodes.iter().all(|node| layout.nodes.contains_key(node))),
        TextKind::Dependencies => (text.split([',', '?', ':', '+', '_', '*']))
            .all(|word| is_number(word) || DEPENDENCY_TYPES.contains(&&*word.to_lowercase())),
        TextKind::Numbers => text.split([',', '-', ':']).all(is_number),
    }
}
