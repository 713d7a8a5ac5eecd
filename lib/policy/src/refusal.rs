//! Why a job is refused. The user's message and the audit record are both made from this.

use std::path::PathBuf;

use sguard_types::{ClassName, Console, ImageFault, ImageRules, Permit, Requirement, TimeLimit};

use crate::{Agreement, NodeFault};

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
    /// A change of account, on a job that has its class only through the account.
    WouldShedClass {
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
    UntrustedNode {
        class: ClassName,
        node: String,
        lacks: Vec<Requirement>,
    },
    /// `node` is the first of those that fall short.
    TooFewTrustedNodes {
        class: ClassName,
        node: String,
        lacks: Vec<Requirement>,
    },
    UnapprovedImage {
        class: ClassName,
        fault: ImageFault,
        rules: ImageRules,
    },
    SharesNodes {
        class: ClassName,
    },
    /// The job may use `store`, which has no `source`.
    OpenStore {
        class: ClassName,
        store: String,
    },
    /// `option` is `output` or `error`, and `store` one that would do. The file is left out, as
    /// its name can hold sensitive data.
    OutputOutsideStores {
        class: ClassName,
        option: &'static str,
        store: Option<PathBuf>,
    },
    /// For a job that is not confined.
    OutputInClosedStore {
        class: ClassName,
        option: &'static str,
        owner: ClassName,
    },
    ClosedConsole {
        class: ClassName,
        console: Console,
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
    /// `permit` sets `reason` aside, but not for as long as the job could run.
    OutlastsPermit {
        reason: Box<Reason>,
        permit: Permit,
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

    pub fn is_untrusted_node(&self) -> bool {
        matches!(self, Self::UntrustedNode { .. })
    }

    pub fn is_shared_node(&self) -> bool {
        matches!(self, Self::SharesNodes { .. })
    }

    pub fn is_not_a_member(&self) -> bool {
        matches!(self, Self::NotAMember { .. })
    }

    pub fn outlasts(&self, ended: &Permit) -> bool {
        matches!(self, Self::OutlastsPermit { permit, .. } if permit.id == ended.id)
    }

    /// The key in the policy file that the refusal rests on, or the name of a built-in rule.
    pub fn rule(&self) -> String {
        let (class, key) = match self {
            Self::NoClass { .. } => return "default_class".into(),
            Self::OutlastsPermit { reason, .. } => return reason.rule(),
            Self::OpenStore { store, .. } => return format!("store.{store}.source"),
            Self::UnknownClass { .. } => return "class".into(),
            Self::PartsDiffer { .. } => return "one_class_per_job".into(),
            Self::AccountHasAnotherClass { class, .. } | Self::WouldShedClass { class, .. } => {
                (class, "accounts")
            }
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
            Self::UntrustedNode { class, .. } | Self::TooFewTrustedNodes { class, .. } => {
                (class, "node_requires")
            }
            Self::UnapprovedImage { class, .. } => (class, "images"),
            Self::SharesNodes { class } => (class, "isolation"),
            Self::OutputOutsideStores { class, .. } => (class, "confine"),
            Self::OutputInClosedStore { class, .. } => (class, "reads"),
            Self::ClosedConsole { class, .. } => (class, "console"),
            Self::ForbiddenQos { class, .. } => (class, "qos"),
            Self::TooLong { class, .. } => (class, "max_time"),
            Self::TooManyGpus { class, .. } => (class, "max_gpus"),
            Self::OutlastsAgreement { class, .. } => (class, "agreement"),
        };
        format!("class.{class}.{key}")
    }
}
