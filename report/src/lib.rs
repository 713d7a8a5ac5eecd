//! Turns the audit log into evidence: a [`Report`] on a period, and a [`certificate`] for one job.
//! The caller asks Slurm and the directory; nothing here does.

#![forbid(unsafe_code)]

mod access;
pub mod certificate;
mod controls;
mod exceptions;
mod gather;
mod incidents;
mod jobs;
mod line;
mod model;
mod observed;
mod page;
mod sheet;

pub use gather::{Gatherer, Site};
pub use model::{Period, Report};
