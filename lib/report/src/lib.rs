//! Turns the audit log into evidence: a [`Report`] on a period, a [`certificate`] for one job, and a store's [`lineage`].

#![forbid(unsafe_code)]

mod access;
pub mod certificate;
mod controls;
mod exceptions;
mod gather;
mod governance;
mod incidents;
mod jobs;
mod line;
pub mod lineage;
mod make;
mod model;
mod observed;
mod outflow;
mod page;
mod period;
mod sheet;
mod site;
pub mod tally;
mod trust;

pub use gather::Gatherer;
pub use model::Report;
pub use period::Period;
pub use site::Site;
