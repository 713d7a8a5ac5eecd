//! Which device file stands at each position of a node's list of GPUs.

use std::path::PathBuf;

use crate::{Error, Node, command};

/// In the order that `SLURM_JOB_GPUS` counts them. Only slurmd knows it: it merges gres.conf
/// with what it detects, and sorts the result.
pub fn gpu_device_files(node: &Node) -> Result<Vec<PathBuf>, Error> {
    let output = command::run("sbin/slurmd", &["-G", "-N", node.name()])?;
    let listing = String::from_utf8_lossy(&output.stderr);
    let gpus = listing.lines().filter(|line| line.contains("Gres Name=gpu "));
    let ranges: Vec<&str> = gpus
        .filter_map(|line| line.split(' ').find_map(|word| word.strip_prefix("File=")))
        .collect();
    // A range such as /dev/nvidia[0-3] is a host list to Slurm.
    let files = command::stdout("bin/scontrol", &["show", "hostnames", &ranges.join(",")])?;
    Ok(files.lines().map(PathBuf::from).collect())
}
