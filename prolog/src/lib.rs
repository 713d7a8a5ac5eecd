//! The steps before and after a job: on the controller, and as root on its nodes.
//!
//! Slurm drains a node whose prolog or epilog fails, so they fail only for a fault of the node.
//! A job that may not run is refused through its record instead.

#![forbid(unsafe_code)]

mod clean_up;
mod controller;
mod files;
mod gpus;
mod images;
mod neighbours;
mod network;
mod posture;
mod prepare;
mod protect;
mod recheck;
mod start;
mod start_record;
mod stop;

use std::process::ExitCode;

use sguard_incident::drain::Cause;
use sguard_slurm::{Node, ScriptEnv};

pub use crate::clean_up::epilog;
pub use crate::controller::on_controller;
pub use crate::prepare::prolog;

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
    let Err(cause) = steps(&job, &node) else {
        return ExitCode::SUCCESS;
    };
    // slurmd logs this output. Should our own drain fail, the exit status still causes one.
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

/// Most steps wait for another program. And srun looks for ready nodes after 100 ms, and then not
/// for another 200.
fn side_by_side<A: Send, B>(one: impl FnOnce() -> A + Send, other: impl FnOnce() -> B) -> (A, B) {
    std::thread::scope(|scope| {
        let (one, other) = (scope.spawn(one), other());
        (one.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)), other)
    })
}

/// A thread would cost an ordinary job more than it saves.
fn side_by_side_if<A: Send, B>(
    is_slow: bool,
    one: impl FnOnce() -> A + Send,
    other: impl FnOnce() -> B,
) -> (A, B) {
    if is_slow { side_by_side(one, other) } else { (one(), other()) }
}
