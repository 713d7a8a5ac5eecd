//! Applies the class's `console` to an srun outside the job, and ends its output at the limit.

use std::io;
use std::process::{Command, Stdio};
use std::time::Duration;

use sguard_firewall::JoinedFirewall;
use sguard_slurm::{SrunOutput, srun_output};
use sguard_slurm_plugin::log_error;
use sguard_slurm_plugin::spank::{Kind, Srun, Task};
use sguard_state::job_record::JobRecord;
use sguard_state::status;
use sguard_sys::tool::Limits;
use sguard_sys::{sockets, terminal, thread};
use sguard_types::{Console, ConsoleRefusal, JobId};

/// slurmctld forwards a message after a delay, and srun exits as soon as its output ends.
const TIME_TO_TELL: Duration = Duration::from_secs(2);

/// Runs in srun: finds out where the step's output goes.
pub fn output_of(srun: &Srun) -> SrunOutput {
    let class = status::own().ok().flatten().and_then(|job| job.class);
    match (class, srun.option(c"output"), srun.option(c"error")) {
        (Some(class), ..) => SrunOutput::InJob(class),
        (_, Ok(output), Ok(error)) => {
            SrunOutput::of(output.as_deref(), error.as_deref(), terminal::outputs_are_terminals())
        }
        _ => SrunOutput::Elsewhere,
    }
}

/// Runs in an srun whose output is redirected. A node's refusal of the step would go unseen into
/// the file of `--output` or `--error`, so this first asks the `sguard` command, if there is one.
pub fn check_step(srun: &Srun) -> Result<(), String> {
    let option = |name| srun.option(name).ok().flatten();
    let job = option(c"jobid").filter(|id| id.parse::<JobId>().is_ok());
    let Some(job) = job.filter(|_| option(c"error").or(option(c"output")).is_some()) else {
        return Ok(());
    };
    let mut check = Command::new("sguard");
    match Limits::seconds(60).output(check.args(["check-srun", &job]).stdin(Stdio::null())) {
        Ok(said) if said.status.code() == Some(1) => {
            Err(String::from_utf8_lossy(&said.stderr).into_owned())
        }
        _ => Ok(()),
    }
}

/// Runs in slurmstepd. Gives the reason, if the class's `console` does not allow the step.
pub fn guard(joined: JoinedFirewall, job: &JobRecord, task: &Task) -> io::Result<Option<String>> {
    let (Some(class), console) = (&job.class, joined.0.allowed.console) else { return Ok(None) };
    if console == Console::Any {
        return Ok(None);
    }
    let said = task.env(srun_output::VARIABLE).unwrap_or_default();
    let output = SrunOutput::parse(&said.to_string_lossy());
    let is_outside = task.kind() == Kind::Srun && output != SrunOutput::InJob(class.clone());
    let usage = joined.0.usage()?;
    let refusal = match console {
        _ if !is_outside => None,
        Console::Terminal if usage.is_cut => Some(ConsoleRefusal::at_limit(class)),
        Console::Terminal if output == SrunOutput::Terminal => None,
        _ => Some(console.refusal(class)),
    };
    if refusal.is_some() {
        joined.allow_refusal()?;
    } else if console == Console::Terminal {
        let message = ConsoleRefusal::at_limit(class).message("output cut");
        let to_tell = is_outside.then_some((job.run.job, message));
        // Started before this thread enters the job's view, so that the new thread stays outside.
        thread::spawn("sguard-console", move || {
            let ended = end_at_limit(&joined, to_tell);
            ended.unwrap_or_else(|error| log_error(&format!("sguard: console: {error}")));
        })?;
    }
    Ok(refusal.map(|refusal| refusal.message("srun refused")))
}

/// At the limit the firewall drops all further output, so without this srun would wait for ever.
fn end_at_limit(joined: &JoinedFirewall, to_tell: Option<(JobId, String)>) -> io::Result<()> {
    joined.wait_for_cut()?;
    if let Some((job, message)) = to_tell {
        // srun waits to hear that the tasks have exited, which they may do at any moment.
        joined.allow_refusal()?;
        // slurmstepd waits for any child, so it can take scontrol's exit status from us.
        message.lines().for_each(|line| drop(sguard_slurm::notify(job, line)));
        std::thread::sleep(TIME_TO_TELL);
    }
    joined.console_connections()?.iter().try_for_each(sockets::reset)
}
