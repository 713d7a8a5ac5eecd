//! Checks a class's `console` on the user's host, for output that the job's nodes cannot see.

use std::ffi::OsString;

use sguard_slurm::QueueEntry;
use sguard_state::{paths, status};
use sguard_sys::terminal;
use sguard_types::{Console, Mode};

/// The message that refuses `program` the output of `job`. `None` also if the job or the policy
/// cannot be read here: the job's nodes still count and limit the bytes.
pub fn refusal(job: &str, program: &str, is_on_terminal: bool) -> Option<String> {
    let name = QueueEntry::named(job).ok()?.class()?;
    let policy = sguard_policy_file::load(&paths::policy()).ok()?;
    let class = policy.classes.get(&name).filter(|it| it.mode == Mode::Enforce)?;
    let is_inside = status::own().ok().flatten().is_some_and(|it| it.class.as_ref() == Some(&name));
    match class.protections.console {
        _ if is_inside => None,
        Console::Any => None,
        Console::Terminal if is_on_terminal => None,
        console => Some(console.refusal(&name).message(&format!("{program} refused"))),
    }
}

pub fn refusal_of_sattach(arguments: &[OsString]) -> Option<String> {
    // With --layout, sattach only prints the step's nodes.
    if arguments.iter().any(|word| word == "--layout") {
        return None;
    }
    let mut ids = arguments.iter().filter_map(|word| Some(word.to_str()?.split_once('.')?.0));
    let job = ids.find(|id| id.starts_with(|it: char| it.is_ascii_digit()))?;
    refusal(job, "sattach", terminal::outputs_are_terminals() == [true, true])
}
