//! Why a job is refused. The user's message and the audit record are both made from this.

use sguard_types::ClassName;
use sguard_types::text::listed;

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

    pub fn summary(&self) -> String {
        Reason::summary(&self.reasons)
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Reason {
    /// The key that the refusal rests on, such as `class.phi.groups`, or a built-in rule's name.
    pub rule: String,
    pub problem: String,
    pub remedy: String,
    pub kind: ReasonKind,
}

/// The few reasons that a caller handles specially.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum ReasonKind {
    NotAMember,
    /// A node of the job does not meet the class's `node_requires`.
    UntrustedNode,
    /// The job would share nodes against the class's `isolation`.
    SharedNode,
    /// The job could run past the end of the permit with this id.
    OutlastsPermit(String),
    Other,
}

/// What is wrong, and what would work.
pub(crate) type Wording = (String, String);

impl Reason {
    pub fn new(rule: impl Into<String>, (problem, remedy): Wording) -> Self {
        Self { rule: rule.into(), problem, remedy, kind: ReasonKind::Other }
    }

    pub(crate) fn of_class(class: &ClassName, key: &str, wording: Wording) -> Self {
        Self::new(["class", class.as_str(), key].join("."), wording)
    }

    pub(crate) fn with_kind(self, kind: ReasonKind) -> Self {
        Self { kind, ..self }
    }

    pub fn rules(reasons: &[Self]) -> Vec<String> {
        reasons.iter().map(|reason| reason.rule.clone()).collect()
    }

    /// Every problem on one line, without the remedies.
    pub fn summary(reasons: &[Self]) -> String {
        reasons.iter().map(|reason| reason.problem.as_str()).collect::<Vec<_>>().join("; ")
    }

    pub fn is_untrusted_node(&self) -> bool {
        self.kind == ReasonKind::UntrustedNode
    }
}

pub(crate) fn use_option(option: &str, values: &[impl AsRef<str>]) -> String {
    match values {
        [_] => format!("use --{option}={}", listed(values)),
        _ => format!("use --{option} with one of {}", listed(values)),
    }
}

pub(crate) fn use_partition(allowed: &[impl AsRef<str>]) -> String {
    match allowed {
        [] => "ask your admin to run `sguard policy check`: no partition would do".into(),
        [_] => use_option("partition", allowed) + ", or leave the partition out",
        _ => use_option("partition", allowed) + ", or leave it out",
    }
}

pub(crate) fn use_class(usable: &[&ClassName]) -> String {
    match usable {
        [] => "no class is open to you; ask your admin for access".into(),
        [only] => format!("use --data-class={only}, the class that is open to you"),
        _ => format!("use --data-class with one of your classes: {}", listed(usable)),
    }
}
