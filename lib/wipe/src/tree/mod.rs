//! What root does to a directory tree that a user made, and may still be changing.

pub mod overwrite;
pub mod page_cache;
pub mod remove;
pub mod unmount;
mod walk;
