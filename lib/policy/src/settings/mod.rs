//! The tables other than classes and stores. Each type has its defaults and its parser beside it.

pub mod audit;
pub mod data;
pub mod health;
pub mod programs;
pub mod trust;
