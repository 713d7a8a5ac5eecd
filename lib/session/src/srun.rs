//! Starts a session.

use std::collections::BTreeSet;
use std::ffi::{OsStr, OsString};
use std::io::{self, BufRead, BufReader, IsTerminal, Read};
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::time::Duration;
use std::{env, thread};

use anyhow::{Context, Result};
use rustix::process::getuid;
use sguard_access::people::default_account;
use sguard_policy::Policy;
use sguard_policy_file::sessions::NewSession;
use sguard_slurm::has_working_node;
use sguard_sys::terminal;
use sguard_sys::thread::{or_resume_panic, poll};
use sguard_types::{ClassName, JobId, SHELL_PARTITION, Size, TimeLimit};

use crate::inside::forget_job;

pub struct Session<'p> {
    pub(crate) policy: &'p Policy,
    /// The user's.
    pub(crate) groups: BTreeSet<String>,
    pub class: ClassName,
    pub account: Option<String>,
    /// If this is in a study, the session works in that study.
    pub dir: PathBuf,
}

const NO_SRUN: &str = "cannot run srun";

impl Session<'_> {
    /// Becomes the srun of a shell, or of `command`.
    pub fn exec_shell(
        &self,
        time: Option<TimeLimit>,
        memory: Option<Size>,
        command: &[OsString],
    ) -> anyhow::Error {
        let mut srun = self.srun("sguard-shell");
        srun.args(time.map(|time| format!("--time={time}")));
        srun.args(memory.map(|memory| format!("--mem={memory}")));
        srun.args(io::stdin().is_terminal().then_some("--pty"));
        srun.arg(own_program()).arg("in-session");
        srun.args(self.account.iter().map(|account| format!("--account={account}")));
        anyhow::Error::new(srun.arg("--").args(command).exec()).context(NO_SRUN)
    }

    /// Becomes the srun of an `sguard` command that shows a job's files.
    pub fn exec_sguard(&self, name: &str, arguments: &[&str]) -> anyhow::Error {
        let mut srun = self.srun(name);
        srun.args(["--input=none", "--quit-on-interrupt"]).arg(own_program()).args(arguments);
        anyhow::Error::new(srun.exec()).context(NO_SRUN)
    }

    /// Runs a command whose output holds no content of a store, and may therefore go to a file or a
    /// pipe. The node counts its bytes all the same. Gives its output, and whether it succeeded.
    pub fn output_of(&self, name: &str, command: &[impl AsRef<OsStr>]) -> Result<(Vec<u8>, bool)> {
        let ((mut stdout, child_stdout), (stderr, child_stderr)) =
            (terminal::raw_pair()?, terminal::raw_pair()?);
        let mut srun = self.srun(name);
        srun.arg("--quit-on-interrupt").arg(own_program()).args(["in-session", "--"]).args(command);
        srun.stdin(Stdio::null()).stdout(child_stdout).stderr(child_stderr);
        let mut child = srun.spawn().context(NO_SRUN)?;
        // The terminals end only once this process has closed its own copies.
        drop(srun);
        let mut output = Vec::new();
        thread::scope(|scope| {
            let errors = scope.spawn(|| pass_on_errors(stderr));
            stdout.read_to_end(&mut output).and(or_resume_panic(errors.join()))
        })?;
        Ok((output, child.wait()?.success()))
    }

    fn srun(&self, name: &str) -> Command {
        let mut srun = Command::new(sguard_slurm_config::program("bin/srun"));
        // Within a job, srun would start a step of that job.
        forget_job(&mut srun);
        if let Some(other) = self.conflict() {
            eprintln!(
                "sguard: your session {other} has another class or other studies, so this one waits for a compute node"
            );
        } else {
            // Without shell nodes, slurmctld's plugin puts the class's own partition in its place.
            srun.arg(format!("--partition={SHELL_PARTITION}"));
            // srun reports even the shortest wait, which is worth telling only if it can be long.
            srun.args(has_working_node(SHELL_PARTITION).then_some("--quiet"));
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
            uid,
            groups: &self.groups,
            class: &self.class,
            account: account.as_deref(),
            study: study.map(|(name, _)| name),
        };
        let mut other = None;
        // One that has just ended is gone in a moment.
        poll(Duration::from_secs(5), || {
            other = session.conflict(policy).unwrap_or_default();
            other.as_ref().is_none_or(|it| !it.is_off_its_nodes()).then_some(())
        });
        other.map(|other| other.id)
    }
}

pub fn own_program() -> PathBuf {
    env::current_exe().unwrap_or("sguard".into())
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
