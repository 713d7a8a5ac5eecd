//! Data from its arrival in a store to its deletion. The caller checks who may do what, and records it.

#![forbid(unsafe_code)]

mod checksum;
pub mod expire;
pub mod export;
pub mod ingest;
pub mod listing;
mod name;
mod place;
pub mod scan;
mod shelf;
mod tree;
pub mod verify;

pub use checksum::{Entry, Sha256};
pub use name::Name;
pub use place::{Located, Place};
pub use tree::{Spot, Tree};

/// What sguard itself keeps in a store has a name that begins with this.
const OWN_PREFIX: &str = ".sguard-";

/// Random, and short enough to type.
pub fn new_id() -> std::io::Result<String> {
    Ok(hex::encode(sguard_sys::random::<6>()?))
}

/// Only such a text may become part of a file's name.
pub fn is_id(text: &str) -> bool {
    text.len() == 12 && text.bytes().all(|byte| matches!(byte, b'0'..=b'9' | b'a'..=b'f'))
}
