//! `sguard init`, `enable` and `disable`: from installed files to a protected cluster, and back.

mod accounting;
mod backup;
pub mod disable;
mod edit;
pub mod enable;
mod hosts;
pub mod init;
mod plan;
pub mod scripts;
pub mod step;
mod switch;

use std::io;
use std::path::PathBuf;

pub use self::hosts::{Hosts, is_here, sguard_by_ssh};
pub use self::plan::names_sguard;

/// Where another of sguard's programs lies, by where this one does.
fn program(name: &str) -> io::Result<PathBuf> {
    let dir = std::env::current_exe()?.with_file_name("");
    let dir = if name == "sguard" { dir } else { dir.with_file_name("sbin") };
    Ok(dir.join(name))
}
