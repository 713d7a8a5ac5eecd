//! The policy file's types and the decision that follows from them. Nothing here does I/O.
//!
//! [`PolicyText::parse`] gives a [`Policy`], and [`decide`] judges a [`Request`] by it. Each key of
//! a `[class.NAME]` table is one entry under `rules/`, with its parsing, check and wording.

#![forbid(unsafe_code)]

mod case;
mod class;
mod classify;
mod contradictions;
mod decide;
mod explain;
mod parse;
mod peers;
mod placement;
mod policy;
mod refusal;
mod request;
mod rules;
mod settings;
mod show;
mod signal;
mod snapshot;
mod steering;
mod store;
mod store_access;
mod syntax;

pub use case::{Case, parse_cases};
pub use class::{Agreement, Class};
pub use classify::Origin;
pub use contradictions::Contradiction;
pub use decide::{Admission, decide};
pub use explain::{Citation, Explanation};
pub use parse::MAX_POLICY_BYTES;
pub use peers::PeerGroup;
pub use placement::{Demand, Fitness, NodeFault, Placement};
pub use policy::{Partition, Policy};
pub use refusal::{Reason, ReasonKind, Refusal};
pub use request::{Client, Defaults, Owner, Paths, Request, Stage};
pub use settings::audit::{AuditSettings, CanarySettings, ReportSettings, WhenFull};
pub use settings::data::{DataSettings, GrantSettings, Patterns};
pub use settings::health::{Check, HealthSettings, IncidentSettings, MetricsSettings};
pub use settings::programs::{
    ConfineSettings, ControllerSettings, GpuSettings, NetworkSettings, ScratchSettings,
    ShellSettings,
};
pub use settings::trust::{AttestationSettings, PostureSettings};
pub use signal::{Delay, Grade, Response, Signal, Traits};
pub use snapshot::{Snapshot, UserFacts};
pub use steering::{Plan, Steering, Wait};
pub use store::{Stewardship, Store, StoreMembers, StoreUser};
pub use syntax::value::nearest;
pub use syntax::{Place, PolicyError, PolicyText, Problem, Source};
