//! How much each job has used its GPUs. The daemon samples this for the job's last record.

use std::collections::BTreeMap;
use std::io;

use serde::{Deserialize, Serialize};
use sguard_types::Run;

use crate::files::Replace;
use crate::format;
use crate::paths::GPU_USE;

/// One job's use of one GPU. A figure that the GPU does not report is `None`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct GpuUse {
    /// How long it was watched.
    pub seconds: f64,
    /// For how long of that time a kernel was running.
    pub busy_seconds: Option<f64>,
    pub peak_bytes: Option<u64>,
    pub joules: Option<f64>,
}

/// By the GPU's UUID.
pub type Uses = BTreeMap<String, GpuUse>;

#[derive(Serialize, Deserialize)]
pub struct UsesByRun {
    runs: Vec<(Run, Uses)>,
}

pub fn save(runs: Vec<(Run, Uses)>) -> io::Result<()> {
    format::GPU_USE.write(GPU_USE, &UsesByRun { runs }, Replace::default())
}

/// Empty if the daemon has not seen the run.
pub fn of(run: Run) -> Uses {
    let saved: Option<UsesByRun> = format::GPU_USE.read(GPU_USE).ok().flatten();
    let mut runs = saved.into_iter().flat_map(|saved| saved.runs);
    runs.find(|(other, _)| *other == run).map(|(_, uses)| uses).unwrap_or_default()
}
