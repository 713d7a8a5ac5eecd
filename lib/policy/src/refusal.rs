//! Why a job is refused. The user's message and the audit record are both made from this.

use sguard_types::text::listed;
use sguard_types::{ClassName, Permit};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Refusal {
    /// The class that the job was judged under, if one could be determined.
    pub class: Option<ClassName>,
    pub reasons: Vec<Reason>,
}

impl Refusal {
    /// For each reason, a line on what is wrong and a line on what would work.
    pub fn message(&self, contact: Option<&str>) -> String {
        let lines = self.reasons.iter().map(|Reason { problem, remedy, .. }| {
            format!("sguard: job refused: {problem}.\nsguard: {remedy}.")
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

/// One rule that a job breaks.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Reason {
    rule: String,
    problem: String,
    remedy: String,
    pub(crate) kind: Kind,
}

/// The few reasons that a caller handles specially.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Kind {
    NotAMember,
    UntrustedNode,
    SharedNode,
    OutlastsPermit { id: String },
    Other,
}

/// What is wrong, and what would work.
pub(crate) type Wording = (String, String);

impl Reason {
    pub(crate) fn new(rule: impl Into<String>, (problem, remedy): Wording) -> Self {
        Self { rule: rule.into(), problem, remedy, kind: Kind::Other }
    }

    pub(crate) fn of_class(class: &ClassName, key: &str, wording: Wording) -> Self {
        Self::new(["class", class.as_str(), key].join("."), wording)
    }

    pub(crate) fn with_kind(self, kind: Kind) -> Self {
        Self { kind, ..self }
    }

    /// The key that the refusal rests on, such as `class.phi.groups`, or a built-in rule's name.
    pub fn rule(&self) -> &str {
        &self.rule
    }

    pub fn problem(&self) -> &str {
        &self.problem
    }

    pub fn remedy(&self) -> &str {
        &self.remedy
    }

    pub fn rules(reasons: &[Self]) -> Vec<String> {
        reasons.iter().map(|reason| reason.rule.clone()).collect()
    }

    /// Every problem on one line, without the remedies.
    pub fn summary(reasons: &[Self]) -> String {
        reasons.iter().map(Self::problem).collect::<Vec<_>>().join("; ")
    }

    pub fn is_not_a_member(&self) -> bool {
        self.kind == Kind::NotAMember
    }

    /// Whether a node of the job does not meet the class's `node_requires`.
    pub fn is_untrusted_node(&self) -> bool {
        self.kind == Kind::UntrustedNode
    }

    /// Whether the job would share nodes against the class's `isolation`.
    pub fn is_shared_node(&self) -> bool {
        self.kind == Kind::SharedNode
    }

    /// Whether the job is refused because it could run past the end of `permit`.
    pub fn outlasts(&self, permit: &Permit) -> bool {
        matches!(&self.kind, Kind::OutlastsPermit { id } if *id == permit.id)
    }
}

/// A remedy that offers the allowed values of one of sbatch's options.
pub(crate) fn use_option(option: &str, values: &[impl AsRef<str>]) -> String {
    match values {
        [_] => format!("use --{option}={}", listed(values)),
        _ => format!("use --{option} with one of {}", listed(values)),
    }
}

/// A remedy that offers the partitions that a job may use.
pub(crate) fn use_partition(allowed: &[impl AsRef<str>]) -> String {
    match allowed {
        [] => "ask your admin to run `sguard policy check`: no partition would do".into(),
        [_] => use_option("partition", allowed) + ", or leave the partition out",
        _ => use_option("partition", allowed) + ", or leave it out",
    }
}

/// A remedy that offers the classes that a user may use.
pub(crate) fn use_class(usable: &[&ClassName]) -> String {
    match usable {
        [] => "no class is open to you; ask your admin for access".into(),
        [only] => format!("use --data-class={only}, the class that is open to you"),
        _ => format!("use --data-class with one of your classes: {}", listed(usable)),
    }
}
