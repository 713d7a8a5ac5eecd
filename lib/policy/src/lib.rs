//! The policy file's types and the decision that follows from them. Nothing here does I/O.

#![forbid(unsafe_code)]

mod case;
mod classify;
mod contradictions;
mod decide;
mod evidence;
mod governance;
mod health;
mod model;
mod nearest;
mod outputs;
mod parse;
mod permit;
mod placement;
mod posture;
mod refusal;
mod request;
mod rules;
mod settings;
mod signal;
mod snapshot;
mod stores;
mod wording;

pub use case::{Case, Expected};
pub use classify::Origin;
pub use contradictions::Contradiction;
pub use decide::{Admission, Defaults, decide};
pub use evidence::{AuditSettings, CanarySettings, Percent, ReportSettings, WhenFull};
pub use governance::{DataSettings, GrantSettings, Patterns, Stewardship};
pub use health::{Check, HealthSettings, IncidentSettings, MetricsSettings};
pub use model::{Agreement, Class, Partition, Policy};
pub use nearest::nearest;
pub use outputs::Paths;
pub use parse::{MAX_POLICY_BYTES, Place, PolicyError, PolicyText, Problem, Source, parse_cases};
pub use placement::{NodeFault, Placement};
pub use posture::{AttestationSettings, Demand, Fitness, PostureSettings};
pub use refusal::{Reason, Refusal};
pub use request::{Client, Owner, Request, Stage};
pub use settings::{
    ConfineSettings, ControllerSettings, GpuSettings, NetworkSettings, ScratchSettings,
};
pub use signal::{Response, Signal};
pub use snapshot::{Snapshot, UserFacts};
pub use stores::{Store, StoreMembers, StoreUser};
