//! The real entry points of `spank_sguard.so`, with a panic behind them.

use sguard_slurm_plugin::spank::{Client, SpankPlugin, Srun, Task};

struct Panicking;

impl SpankPlugin for Panicking {
    fn before_options() {}

    fn in_client(_: &mut Client) {}

    fn in_srun(_: &mut Srun) -> Result<(), String> {
        Ok(())
    }

    fn before_step(_: &mut Task) -> Result<(), String> {
        Ok(())
    }

    fn before_task(_: &mut Task) -> Result<(), String> {
        panic!("a bug before the task");
    }

    fn after_fork(_: &mut Task) -> Result<(), String> {
        Ok(())
    }

    fn as_user(_: &mut Task) -> Result<(), String> {
        Ok(())
    }

    fn after_step(_: &mut Task) -> Result<(), String> {
        Ok(())
    }
}

sguard_slurm_plugin::export_spank_plugin!(Panicking);
