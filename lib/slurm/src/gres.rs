//! Which device files stand at each position of a node's list of GPUs.

use std::path::PathBuf;

use sguard_sys::child::Limits;
use sguard_types::host_list;

use crate::{Error, Node, command};

/// slurmd asks the driver, which hangs on a GPU that has failed.
const LIMITS: Limits = Limits::seconds(60);

/// The device files of each GPU, in the order in which `SLURM_JOB_GPUS` counts. Only slurmd knows
/// that order: it merges gres.conf with what it detects, and sorts the result. A MIG instance has
/// several files.
pub fn gpu_device_files(node: &Node) -> Result<Vec<Vec<PathBuf>>, Error> {
    let mut slurmd = command::prepared("sbin/slurmd");
    let output = LIMITS.output(slurmd.args(["-G", "-N", node.name()]));
    let output = command::checked("sbin/slurmd", output)?;
    let mut gpus = Vec::new();
    for line in String::from_utf8_lossy(&output.stderr).lines() {
        let field = |key| line.split(' ').find_map(|word| word.strip_prefix(key));
        let Some(files) = field("File=").filter(|_| line.contains("Gres Name=gpu ")) else {
            continue;
        };
        // A range such as /dev/nvidia[0-3] is a host list to Slurm.
        let files = host_list::expand(files).map_err(|_| command::unreadable("sbin/slurmd"))?;
        let files = files.into_iter().map(PathBuf::from);
        match field("Count=") {
            Some("1") => gpus.push(files.collect()),
            _ => gpus.extend(files.map(|file| vec![file])),
        }
    }
    Ok(gpus)
}
