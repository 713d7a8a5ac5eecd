//! What a user is told of each reason: the problem, and what would work.

use sguard_types::text::{listed, printable, quoted};
use sguard_types::{ClassName, Requirement};

use crate::{Agreement, Paths, Reason, Store};

impl Reason {
    pub fn problem(&self) -> String {
        match self {
            Self::NoClass { .. } => "every job here needs a data class".into(),
            Self::UnknownClass { asked, .. } => format!("there is no class {}", quoted(asked)),
            Self::AccountHasAnotherClass { account, class, asked } => format!(
                "jobs on account {} have class \"{class}\", not {}",
                quoted(account),
                quoted(asked)
            ),
            Self::ParentHasAnotherClass { class, asked } => format!(
                "it is submitted from inside a job of class \"{class}\", so it cannot have class {}",
                quoted(asked)
            ),
            Self::PartsDiffer { class, first } => {
                format!("one part of the job has class \"{class}\", and the first has \"{first}\"")
            }
            Self::WrongAccount { class, .. } => {
                format!("jobs of class \"{class}\" must be charged to one of its accounts")
            }
            Self::WouldShedClass { class, .. } => {
                format!("the job has class \"{class}\" only through its account, and would lose it")
            }
            Self::ClosedPartition { asked, owner, .. } => {
                format!("partition {} is kept for class \"{owner}\"", quoted(asked))
            }
            Self::OutsideRegions { class, asked, regions, .. } => format!(
                "partition {} is not in a region of class \"{class}\" ({})",
                quoted(asked),
                listed(regions)
            ),
            Self::ForbiddenNode { class, node, fault } => {
                format!("class \"{class}\" may not run on node {}, which {fault}", quoted(node))
            }
            Self::NoNode { class, node, fault } => {
                format!(
                    "no node of the partition suits class \"{class}\": {} {fault}",
                    quoted(node)
                )
            }
            Self::UntrustedNode { class, node, lacks } => {
                format!(
                    "class \"{class}\" may not run on node {}, which {}",
                    quoted(node),
                    unmet(lacks)
                )
            }
            Self::TooFewTrustedNodes { class, node, lacks } => {
                format!(
                    "too few nodes are fit for class \"{class}\": {} {}",
                    quoted(node),
                    unmet(lacks)
                )
            }
            Self::UnapprovedImage { class, fault, .. } => {
                format!("class \"{class}\" runs only approved images, and {fault}")
            }
            Self::ClosedConsole { class, console } => console.refusal(class).problem,
            Self::SharesNodes { class } => {
                format!("class \"{class}\" needs nodes of its own, and the job would share them")
            }
            Self::OpenStore { class, store } => format!(
                "class \"{class}\" uses store {}, which is open outside jobs",
                quoted(store)
            ),
            Self::OutputOutsideStores { class, option, .. } => format!(
                "class \"{class}\" is confined, and the job's {option} file is not in a store that it may write to"
            ),
            Self::OutputInClosedStore { class, option, owner } => format!(
                "its {option} file is in a store of class \"{owner}\", and the job has class \"{class}\""
            ),
            Self::ForbiddenQos { class, asked, .. } => {
                format!("class \"{class}\" may not use QOS {}", quoted(asked))
            }
            Self::TooManyGpus { class, asked, max } => {
                format!("the job takes at least {asked} GPU(s), and class \"{class}\" allows {max}")
            }
            Self::OutlastsAgreement { class, agreement: Agreement { id, expires }, .. } => format!(
                "the job would not end before agreement {} of class \"{class}\" expires, at {expires}",
                quoted(id)
            ),
            Self::OutlastsPermit { reason, permit, left } => format!(
                "{}, and {} {} at {:.0}",
                reason.problem(),
                permit.title(),
                if left.is_some() {
                    "ends before the job would,"
                } else {
                    "leaves it no time: its end is"
                },
                permit.until
            ),
            Self::NotAMember { class, groups, .. } if groups.is_empty() => {
                format!("class \"{class}\" is only for users whom the policy names")
            }
            Self::NotAMember { class, groups, .. } => {
                format!("class \"{class}\" is only for members of {}", any_of(groups))
            }
            Self::GroupsUnknown { class } => format!(
                "class \"{class}\" depends on your groups, which could not be looked up in time"
            ),
            Self::ForbiddenPartition { class, asked, .. } => {
                format!("class \"{class}\" may not run on partition {}", quoted(asked))
            }
            Self::TooLong { class, asked, max } => {
                format!("the time limit is {asked}, and class \"{class}\" allows {max}")
            }
        }
    }

    pub fn remedy(&self) -> String {
        match self {
            Self::NoClass { usable } | Self::UnknownClass { usable, .. } => choose_from(usable),
            Self::AccountHasAnotherClass { class, .. } => {
                format!("use --data-class={class}, or another account")
            }
            Self::ParentHasAnotherClass { class, .. } => format!(
                "use --data-class={class} and an account of no other class, or submit from outside that job"
            ),
            Self::PartsDiffer { .. } => {
                "give every part the same class, or submit separate jobs".into()
            }
            Self::NotAMember { groups, usable, .. } => {
                let ask = match groups.as_slice() {
                    [] => "ask your admin for access".into(),
                    _ => format!("ask to join {}", any_of(groups)),
                };
                if usable.is_empty() { ask } else { format!("{ask}, or {}", choose_from(usable)) }
            }
            Self::GroupsUnknown { .. } => {
                "try again in a moment; if it lasts, ask your admin to check sguard-controld".into()
            }
            Self::WrongAccount { allowed, .. } => use_option("account", allowed),
            Self::WouldShedClass { allowed, .. } => {
                use_option("account", allowed) + ", or submit it anew"
            }
            Self::ClosedPartition { allowed, .. } if allowed.is_empty() => {
                "choose a class with --data-class; `sguard classes` lists yours".into()
            }
            Self::ForbiddenPartition { allowed, .. }
            | Self::ClosedPartition { allowed, .. }
            | Self::OutsideRegions { allowed, .. } => match allowed.len() {
                0 => "ask your admin to run `sguard policy check`: no partition would do".into(),
                1 => use_option("partition", allowed) + ", or leave the partition out",
                _ => use_option("partition", allowed) + ", or leave it out",
            },
            Self::ForbiddenNode { .. } => {
                "name other nodes or none, and no reservation of these".into()
            }
            Self::NoNode { .. } => "ask your admin to run `sguard policy check`".into(),
            Self::UntrustedNode { .. } | Self::TooFewTrustedNodes { .. } => {
                "try again with other nodes or later, or use sbatch, whose jobs wait for fit nodes"
                    .into()
            }
            Self::UnapprovedImage { fault, rules, .. } => rules.remedy(*fault),
            Self::ClosedConsole { class, console } => console.refusal(class).remedy.into(),
            Self::SharesNodes { .. } => {
                "release it or, if it is held again, submit it anew with --exclusive".into()
            }
            Self::OpenStore { store, .. } => {
                format!("ask your admin to run {}", Store::close_command(store))
            }
            Self::OutputOutsideStores { option, store: Some(store), .. } => {
                let file = store.join(Paths::DEFAULT_OUTPUT);
                let file = if *option == "error" { file.with_extension("err") } else { file };
                format!("use --{option}={}", printable(&file.to_string_lossy(), 4096))
            }
            Self::OutputOutsideStores { option, .. } => {
                format!(
                    "no store is open to this job; use another account, or --{option}=/dev/null"
                )
            }
            Self::OutputInClosedStore { option, owner, .. } => {
                format!("use --data-class={owner}, or --{option} with a file elsewhere")
            }
            Self::ForbiddenQos { allowed, .. } => {
                use_option("qos", allowed) + ", or leave the QOS out"
            }
            Self::TooLong { max, .. } => format!("use --time={max} or less"),
            Self::OutlastsAgreement { left: Some(max), .. } => {
                format!("give it a time limit that ends before then: --time={max} or less")
            }
            Self::OutlastsPermit { left: Some(max), .. } => {
                format!("use --time={max} or less; a job without --time gets what is left")
            }
            Self::OutlastsPermit { .. } => "ask your admin for a new one".into(),
            Self::OutlastsAgreement { .. } => "ask your admin to have the agreement renewed".into(),
            Self::TooManyGpus { max, .. } => {
                format!(
                    "ask for {max} GPU(s) or fewer, on no more nodes than they need: a whole node comes with its GPUs"
                )
            }
        }
    }
}

fn unmet(lacks: &[Requirement]) -> String {
    format!("does not meet {}", listed(lacks.iter().map(|it| quoted(it.name()))))
}

fn use_option(option: &str, values: &[String]) -> String {
    match values {
        [_] => format!("use --{option}={}", listed(values)),
        _ => format!("use --{option} with one of {}", listed(values)),
    }
}

fn any_of(groups: &[String]) -> String {
    match groups {
        [only] => format!("group {}", quoted(only)),
        _ => format!("one of the groups {}", listed(groups)),
    }
}

fn choose_from(usable: &[ClassName]) -> String {
    match usable {
        [] => "no class is open to you; ask your admin for access".into(),
        [only] => format!("use --data-class={only}, the class that is open to you"),
        _ => format!("use --data-class with one of your classes: {}", listed(usable)),
    }
}
