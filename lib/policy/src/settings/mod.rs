//! The tables other than classes and stores. Each type has its parser beside it, with the defaults.

pub mod audit;
pub mod data;
pub mod health;
pub mod programs;
pub mod trust;
