//! The real entry points of `spank_sguard.so`, with a panic behind them.

use sguard_slurm_plugin::spank::{SpankPlugin, Task};

struct Panicking;

impl SpankPlugin for Panicking {
    fn before_task(_: &mut Task) -> Result<(), String> {
        panic!("a bug before the task");
    }
}

sguard_slurm_plugin::export_spank_plugin!(Panicking);
