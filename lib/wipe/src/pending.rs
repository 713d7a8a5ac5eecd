//! Which finished runs have yet to be wiped from this node, and why the last try failed.

use std::io;
use std::path::{Path, PathBuf};

use sguard_slurm::Node;
use sguard_state::files::{self, Replace};
use sguard_state::job_record::{self, RecordFile};
use sguard_state::paths::WIPE_FAILURES;
use sguard_sys::fs::ensure_dir;
use sguard_types::Run;

pub struct PendingWipes {
    /// The runs whose clean-up is pending or in progress.
    pub runs: Vec<RecordFile>,
    /// Why Slurm could not tell which of the other runs are over.
    pub slurm_error: Option<sguard_slurm::Error>,
}

/// A crash can lose the epilog, and then only Slurm knows that a run is over. Of the runs whose
/// clean-up has not begun, `suspects` picks those to ask Slurm about. Each costs one request.
pub fn find(
    node: &Node,
    suspects: impl FnOnce(Vec<RecordFile>) -> Vec<RecordFile>,
) -> io::Result<PendingWipes> {
    let (mut over, others): (Vec<_>, Vec<_>) =
        job_record::list()?.into_iter().partition(|file| file.has_ended);
    let asked = suspects(others).into_iter().try_for_each(|file| {
        node.has_run(file.run).map(|is_running| over.extend((!is_running).then_some(file)))
    });
    over.sort();
    Ok(PendingWipes { runs: over, slurm_error: asked.err() })
}

fn failure_file(run: Run) -> PathBuf {
    Path::new(WIPE_FAILURES).join(format!("{run}.txt"))
}

/// Why the last wipe failed. `None` if there has been none, or it was killed.
pub fn failure(run: Run) -> Option<String> {
    files::read_to_string(failure_file(run)).ok()
}

pub(crate) fn note_failure(run: Run, why: &str) {
    // Without the note, the daemon merely tries again sooner.
    let _ = ensure_dir(Path::new(WIPE_FAILURES), 0o700)
        .and_then(|()| Replace::default().write(&failure_file(run), why.as_bytes()));
}

pub(crate) fn forget_failure(run: Run) {
    let _ = files::remove(&failure_file(run));
}
