//! Turns the audit log into evidence: a [`Report`] on a period, a [`certificate`] for one job, and a store's [`lineage`].
//! The caller asks Slurm and the directory; nothing here does.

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
mod model;
mod observed;
mod outflow;
mod page;
mod sheet;
mod trust;

pub use gather::{Gatherer, Site};
pub use model::{Period, Report};
