//! Reads TOML key by key, and reports each problem with its file and line.

mod problem;
mod section;
mod source;
pub mod value;

pub use problem::{PolicyError, Problem};
pub use section::{Section, defaults, named_tables, read_files};
pub use source::{Place, PolicyText, Source};
