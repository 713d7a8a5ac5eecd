//! What a class asks to have done for each of its jobs.

use serde::{Deserialize, Serialize};
use strum::{Display, IntoStaticStr, VariantArray};

use crate::{Console, Destination, Egress};

/// With whom a job may share nodes, from the weakest to the strictest.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[derive(Display, IntoStaticStr, VariantArray)]
#[strum(serialize_all = "lowercase")]
pub enum Isolation {
    Shared,
    Class,
    /// With the owner's other jobs that have the same class and studies.
    User,
    Node,
}

/// The kind of scratch that a class asks for, from the weakest to the strictest.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[derive(Display, IntoStaticStr, VariantArray)]
#[strum(serialize_all = "lowercase")]
pub enum Scratch {
    None,
    Plain,
    Overwrite,
    Encrypted,
    Memory,
}

/// A way to make scratch that can be wiped. By default, a node tries them in this order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
#[derive(IntoStaticStr, VariantArray)]
#[strum(serialize_all = "kebab-case")]
pub enum ScratchMethod {
    Fscrypt,
    FscryptImage,
    DmCrypt,
    Memory,
    Overwrite,
}

impl ScratchMethod {
    pub fn name(self) -> &'static str {
        self.into()
    }

    /// Whether the method can enforce `max_scratch`. A directory has no size of its own.
    pub fn can_limit_size(self) -> bool {
        match self {
            Self::Fscrypt => false,
            Self::FscryptImage | Self::DmCrypt | Self::Memory | Self::Overwrite => true,
        }
    }

    /// The strictest kind of scratch that the method provides.
    pub fn gives(self) -> Scratch {
        match self {
            Self::Fscrypt | Self::FscryptImage | Self::DmCrypt => Scratch::Encrypted,
            Self::Memory => Scratch::Memory,
            Self::Overwrite => Scratch::Overwrite,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Access {
    Hidden,
    Read,
    Write,
}

/// How the audit log names the files that jobs open in a class's stores.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[derive(Display, IntoStaticStr, VariantArray)]
#[strum(serialize_all = "lowercase")]
pub enum FileRecords {
    #[default]
    None,
    /// For stores whose file names are sensitive themselves.
    Inodes,
    Paths,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Protections {
    pub isolation: Isolation,
    pub confine: bool,
    pub scratch: Scratch,
    pub gpu_wipe: bool,
    pub egress: Egress,
    /// Who may connect to the job. Applies only with limited egress.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub ingress: Vec<Destination>,
    pub mail: bool,
    /// A stamp without this field gets the policy's value at the job's start.
    #[serde(default, skip_serializing_if = "Console::is_any")]
    pub console: Console,
}

impl Default for Protections {
    fn default() -> Self {
        Self::ORDINARY
    }
}

impl Protections {
    pub const ORDINARY: Self = Self {
        isolation: Isolation::Shared,
        confine: false,
        scratch: Scratch::None,
        gpu_wipe: false,
        egress: Egress::Any,
        ingress: Vec::new(),
        mail: true,
        console: Console::Any,
    };

    pub const SENSITIVE: Self = Self {
        isolation: Isolation::Node,
        confine: true,
        scratch: Scratch::Encrypted,
        gpu_wipe: true,
        egress: Egress::Only(Vec::new()),
        ingress: Vec::new(),
        mail: false,
        console: Console::Terminal,
    };

    /// Each protection at the stricter of its two values.
    #[must_use]
    pub fn stricter(&self, other: &Self) -> Self {
        Self {
            isolation: self.isolation.max(other.isolation),
            confine: self.confine || other.confine,
            scratch: self.scratch.max(other.scratch),
            gpu_wipe: self.gpu_wipe || other.gpu_wipe,
            egress: self.egress.stricter(&other.egress),
            ingress: match self.callers().stricter(&other.callers()) {
                Egress::Any => Vec::new(),
                Egress::Only(callers) => callers,
            },
            mail: self.mail && other.mail,
            console: self.console.max(other.console),
        }
    }

    fn callers(&self) -> Egress {
        match self.egress {
            Egress::Any => Egress::Any,
            Egress::Only(_) => Egress::Only(self.ingress.clone()),
        }
    }

    /// Only confinement and a firewall together keep a session from those beside it.
    pub fn suit_sessions(&self) -> bool {
        self.confine && self.egress != Egress::Any
    }

    /// Whether jobs of other classes must stay off the job's nodes.
    pub fn excludes_others(&self) -> bool {
        self.isolation != Isolation::Shared
    }
}
