//! Keeps the node drained while a fault lasts. It has its own thread, as slurmctld may be away.

use std::collections::BTreeMap;
use std::sync::mpsc::{Sender, channel};
use std::time::{Duration, Instant};
use std::{io, thread};

use sguard_host::drain::{Attempt, Cause};
use sguard_slurm::Node;

/// How soon a failed drain is tried again, and a node resumed with its fault is drained again.
/// A healthy node sends slurmctld nothing.
pub const RECHECK: Duration = Duration::from_secs(5);

/// Send it the node's faults after each sample, also when there are none.
pub fn start(node: Node) -> io::Result<Sender<Vec<Cause>>> {
    let (sender, receiver) = channel::<Vec<Cause>>();
    let drain_forever = move || {
        let mut tried = BTreeMap::<String, Tried>::new();
        while let Ok(first) = receiver.recv() {
            let live = receiver.try_iter().last().unwrap_or(first);
            // A fault that passed before slurmctld could be told is still owed its drain.
            tried.retain(|fault, tried| {
                tried.attempt.drained.is_err() || live.iter().any(|cause| cause.fault == *fault)
            });
            let owed: Vec<Cause> = tried.values().map(|tried| tried.cause.clone()).collect();
            for cause in live.into_iter().chain(owed) {
                let previous = tried.get(&cause.fault);
                if previous.is_none_or(|previous| previous.at.elapsed() >= RECHECK) {
                    let attempt = cause.drain(&node, previous.map(|previous| &previous.attempt));
                    log(&attempt);
                    tried.insert(cause.fault.clone(), Tried { cause, attempt, at: Instant::now() });
                }
            }
        }
    };
    thread::Builder::new().name("drain".into()).spawn(drain_forever)?;
    Ok(sender)
}

struct Tried {
    cause: Cause,
    attempt: Attempt,
    at: Instant,
}

pub fn log(attempt: &Attempt) {
    match &attempt.recorded {
        Some(Ok(message)) => tracing::warn!("{message}"),
        Some(Err(error)) => {
            tracing::error!("cannot record a drain ({:?}): {error}", attempt.drained)
        }
        None => {}
    }
}
