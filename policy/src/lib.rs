//! The policy file's types and the decision that follows from them. Nothing here does I/O.

#![forbid(unsafe_code)]

mod decide;
mod egress;
mod model;
mod parse;
mod protections;
mod refusal;
mod snapshot;
pub mod text;
mod time_limit;

pub use decide::{Admission, Request, decide};
pub use egress::{Destination, Egress};
pub use model::{
    Class, ClassName, ControllerSettings, GpuSettings, HealthSettings, Mode, Policy,
    ScratchSettings, Store,
};
pub use parse::{MAX_POLICY_BYTES, PolicyError, PolicyText, Problem};
pub use protections::{Isolation, Protections, Scratch};
pub use refusal::{Reason, Refusal};
pub use snapshot::{Snapshot, UserFacts};
pub use time_limit::TimeLimit;
