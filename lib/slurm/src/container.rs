//! The ways in which a job or a step asks for a container.

use std::ffi::CStr;

use sguard_types::{Container, JobId};

use crate::Error;
use crate::command::{self, given};

/// An option of pyxis, NVIDIA's SPANK plugin for containers.
#[derive(Clone, Copy)]
pub struct PyxisOption {
    pub name: &'static CStr,
    /// The variable in which Slurm's clients pass the option on.
    pub passed_as: &'static str,
    /// The variable that pyxis reads if the option is not given.
    pub variable: &'static str,
}

/// The two options with which pyxis chooses a container.
pub const PYXIS_OPTIONS: [PyxisOption; 2] = [
    PyxisOption {
        name: c"container-image",
        passed_as: "_SLURM_SPANK_OPTION_pyxis_container_image",
        variable: "PYXIS_CONTAINER_IMAGE",
    },
    PyxisOption {
        name: c"container-name",
        passed_as: "_SLURM_SPANK_OPTION_pyxis_container_name",
        variable: "PYXIS_CONTAINER_NAME",
    },
];

/// The containers that are asked for by `--container`, and by the values of [`PYXIS_OPTIONS`].
pub fn asked(
    bundles: impl IntoIterator<Item = String>,
    pyxis: [Option<String>; 2],
) -> Vec<Container> {
    let [image, name] = pyxis.map(|value| value.filter(|it| !it.is_empty()));
    let bundles = bundles.into_iter().filter(|it| !it.is_empty()).map(Container::Bundle);
    let pyxis = [name.map(|_| Container::Named), image.map(Container::Image)];
    pyxis.into_iter().flatten().chain(bundles).collect()
}

/// For the step of `srun --interactive`, slurmctld shows the job's container, even if the step
/// names another. srun puts the step's container in this variable, unless that is already set.
pub const BUNDLE_VARIABLE: &str = "SLURM_CONTAINER";
pub const INTERACTIVE_STEP: &str = "interactive";

/// Asks slurmctld for a step's `--container`, because Slurm does not show it to a SPANK plugin. A
/// step that spans the parts of a heterogeneous job can have several.
pub fn bundles_of(job: JobId, step: &str) -> Result<Vec<String>, Error> {
    let options = ["--steps", &format!("--jobs={job}")];
    let rows = command::table("bin/squeue", ["JobID", "StepID", "Container"], &options)?;
    let is_own = |[id, name, _]: &&[String; 3]| {
        let name = name.split_once('.').and_then(|(_, name)| name.split('+').next());
        *id == job.to_string() && name == Some(step)
    };
    let own = Vec::from_iter(rows.iter().filter(is_own));
    if own.is_empty() {
        let cause = format!("it knows no step {job}.{step}");
        return Err(Error::Command { program: "bin/squeue", cause });
    }
    Ok(own.into_iter().filter_map(|[.., bundle]| given(bundle)).map(String::from).collect())
}
