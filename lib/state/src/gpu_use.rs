//! What each job has made of its GPUs, as the daemon samples it for the job's end record.

use std::collections::BTreeMap;
use std::io;
use std::path::Path;

use serde::{Deserialize, Serialize};
use sguard_types::Run;

use crate::files::Replace;
use crate::paths::GPU_USE;

const VERSION: u32 = 1;

/// Of one GPU. A figure that the GPU does not give is `None`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct GpuUse {
    /// How long it was watched.
    pub seconds: f64,
    /// For how much of that a kernel ran.
    pub busy_seconds: Option<f64>,
    pub peak_bytes: Option<u64>,
    pub joules: Option<f64>,
}

/// By the GPU's UUID.
pub type Uses = BTreeMap<String, GpuUse>;

#[derive(Serialize, Deserialize)]
pub struct Stored {
    version: u32,
    runs: Vec<(Run, Uses)>,
}

pub fn save(runs: Vec<(Run, Uses)>) -> io::Result<()> {
    let stored = Stored { version: VERSION, runs };
    Replace::default().write(Path::new(GPU_USE), &serde_json::to_vec(&stored)?)
}

/// Empty if the daemon has not seen the run.
pub fn of(run: Run) -> Uses {
    let stored = crate::files::read(GPU_USE)
        .ok()
        .and_then(|bytes| serde_json::from_slice::<Stored>(&bytes).ok());
    let mut runs = stored.filter(|it| it.version == VERSION).into_iter().flat_map(|it| it.runs);
    runs.find(|(other, _)| *other == run).map(|(_, uses)| uses).unwrap_or_default()
}
