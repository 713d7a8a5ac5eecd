//! Reads TOML key by key, and reports each problem with its file and line.

mod nearest;
mod problem;
mod section;
mod source;
pub mod value;

pub use nearest::nearest;
pub use problem::{PolicyError, Problem};
pub use section::{Section, named_tables, read_files};
pub use source::{Place, PolicyText, Source};
