//! A node's own part in its quarantine: it takes no job, wipes nothing, and keeps its users off the network.
//!
//! All of it rests on the node's root, so it stops a user and not an intruder who has become root.

mod evidence;

use std::io;
use std::path::Path;

use sguard_state::paths::QUARANTINE_MARK;

pub use self::evidence::Evidence;
use sguard_state::files::{self, Replace};
use sguard_sys::fs::ensure_dir;
use sguard_sys::tool::NFT;

const TABLE: &str = "inet sguard_quarantine";

pub fn is_on() -> bool {
    Path::new(QUARANTINE_MARK).exists()
}

/// The mark comes first, as an epilog could wipe the evidence at any moment.
pub fn mark() -> io::Result<()> {
    Path::new(QUARANTINE_MARK).parent().map_or(Ok(()), |dir| ensure_dir(dir, 0o755))?;
    Replace { durable: true, owner: None }.write(Path::new(QUARANTINE_MARK), b"")
}

/// While the mark is there. Packets are dropped and not refused, so that connections stay to be looked at.
pub fn keep_cut_off() -> io::Result<()> {
    if !is_on() {
        return Ok(());
    }
    let script = format!(
        "add table {TABLE}\nflush table {TABLE}\n\
         add chain {TABLE} output {{ type filter hook output priority -120; }}\n\
         add rule {TABLE} output oif != lo meta skuid >= 1000 drop\n"
    );
    NFT.run(&["--file", "-"], script.as_bytes())?;
    // Another process may have lifted it meanwhile.
    if is_on() { Ok(()) } else { remove_table() }
}

/// The evidence stays.
pub fn lift() -> io::Result<()> {
    files::remove(Path::new(QUARANTINE_MARK))?;
    remove_table()
}

fn remove_table() -> io::Result<()> {
    let script = format!("add table {TABLE}\ndelete table {TABLE}\n");
    NFT.run(&["--file", "-"], script.as_bytes()).map(drop)
}
