//! The places where a job can say `--data-class`.

/// Where Slurm puts the option's value, in the client's environment and in the request.
pub const CLASS_OPTION_VARIABLE: &str = "_SLURM_SPANK_OPTION_sguard_data_class";

pub const CLASS_VARIABLE: &str = "SBATCH_DATA_CLASS";
