#![forbid(unsafe_code)]

fn main() -> std::process::ExitCode {
    let about = "Wipes a node after a job. slurmd runs it: name it as Epilog in slurm.conf.";
    sguard_prolog::main("sguard-epilog", about, sguard_prolog::epilog)
}
