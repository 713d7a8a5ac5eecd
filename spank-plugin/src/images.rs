//! Lets a task start only the containers that its job's class approves.

use std::fs::File;
use std::io;

use sguard_slurm::container::{
    self, BUNDLE_VARIABLE, INTERACTIVE_STEP, PYXIS_OPTIONS, PyxisOption,
};
use sguard_slurm_config::SlurmConf;
use sguard_slurm_plugin::spank::{Kind, Task};
use sguard_state::job_record::JobRecord;
use sguard_types::Mode;
use sguard_view::image_check::ImageRequest;

pub struct Images {
    step: String,
    bundles: Result<Vec<String>, String>,
    /// The node's own mount namespace.
    outside: io::Result<File>,
}

impl Images {
    /// Call this once for a step, before it enters the job's view. `None` if the class has no
    /// `images`.
    pub fn prepare(record: &JobRecord, task: &Task) -> Option<Self> {
        record.images().filter(|_| task.kind() != Kind::Extern)?;
        let step = task.step_name().unwrap_or_default();
        // Without that file Slurm starts no container, and slurmctld need not be asked.
        let bundles = match SlurmConf::locate().with_file_name("oci.conf").try_exists() {
            Ok(false) => Ok(Vec::new()),
            _ => bundles(record, task, &step).map_err(|error| error.to_string()),
        };
        Some(Self { step, bundles, outside: File::open("/proc/thread-self/ns/mnt") })
    }

    /// Runs in each task's process, as Slurm gives out another plugin's options no sooner.
    pub fn check(&self, record: &JobRecord, task: &Task) -> Result<(), String> {
        let value = |option: PyxisOption| {
            task.option(option.name)
                .or_else(|| Some(task.env(option.variable)?.to_string_lossy().into()))
        };
        let containers =
            self.bundles.clone().map(|it| container::asked(it, PYXIS_OPTIONS.map(value)));
        if containers.as_ref().is_ok_and(Vec::is_empty) {
            return Ok(());
        }
        let request = ImageRequest { run: record.run, step: self.step.clone(), containers };
        let outside = self.outside.as_ref().map_err(|error| io::Error::other(error.to_string()));
        let answer = outside.and_then(File::try_clone).and_then(|it| request.ask(record, it));
        let refusal = answer.unwrap_or_else(|error| {
            Some(crate::unprepared(&format!("its container cannot be checked: {error}")))
        });
        refusal.filter(|_| record.mode == Mode::Enforce).map_or(Ok(()), Err)
    }
}

fn bundles(
    record: &JobRecord,
    task: &Task,
    step: &str,
) -> Result<Vec<String>, sguard_slurm::Error> {
    let mut bundles = container::bundles_of(record.run.job, step)?;
    let own = task.env(BUNDLE_VARIABLE).filter(|_| step == INTERACTIVE_STEP);
    bundles.extend(own.map(|it| it.to_string_lossy().into_owned()));
    bundles.dedup();
    Ok(bundles)
}
