//! A quarantined node itself takes no job, wipes nothing, and keeps its users off the network.
//!
//! The node's own root enforces this, so it stops a user, but not an intruder who has become root.

mod evidence;

use std::io;
use std::path::Path;

use sguard_state::files::{self, Replace};
use sguard_state::paths::QUARANTINE_MARK;
use sguard_sys::fs::ensure_dir;
use sguard_sys::tool::NFT;

pub use self::evidence::gather_evidence;

const TABLE: &str = "inet sguard_quarantine";

pub fn is_on() -> bool {
    Path::new(QUARANTINE_MARK).exists()
}

/// Begins the quarantine. Call this first: until the mark exists, an epilog can wipe the evidence.
pub fn mark() -> io::Result<()> {
    Path::new(QUARANTINE_MARK).parent().map_or(Ok(()), |dir| ensure_dir(dir, 0o755))?;
    Replace::DURABLE.write(Path::new(QUARANTINE_MARK), b"")
}

/// Loads the nftables rule that drops users' outgoing packets, if the node is quarantined.
/// Packets are dropped, not rejected, so that open connections remain for the investigation.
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
    // Another process may have lifted the quarantine meanwhile.
    if is_on() { Ok(()) } else { remove_table() }
}

/// Removes the mark and the nftables rule. The evidence stays.
pub fn lift() -> io::Result<()> {
    files::remove(Path::new(QUARANTINE_MARK))?;
    remove_table()
}

fn remove_table() -> io::Result<()> {
    let script = format!("add table {TABLE}\ndelete table {TABLE}\n");
    NFT.run(&["--file", "-"], script.as_bytes()).map(drop)
}
