//! What the wipe of a GPU's memory has reached, as its receipt records it.

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Wiped {
    pub bytes_overwritten: u64,
    pub bytes_verified: u64,
    /// The driver's reserve, and the wipe's own context.
    pub bytes_unreachable: u64,
    /// What the driver reported as free after the wipe had made its context.
    pub bytes_free: u64,
    pub shared_memory: SharedWiped,
    /// The durations of the pass that writes zeros, and of the pass that checks them.
    pub write_microseconds: u64,
    pub check_microseconds: u64,
}

/// The wipe of shared memory, of which each multiprocessor has its own.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct SharedWiped {
    pub multiprocessors: u32,
    pub bytes_verified_each: u32,
    pub bytes_unreachable_each: u32,
}
