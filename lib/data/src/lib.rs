//! What `sguard data` does: ingest, verify, scan, export and expire.
//!
//! Each of those modules checks the caller's rights and writes the audit records. The program must
//! first set its umask to 0, because each file is created with the exact mode that it is to have.

#![forbid(unsafe_code)]

mod checksum;
pub mod expire;
pub mod export;
pub mod feedback;
mod file_path;
pub mod ingest;
pub mod listing;
pub mod manifest;
pub mod real_paths;
pub mod records;
pub mod scan;
mod steward;
pub mod store;
mod tree;
pub mod verify;

pub use checksum::{Entry, Sha256};
pub use feedback::{Summary, files_and_size};
pub use file_path::FilePath;
pub use store::OpenStore;
pub use tree::{Input, Tree};
