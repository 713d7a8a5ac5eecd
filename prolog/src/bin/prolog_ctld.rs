#![forbid(unsafe_code)]

fn main() -> std::process::ExitCode {
    let about = "Judges a job again as it starts. slurmctld runs it: name it as PrologSlurmctld in slurm.conf";
    let command = clap::Command::new("sguard-prolog-ctld").about(about);
    command.version(env!("CARGO_PKG_VERSION")).get_matches();
    sguard_prolog::on_controller()
}
