//! Runs a program that the policy names. It runs as root, so only root may have had a say in it.

use std::io::{self, Read};
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Child, Command, Stdio};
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
const MOST_OUTPUT_BYTES: u64 = 1000;
const MOMENT: Duration = Duration::from_millis(200);

#[derive(Debug, Default)]
pub struct Ran {
    /// How it failed, in our own words.
    pub failure: Option<String>,
    /// The beginning of what it printed. That can name users' files, so it stays out of records.
    pub output: String,
}

/// Starts no further run while one that was killed is still stuck in the kernel.
#[derive(Default)]
pub struct Runner {
    stuck: Option<Child>,
}

impl Runner {
    /// An error means that it could not be started.
    pub fn run(
        &mut self,
        SiteCommand(words): &SiteCommand,
        variables: &[(&str, &str)],
        timeout: Duration,
    ) -> io::Result<Ran> {
        let late = Some(format!("it did not end within {} s", timeout.as_secs()));
        self.stuck.take_if(|child| !matches!(child.try_wait(), Ok(None)));
        if self.stuck.is_some() {
            return Ok(Ran { failure: late, ..Ran::default() });
        }
        let (program, arguments) = words.split_first().ok_or(io::ErrorKind::InvalidInput)?;
        let program = Path::new(program);
        check_authors(program)?;

        let ((mut reader, writer), (sender, printed)) = (io::pipe()?, mpsc::channel());
        spawn("output", move || {
            let mut head = Vec::new();
            let _ = reader.by_ref().take(MOST_OUTPUT_BYTES).read_to_end(&mut head);
            let _ = sender.send(printable(String::from_utf8_lossy(&head).trim(), 1000));
            let _ = io::copy(&mut reader, &mut io::sink());
        })?;
        let mut child = (Command::new(program).args(arguments).current_dir("/").process_group(0))
            .env_clear()
            .env("PATH", PATH)
            .env("SLURM_CONF", SlurmConf::locate())
            .envs(variables.iter().copied())
            .stdin(Stdio::null())
            .stdout(writer.try_clone()?)
            .stderr(writer)
            .spawn()
            .map_err(failed("run", program))?;
        let failure = match wait(&mut child, timeout)? {
            Some(status) => (!status.success()).then(|| format!("it ended with {status}")),
            None => {
                let _ = kill_process_group(Pid::from_child(&child), Signal::KILL);
                self.stuck = wait(&mut child, MOMENT)?.is_none().then_some(child);
                late
            }
        };
        Ok(Ran { failure, output: printed.recv_timeout(MOMENT).unwrap_or_default() })
    }
}

pub fn check_authors(program: &Path) -> io::Result<()> {
    let conf = SlurmConf::here().unwrap_or_default();
    // The policy that names it was checked when it was read.
    check_trusted(program, check_conf(&conf)?)
}
