//! Runs a program that the policy names. It runs as root, so only root and SlurmUser may be able to
//! change it.

use std::io::{self, PipeReader, Read};
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::mpsc;
use std::time::Duration;

use rustix::process::{Pid, Signal, kill_process_group};
use sguard_slurm_config::SlurmConf;
use sguard_state::files::{check_conf, check_trusted};
use sguard_sys::child::wait;
use sguard_sys::fs::failed;
use sguard_sys::thread::spawn;
use sguard_types::SiteCommand;
use sguard_types::text::printable;

const PATH: &str = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";
pub const MOST_OUTPUT_BYTES: u64 = 1000;
/// How long a killed program gets to end, and an ended one to close its output.
pub const MOMENT: Duration = Duration::from_millis(200);

#[derive(Debug, Default)]
pub struct Ran {
    /// How the program failed. This holds none of the program's output.
    pub failure: Option<String>,
    /// The start of the program's output. It can name users' files, so it stays out of records.
    pub output: String,
}

impl Ran {
    /// `status` is `None` if the program did not end within `timeout`.
    pub fn new(status: Option<ExitStatus>, timeout: Duration, output: &[u8]) -> Self {
        let failure = match status {
            Some(status) => (!status.success()).then(|| format!("it ended with {status}")),
            None => Some(format!("it did not end within {} s", timeout.as_secs())),
        };
        Self { failure, output: printable(String::from_utf8_lossy(output).trim(), 1000) }
    }
}

/// Runs one program at a time, and starts none while a killed one is still stuck in the kernel.
#[derive(Default)]
pub struct Runner {
    stuck: Option<Child>,
}

impl Runner {
    /// Kills the program's process group after `timeout`. An error means that it could not start.
    pub fn run(
        &mut self,
        command: &SiteCommand,
        variables: &[(&str, &str)],
        timeout: Duration,
    ) -> io::Result<Ran> {
        self.stuck.take_if(|child| !matches!(child.try_wait(), Ok(None)));
        if self.stuck.is_some() {
            return Ok(Ran::new(None, timeout, &[]));
        }
        let (mut child, mut output) =
            start(command, |mut it| it.envs(variables.iter().copied()).spawn())?;
        let (sender, printed) = mpsc::channel();
        let reading = spawn("output", move || {
            let mut head = Vec::new();
            let _ = output.by_ref().take(MOST_OUTPUT_BYTES).read_to_end(&mut head);
            let _ = sender.send(head);
            // A full pipe would stop the program.
            let _ = io::copy(&mut output, &mut io::sink());
        });
        let status = if reading.is_ok() { wait(&mut child, timeout)? } else { None };
        if status.is_none() {
            let _ = kill_process_group(Pid::from_child(&child), Signal::KILL);
            self.stuck = wait(&mut child, MOMENT)?.is_none().then_some(child);
        }
        reading?;
        Ok(Ran::new(status, timeout, &printed.recv_timeout(MOMENT).unwrap_or_default()))
    }
}

/// Checks the program and has `spawn` start it, in a process group of its own and with a clean
/// environment. The pipe carries its stdout and its stderr.
pub fn start<C>(
    command: &SiteCommand,
    spawn: impl FnOnce(Command) -> io::Result<C>,
) -> io::Result<(C, PipeReader)> {
    let (program, arguments) = command.0.split_first().ok_or(io::ErrorKind::InvalidInput)?;
    let program = Path::new(program);
    check_authors(program)?;
    let (reader, writer) = io::pipe()?;
    let mut command = Command::new(program);
    command.args(arguments).current_dir("/").process_group(0);
    command.env_clear().env("PATH", PATH).env("SLURM_CONF", SlurmConf::locate());
    command.stdin(Stdio::null()).stdout(writer.try_clone()?).stderr(writer);
    Ok((spawn(command).map_err(failed("run", program))?, reader))
}

pub fn check_authors(program: &Path) -> io::Result<()> {
    // The policy that names the program was checked when it was read.
    check_trusted(program, check_conf(&SlurmConf::here().unwrap_or_default())?)
}
