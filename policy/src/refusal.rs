//! Why a job is refused. The user's message and the audit record are both made from this.

use crate::text::{listed, quoted};
use crate::{ClassName, TimeLimit};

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
        self.reasons.iter().map(Reason::rule).collect()
    }

    /// Every problem on one line, without the remedies.
    pub fn summary(&self) -> String {
        self.reasons.iter().map(Reason::problem).collect::<Vec<_>>().join("; ")
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Reason {
    NoClass { usable: Vec<ClassName> },
    UnknownClass { asked: String, usable: Vec<ClassName> },
    AccountHasAnotherClass { account: String, class: ClassName, asked: String },
    NotAMember { class: ClassName, groups: Vec<String>, usable: Vec<ClassName> },
    GroupsUnknown { class: ClassName },
    ForbiddenPartition { class: ClassName, asked: String, allowed: Vec<String> },
    TooLong { class: ClassName, asked: TimeLimit, max: TimeLimit },
}

impl Reason {
    /// The key in the policy file that the refusal rests on.
    pub fn rule(&self) -> String {
        match self {
            Self::NoClass { .. } => "default_class".into(),
            Self::UnknownClass { .. } => "class".into(),
            Self::AccountHasAnotherClass { class, .. } => format!("class.{class}.accounts"),
            Self::NotAMember { class, .. } | Self::GroupsUnknown { class } => {
                format!("class.{class}.groups")
            }
            Self::ForbiddenPartition { class, .. } => format!("class.{class}.partitions"),
            Self::TooLong { class, .. } => format!("class.{class}.max_time"),
        }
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
            Self::NotAMember { groups, usable, .. } if usable.is_empty() => {
                format!("ask to join {}", any_of(groups))
            }
            Self::NotAMember { groups, usable, .. } => {
                format!("ask to join {}, or {}", any_of(groups), choose_from(usable))
            }
            Self::GroupsUnknown { .. } => {
                "try again in a moment; if it lasts, ask your admin to check sguard-controld".into()
            }
            Self::ForbiddenPartition { allowed, .. } => match allowed.as_slice() {
                [only] => format!("use --partition={only}, or leave the partition out"),
                _ => format!("use --partition with one of {}, or leave it out", listed(allowed)),
            },
            Self::TooLong { max, .. } => format!("use --time={max} or less"),
        }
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
