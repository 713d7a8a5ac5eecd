//! What the plugin in sbatch, srun and salloc tells the one in slurmctld, in the job's SPANK
//! environment, which `--export` does not filter. A user can forge each of these.

/// The user's home directory, without symlinks.
pub const HOME: &str = "SGUARD_HOME";
