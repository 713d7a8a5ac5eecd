#![forbid(unsafe_code)]

fn main() -> std::process::ExitCode {
    let about = "Prepares a node for a job. slurmd runs it: name it as Prolog in slurm.conf.";
    sguard_prolog::main("sguard-prolog", about, sguard_prolog::prolog)
}
