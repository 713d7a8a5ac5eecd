//! Why a job is refused. The user's message and the audit record are both made from this.

use crate::text::{listed, quoted};
use crate::{Agreement, ClassName, NodeFault, TimeLimit};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Refusal {
    /// The class that the job was judged under, if it came to one.
    pub class: Option<ClassName>,
    pub reasons: Vec<Reason>,
}

impl Refusal {
    /// For each reason, a line on what is wrong and a line on what would work.
    pub fn message(&self, contact: Option<&str>) -> String {
        let lines = self.reasons.iter().map(|reason| {
            format!("sguard: job refused: {}.\nsguard: {}.", reason.problem(), reason.remedy())
        });
        let help = contact.map(|contact| format!(" Help: {contact}"));
        lines.collect::<Vec<_>>().join("\n") + &help.unwrap_or_default()
    }

    pub fn rules(&self) -> Vec<String> {
        Reason::rules(&self.reasons)
    }

    pub fn summary(&self) -> String {
        Reason::summary(&self.reasons)
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Reason {
    NoClass {
        usable: Vec<ClassName>,
    },
    UnknownClass {
        asked: String,
        usable: Vec<ClassName>,
    },
    AccountHasAnotherClass {
        account: String,
        class: ClassName,
        asked: String,
    },
    ParentHasAnotherClass {
        class: ClassName,
        asked: String,
    },
    PartsDiffer {
        class: ClassName,
        first: String,
    },
    /// `groups` is empty for a class that has only `users`.
    NotAMember {
        class: ClassName,
        groups: Vec<String>,
        usable: Vec<ClassName>,
    },
    GroupsUnknown {
        class: ClassName,
    },
    WrongAccount {
        class: ClassName,
        allowed: Vec<String>,
    },
    ForbiddenPartition {
        class: ClassName,
        asked: String,
        allowed: Vec<String>,
    },
    /// An observed job asks for a partition of an enforced class.
    ClosedPartition {
        asked: String,
        owner: ClassName,
        allowed: Vec<String>,
    },
    OutsideRegions {
        class: ClassName,
        asked: String,
        regions: Vec<String>,
        allowed: Vec<String>,
    },
    ForbiddenNode {
        class: ClassName,
        node: String,
        fault: NodeFault,
    },
    /// `node` is the first of many.
    NoNode {
        class: ClassName,
        node: String,
        fault: NodeFault,
    },
    SharesNodes {
        class: ClassName,
    },
    ForbiddenQos {
        class: ClassName,
        asked: String,
        allowed: Vec<String>,
    },
    TooLong {
        class: ClassName,
        asked: TimeLimit,
        max: TimeLimit,
    },
    TooManyGpus {
        class: ClassName,
        asked: u64,
        max: u32,
    },
    OutlastsAgreement {
        class: ClassName,
        agreement: Agreement,
        left: Option<TimeLimit>,
    },
}

impl Reason {
    pub fn rules(reasons: &[Self]) -> Vec<String> {
        reasons.iter().map(Self::rule).collect()
    }

    /// Every problem on one line, without the remedies.
    pub fn summary(reasons: &[Self]) -> String {
        reasons.iter().map(Self::problem).collect::<Vec<_>>().join("; ")
    }

    /// The key in the policy file that the refusal rests on, or the name of a built-in rule.
    pub fn rule(&self) -> String {
        let (class, key) = match self {
            Self::NoClass { .. } => return "default_class".into(),
            Self::UnknownClass { .. } => return "class".into(),
            Self::PartsDiffer { .. } => return "one_class_per_job".into(),
            Self::AccountHasAnotherClass { class, .. } => (class, "accounts"),
            Self::ParentHasAnotherClass { class, .. } => (class, "sensitive"),
            Self::NotAMember { class, groups, .. } if groups.is_empty() => (class, "users"),
            Self::NotAMember { class, .. } | Self::GroupsUnknown { class } => (class, "groups"),
            Self::WrongAccount { class, .. } => (class, "require_account"),
            Self::ForbiddenPartition { class, .. } | Self::ClosedPartition { owner: class, .. } => {
                (class, "partitions")
            }
            Self::OutsideRegions { class, .. } => (class, "regions"),
            Self::ForbiddenNode { class, fault, .. } | Self::NoNode { class, fault, .. } => {
                (class, fault.key())
            }
            Self::SharesNodes { class } => (class, "isolation"),
            Self::ForbiddenQos { class, .. } => (class, "qos"),
            Self::TooLong { class, .. } => (class, "max_time"),
            Self::TooManyGpus { class, .. } => (class, "max_gpus"),
            Self::OutlastsAgreement { class, .. } => (class, "agreement"),
        };
        format!("class.{class}.{key}")
    }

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
            Self::SharesNodes { class } => {
                format!(
                    "class \"{class}\" needs nodes of its own, and the job was placed to share them"
                )
            }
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
                "use --data-class={class} and an account of no other class, or submit from a login node"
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
            Self::SharesNodes { .. } => {
                "release it or, if it is held again, submit it anew with --exclusive".into()
            }
            Self::ForbiddenQos { allowed, .. } => {
                use_option("qos", allowed) + ", or leave the QOS out"
            }
            Self::TooLong { max, .. } | Self::OutlastsAgreement { left: Some(max), .. } => {
                format!("use --time={max} or less")
            }
            Self::OutlastsAgreement { .. } => "ask your admin to have the agreement renewed".into(),
            Self::TooManyGpus { max, .. } => {
                format!("ask for {max} GPU(s) or fewer, on no more nodes than they need")
            }
        }
    }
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
