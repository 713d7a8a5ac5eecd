//! What a node is: the requirements that it meets, the parts that it has, and what its TPM says of its boot.

#![forbid(unsafe_code)]

mod gpus;
pub mod inventory;
pub mod posture;
pub mod tpm;
pub mod verdicts;

pub use crate::gpus::{Gpus, read_gpus};

/// A file of the kernel's; empty if it is not there.
fn text(file: impl AsRef<std::path::Path>) -> String {
    std::fs::read_to_string(file).unwrap_or_default().trim().to_owned()
}
