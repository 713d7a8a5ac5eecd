//! Runs a check, a verifier or the hook. Neither it nor a child that it leaves holds a thread.

use std::io::{self, PipeReader};
use std::time::Duration;

use rustix::process::{Pid, Signal, kill_process_group};
use sguard_incident::hook::{HookCall, Notifier};
use sguard_policy_file::site_command::{self, MOMENT, MOST_OUTPUT_BYTES, Ran};
use sguard_types::SiteCommand;
use tokio::io::AsyncReadExt;
use tokio::net::unix::pipe;
use tokio::process::{Child, Command};
use tokio::sync::oneshot;
use tokio::time::timeout;

use crate::task::blocking;

/// Starts no further run while one that was killed is still stuck in the kernel.
#[derive(Default)]
pub struct Runner {
    stuck: Option<Child>,
}

impl Runner {
    /// Kills the program's process group after `limit`. An error means that it could not start.
    pub async fn run(
        &mut self,
        command: &SiteCommand,
        variables: &[(&'static str, &str)],
        limit: Duration,
    ) -> io::Result<Ran> {
        self.stuck.take_if(|child| !matches!(child.try_wait(), Ok(None)));
        if self.stuck.is_some() {
            return Ok(Ran::new(None, limit, &[]));
        }
        let (mut child, output) = start(command.clone(), variables).await?;
        let (sender, printed) = oneshot::channel();
        tokio::spawn(read_output(output, sender));
        let status = timeout(limit, child.wait()).await.ok().transpose()?;
        if status.is_none() {
            if let Some(group) = child.id().and_then(|id| Pid::from_raw(id as i32)) {
                let _ = kill_process_group(group, Signal::KILL);
            }
            self.stuck = timeout(MOMENT, child.wait()).await.is_err().then_some(child);
        }
        let printed = timeout(MOMENT, printed).await.ok().and_then(Result::ok);
        Ok(Ran::new(status, limit, &printed.unwrap_or_default()))
    }
}

/// Both the check of the program's owners and the exec can hang on a network file system.
async fn start(
    command: SiteCommand,
    variables: &[(&'static str, &str)],
) -> io::Result<(Child, PipeReader)> {
    let variables = Vec::from_iter(variables.iter().map(|&(name, it)| (name, it.to_owned())));
    blocking(move || site_command::start(&command, |it| Command::from(it).envs(variables).spawn()))
        .await
}

/// Sends the beginning of the output and discards the rest, so that a full pipe stops no program.
async fn read_output(output: PipeReader, sender: oneshot::Sender<Vec<u8>>) -> io::Result<u64> {
    let (mut output, mut head) = (pipe::Receiver::from_owned_fd(output.into())?, Vec::new());
    (&mut output).take(MOST_OUTPUT_BYTES).read_to_end(&mut head).await?;
    let _ = sender.send(head);
    tokio::io::copy(&mut output, &mut tokio::io::sink()).await
}

/// The task that runs the hook calls in `notifier`'s queue, one at a time.
pub async fn run_hooks(notifier: &Notifier) {
    let mut runner = Runner::default();
    loop {
        let call = notifier.next_call().await;
        let ran = runner.run(&call.command, &call.variables(), HookCall::TIMEOUT).await;
        blocking(move || call.record(ran)).await;
    }
}
