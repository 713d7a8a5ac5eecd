//! The policy file's types and the decision that follows from them. Nothing here does I/O.

#![forbid(unsafe_code)]

mod case;
mod classify;
mod console;
mod contradictions;
mod decide;
pub mod drain;
mod egress;
mod evidence;
mod governance;
mod health;
pub mod host_list;
mod images;
mod layout;
mod model;
mod outputs;
mod parse;
mod permit;
mod placement;
mod posture;
mod protections;
mod refusal;
mod request;
mod rules;
mod settings;
mod signal;
mod size;
mod snapshot;
mod stores;
pub mod text;
mod time_limit;
mod wording;

pub use case::{Case, Expected};
pub use classify::Origin;
pub use console::{Console, ConsoleRefusal};
pub use contradictions::Contradiction;
pub use decide::{Admission, Defaults, decide};
pub use egress::{Destination, Egress};
pub use evidence::{AuditSettings, CanarySettings, FileRecords, Percent, ReportSettings, WhenFull};
pub use governance::{Care, DataSettings, GrantSettings, Patterns};
pub use health::{Check, HealthSettings, IncidentSettings, MetricsSettings, SiteCommand};
pub use images::{Container, Image, ImageFault, ImageRules, ImageSettings};
pub use layout::{Layout, NodeFacts, PartitionFacts};
pub use model::{Agreement, Class, ClassName, Mode, Partition, Policy};
pub use outputs::Paths;
pub use parse::{MAX_POLICY_BYTES, Place, PolicyError, PolicyText, Problem, Source, parse_cases};
pub use permit::{Permit, Waivable};
pub use placement::{NodeFault, Placement};
pub use posture::{
    AttestationSettings, Demand, Fitness, PostureSettings, Postures, Requirement, Requirements,
};
pub use protections::{Isolation, Protections, Scratch, ScratchMethod};
pub use refusal::{Reason, Refusal};
pub use request::{Client, Owner, Request, Stage};
pub use settings::{
    ConfineSettings, ControllerSettings, GpuSettings, NetworkSettings, ScratchSettings,
};
pub use signal::{Response, Signal};
pub use size::Size;
pub use snapshot::{Snapshot, UserFacts};
pub use stores::{Access, Circle, Store, Visitor};
pub use time_limit::TimeLimit;
