//! The steps before and after a job: on the controller, and as root on its nodes.
//!
//! If a prolog fails, Slurm drains the node and holds the job, and both then need an admin. So the
//! prolog takes a job that does not start off the node itself, and fails only if it cannot.

#![forbid(unsafe_code)]

mod background;
mod controller;
mod decision;
mod epilog;
mod gpus;
mod images;
mod not_started;
mod posture;
mod prolog;
mod start_record;
mod steps;
mod stop;

use std::process::ExitCode;

use sguard_incident::drain::Cause;
use sguard_policy::Policy;
use sguard_slurm::{Node, ScriptEnv};
use sguard_slurm_config::SlurmConf;

pub use crate::controller::on_controller;
pub use crate::epilog::epilog;
pub use crate::prolog::prolog;

#[derive(Clone, Copy)]
struct Start<'a> {
    job: &'a ScriptEnv,
    node: &'a Node,
    conf: &'a SlurmConf,
    policy: &'a Policy,
}

pub fn main(
    name: &'static str,
    about: &'static str,
    steps: fn(&ScriptEnv, &Node) -> Result<(), Cause>,
) -> ExitCode {
    if let Some(status) = sguard_gpu::worker::serve().or_else(images::serve) {
        return status;
    }
    clap::Command::new(name).about(about).version(env!("CARGO_PKG_VERSION")).get_matches();
    let (job, node) = match ScriptEnv::read().and_then(|job| Ok((job, Node::of_script()?))) {
        Ok(both) => both,
        Err(error) => {
            eprintln!("sguard: {error}");
            return ExitCode::from(2);
        }
    };
    let Err(cause) = steps(&job, &node) else { return ExitCode::SUCCESS };
    // slurmd logs this output. Should this drain fail, the exit status still makes Slurm drain.
    eprintln!("sguard: {}{}", cause.fault, cause.detail);
    let attempt = cause.drain(&node);
    if let Err(error) = attempt.drained {
        eprintln!("sguard: cannot set the reason for the drain: {error}");
    }
    if let Some(Err(error)) = attempt.recorded {
        eprintln!("sguard: cannot record the drain: {error}");
    }
    ExitCode::FAILURE
}
