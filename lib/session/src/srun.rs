//! Starts a session.

use std::collections::BTreeSet;
use std::convert::Infallible;
use std::ffi::{OsStr, OsString};
use std::io::{self, BufRead, BufReader, IsTerminal, Read, Write};
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Command, ExitStatus, Stdio};
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use rustix::process::getuid;
use sguard_access::people::default_account;
use sguard_policy::Policy;
use sguard_policy_file::sessions::NewSession;
use sguard_slurm::QueueEntry;
use sguard_state::status;
use sguard_sys::terminal;
use sguard_sys::thread::{or_resume_panic, poll};
use sguard_types::{ClassName, Console, JobId, SHELL_PARTITION, Size, TimeLimit};

use crate::inside::{forget_job, own_program};

pub struct Session<'p> {
    pub(crate) policy: &'p Policy,
    /// The user's.
    pub(crate) groups: BTreeSet<String>,
    pub class: ClassName,
    pub account: Option<String>,
    /// If this is in a study, the session works in that study.
    pub dir: PathBuf,
    /// Whether to wait for a compute node, if another session keeps this one off the shell nodes.
    pub(crate) may_wait: bool,
}

const NO_SRUN: &str = "cannot run srun";

impl Session<'_> {
    /// Becomes the srun of a shell, or of `command`.
    pub fn exec_shell(
        &self,
        time: Option<TimeLimit>,
        memory: Option<Size>,
        command: &[OsString],
    ) -> Result<Infallible> {
        self.check_console()?;
        let mut srun = self.srun("sguard-shell");
        srun.args(time.map(|time| format!("--time={time}")));
        srun.args(memory.map(|memory| format!("--mem={memory}")));
        srun.args(io::stdin().is_terminal().then_some("--pty"));
        srun.arg(own_program()).arg("in-session");
        srun.args(self.account.iter().map(|account| format!("--account={account}")));
        Err(srun.arg("--").args(command).exec()).context(NO_SRUN)
    }

    /// Becomes the srun of an `sguard` command that shows a job's files.
    pub fn exec_sguard(&self, name: &str, arguments: &[&str]) -> Result<Infallible> {
        self.check_console()?;
        let mut srun = self.srun(name);
        srun.args(["--input=none", "--quit-on-interrupt"]).arg(own_program()).args(arguments);
        Err(srun.exec()).context(NO_SRUN)
    }

    /// How many bytes the session may show. `None` if there is no limit.
    pub fn console_limit(&self) -> Option<Size> {
        let class = &self.policy.classes[&self.class];
        (class.protections.console == Console::Terminal).then_some(class.console_limit)
    }

    /// The node would refuse it too, and blame a redirection.
    fn check_console(&self) -> Result<()> {
        let around = status::own()?.and_then(|job| job.class);
        match around.filter(|class| *class != self.class && self.console_limit().is_some()) {
            Some(other) => bail!(
                "class \"{}\" shows no output in a job of class \"{other}\"; run this on a login host",
                self.class
            ),
            None => Ok(()),
        }
    }

    /// Runs a command whose output holds no content of a store, and may therefore go to a file or a
    /// pipe. The node counts its bytes all the same.
    pub fn run(
        &self,
        name: &str,
        command: &[impl AsRef<OsStr>],
        output: &mut impl Write,
    ) -> Result<ExitStatus> {
        let ((mut stdout, child_stdout), (stderr, child_stderr)) =
            (terminal::raw_pair()?, terminal::raw_pair()?);
        let mut srun = self.srun(name);
        // Otherwise the node would refuse an srun that runs in an ordinary job.
        srun.env_remove("SGUARD_JOB");
        srun.arg("--quit-on-interrupt").arg(own_program()).args(["in-session", "--"]).args(command);
        srun.stdin(Stdio::null()).stdout(child_stdout).stderr(child_stderr);
        let mut child = srun.spawn().context(NO_SRUN)?;
        // The terminals end only once this process has closed its own copies.
        drop(srun);
        thread::scope(|scope| {
            let errors = scope.spawn(|| pass_on_errors(stderr));
            let copied = io::copy(&mut stdout, output);
            // After a failure, srun must not wait for a reader.
            drop(stdout);
            copied.and(or_resume_panic(errors.join()))
        })?;
        Ok(child.wait()?)
    }

    /// It has no `--quiet`, with which srun would also drop the reason for a refusal or a cut.
    fn srun(&self, name: &str) -> Command {
        let mut srun = Command::new(sguard_slurm_config::program("bin/srun"));
        // Within a job, srun would start a step of that job.
        forget_job(&mut srun);
        match self.conflict() {
            // Without shell nodes, slurmctld's plugin puts the class's own partition in its place.
            None => drop(srun.arg(format!("--partition={SHELL_PARTITION}"))),
            Some(_) if !self.may_wait => drop(srun.arg("--immediate=3")),
            Some(other) => eprintln!(
                "sguard: your session {other} has another class or other studies, so this one \
                 needs a compute node; to avoid the wait, end that session first"
            ),
        }
        srun.arg(format!("--job-name={name}")).arg(format!("--data-class={}", self.class));
        srun.args(self.account.iter().map(|account| format!("--account={account}")));
        srun.args(["--nodes=1", "--ntasks=1", "--mpi=none", "--export=ALL", "--chdir"])
            .arg(&self.dir);
        srun
    }

    /// The session that keeps this one off the shell nodes. The controller has the last word.
    fn conflict(&self) -> Option<JobId> {
        let (policy, uid) = (self.policy, getuid().as_raw());
        let has_account_limits = policy.stores.values().any(|it| it.members.accounts.is_some());
        let usual = || has_account_limits.then(|| default_account(uid).ok()).flatten().flatten();
        let account = self.account.clone().or_else(usual);
        let study = policy.store_at(&self.dir).filter(|(_, store)| store.members.is_limited());
        let session = NewSession {
            job: None,
            groups: &self.groups,
            class: &self.class,
            account: account.as_deref(),
            study: study.map(|(name, _)| name),
        };
        let mut others = Vec::new();
        // One that has just ended is gone in a moment. Until then, srun would announce a wait.
        poll(Duration::from_secs(5), || {
            others = QueueEntry::sessions_of(uid).unwrap_or_default();
            (!others.iter().any(QueueEntry::is_off_its_nodes)).then_some(())
        });
        session.conflict(policy, &others)
    }
}

/// Leaves out srun's own line about the exit status, which adds nothing to the command's message.
fn pass_on_errors(stderr: impl Read) -> io::Result<()> {
    for line in BufReader::new(stderr).split(b'\n') {
        let line = String::from_utf8_lossy(&line?).into_owned();
        if !(line.starts_with("srun: ") && line.contains("Exited with exit code")) {
            eprintln!("{line}");
        }
    }
    Ok(())
}
