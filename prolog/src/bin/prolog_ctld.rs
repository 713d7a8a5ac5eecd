#![forbid(unsafe_code)]

use clap::Parser;

/// Judges a job again as it starts. slurmctld runs it: name it as PrologSlurmctld in slurm.conf.
#[derive(Parser)]
#[command(name = "sguard-prolog-ctld", version)]
struct Arguments {}

fn main() -> std::process::ExitCode {
    Arguments::parse();
    sguard_prolog::on_controller()
}
