//! Checks the requirements that a node meets, its parts, and its TPM's record of the boot.

#![forbid(unsafe_code)]

mod error;
mod gpus;
pub mod inventory;
pub mod inventory_report;
pub mod posture;
pub mod readiness;
pub mod tpm;
pub mod verdicts;

pub use crate::error::Error;
pub use crate::gpus::{Gpus, read_gpus};

/// The trimmed text of a file in /proc or /sys. It is empty if the file cannot be read.
fn kernel_file(file: impl AsRef<std::path::Path>) -> String {
    std::fs::read_to_string(file).unwrap_or_default().trim().to_owned()
}
