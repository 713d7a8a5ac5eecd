//! Lets a task start only the containers that its job's class approves.

use std::fs::File;

use sguard_slurm::container::{
    self, BUNDLE_VARIABLE, INTERACTIVE_STEP, PYXIS_OPTIONS, PyxisOption,
};
use sguard_slurm_config::SlurmConf;
use sguard_slurm_plugin::spank::{Kind, Task};
use sguard_state::job_record::{ImageCheck, JobRecord};
use sguard_types::{JobId, Mode};
use sguard_view::image_check::ImageRequest;

pub struct Images {
    check: ImageCheck,
    step: String,
    bundles: Result<Vec<String>, String>,
    /// The node's own mount namespace.
    outside: Result<File, String>,
}

impl Images {
    /// Call this once for a step, before it enters the view. `None` if the class has no `images`.
    pub fn prepare(record: &JobRecord, task: &Task) -> Option<Self> {
        let check = record.images.as_ref().filter(|_| task.kind() != Kind::Extern)?.clone();
        let step = task.step_name().unwrap_or_default();
        // Without that file Slurm starts no container, and slurmctld need not be asked.
        let bundles = match SlurmConf::locate().with_file_name("oci.conf").try_exists() {
            Ok(false) => Ok(Vec::new()),
            _ => bundles(record.run.job, task, &step).map_err(|error| error.to_string()),
        };
        let outside =
            File::open(sguard_sys::namespace::OWN_MOUNTS).map_err(|error| error.to_string());
        Some(Self { check, step, bundles, outside })
    }

    /// Runs in each task's process, as Slurm gives out another plugin's options no sooner.
    pub fn check(&self, record: &JobRecord, task: &Task) -> Result<(), String> {
        let from_env = |name| task.env(name).map(|value| value.to_string_lossy().into_owned());
        let value = |it: PyxisOption| task.option(it.name).or_else(|| from_env(it.variable));
        let containers =
            self.bundles.clone().map(|it| container::asked(it, PYXIS_OPTIONS.map(value)));
        if containers.as_ref().is_ok_and(Vec::is_empty) {
            return Ok(());
        }
        let request = ImageRequest { run: record.run, step: self.step.clone(), containers };
        let ask = |outside| request.ask(&self.check, outside).map_err(|error| error.to_string());
        let answer = self.outside.as_ref().map_err(String::clone).and_then(ask);
        let refusal = answer.unwrap_or_else(|error| {
            Some(crate::unprepared(&format!("its container cannot be checked: {error}")))
        });
        refusal.filter(|_| record.mode == Mode::Enforce).map_or(Ok(()), Err)
    }
}

fn bundles(job: JobId, task: &Task, step: &str) -> Result<Vec<String>, sguard_slurm::Error> {
    let mut bundles = container::bundles_of(job, step)?;
    let own = task.env(BUNDLE_VARIABLE).filter(|_| step == INTERACTIVE_STEP);
    bundles.extend(own.map(|it| it.to_string_lossy().into_owned()));
    bundles.dedup();
    Ok(bundles)
}
