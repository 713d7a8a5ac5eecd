//! Runs the probe as a job, and gets its answer by a way that the class's `console` leaves open.

use std::env;
use std::ffi::OsString;
use std::fs::{self, File, Permissions};
use std::io::{self, Read, Write};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Command, Output, Stdio};

use anyhow::{Context, Result};
use rustix::fs::{Mode, OFlags, open};
use sguard_policy::{Class, Store};
use sguard_slurm_config::SlurmConf;
use sguard_sys::fs::{failed, if_present};
use sguard_sys::tool::Limits;
use sguard_types::text::printable;
use sguard_types::{ClassName, Console};

use super::Canary;
use super::probe::Seen;

/// For one of Slurm's commands, not counting the wait for a node.
pub const SLURM_LIMITS: Limits = Limits::seconds(600);
/// How many of a class's stores a job looks for.
const MOST_STORES: usize = 20;

impl Canary<'_> {
    /// srun or sbatch, run as the canary's user, for a small job of this class.
    pub fn slurm_command(&self, program: &str, name: &ClassName, class: &Class) -> Command {
        let mut command = Command::new(sguard_slurm_config::program(program));
        command.uid(self.user.uid.as_raw()).gid(self.user.gid.as_raw());
        command.current_dir("/").stdin(Stdio::null());
        command.env_clear().env("SLURM_CONF", SlurmConf::locate()).env("HOME", &self.user.dir);
        command.arg(format!("--data-class={name}"));
        command.args(["--job-name=sguard-canary", "--time=2", "--nodes=1", "--ntasks=1"]);
        let account = class.accounts.first().filter(|_| class.require_account);
        command.args(account.map(|it| format!("--account={it}")));
        command
    }

    pub fn stores_of(&self, class: &ClassName) -> impl Iterator<Item = (&String, &Store)> {
        self.policy.stores.iter().filter(move |(_, store)| store.class == *class).take(MOST_STORES)
    }

    /// Runs a job of class `name`, which looks for the stores of class `target`.
    pub fn run_probe(&self, name: &ClassName, class: &Class, target: &ClassName) -> Result<Seen> {
        let layout = self.site.layout.as_ref();
        let partition = layout.and_then(|it| it.partitions.get(class.partitions.first()?));
        // With a GPU, the job's receipt proves the GPU wipe too.
        let takes_gpu = class.protections.gpu_wipe
            && class.max_gpus != Some(0)
            && partition.is_some_and(|it| it.fewest_gpus > 0);
        let command = |program| {
            let mut command = self.slurm_command(program, name, class);
            command.args(takes_gpu.then_some("--gres=gpu:1"));
            command
        };
        let port = self.listener.local_addr()?.port().to_string();
        let mut probe = vec![env::current_exe()?.into(), "canary-probe".into(), port.into()];
        probe.extend(self.stores_of(target).map(|(_, store)| store.path.clone().into()));
        let output = if class.protections.console == Console::None {
            let is_for_all_members = |it: &&Store| it.class == *name && !it.members.is_limited();
            let store = (self.policy.stores.values().find(is_for_all_members))
                .context("a class with no console needs a store for the canary's answer")?;
            self.in_batch_job(command("bin/sbatch"), &probe, store)?
        } else {
            self.on_terminal(command("bin/srun"), &probe)?
        };
        (output.stdout.split(|&byte| byte == b'\n'))
            .find_map(|line| serde_json::from_slice(line).ok())
            .with_context(|| format!("the canary's job did not run: {}", error_in(&output)))
    }

    fn limits(&self) -> Limits {
        Limits { time: SLURM_LIMITS.time.saturating_add(self.wait), ..SLURM_LIMITS }
    }

    /// A terminal mixes the two streams, so both `stdout` and `stderr` hold all of the output.
    fn on_terminal(&self, mut srun: Command, probe: &[OsString]) -> Result<Output> {
        let terminal = nix::pty::openpty(None, None)?;
        srun.arg(format!("--immediate={}", self.wait.as_secs().max(2))).args(probe);
        srun.stdout(terminal.slave.try_clone()?).stderr(terminal.slave);
        let mut screen = File::from(terminal.master);
        let reader = std::thread::spawn(move || {
            let mut shown = Vec::new();
            // When its other side closes, a terminal reports an error, and no end of file.
            let _ = screen.read_to_end(&mut shown);
            shown
        });
        let status = self.limits().status(&mut srun)?;
        drop(srun);
        let shown = reader.join().unwrap_or_default();
        Ok(Output { status, stdout: shown.clone(), stderr: shown })
    }

    /// The job writes its output to a file in `store`, which is deleted afterwards.
    fn in_batch_job(
        &self,
        mut sbatch: Command,
        probe: &[OsString],
        store: &Store,
    ) -> Result<Output> {
        let name = format!(".sguard-canary-{}", hex::encode(sguard_sys::random::<8>()?));
        // Slurm starts the job only if its time limit of two minutes ends before the deadline.
        let deadline = self.wait.as_secs().saturating_add(180);
        sbatch.args(["--wait", &format!("--deadline=now+{deadline}")]);
        sbatch.arg("--output").arg(store.path.join(&name));
        // sbatch passes arguments only to a script file, which the user must be able to read.
        let mut script = tempfile::NamedTempFile::new()?;
        script.write_all(b"#!/bin/sh\nexec \"$@\"\n")?;
        script.as_file().set_permissions(Permissions::from_mode(0o644))?;
        let ran = self.limits().output(sbatch.arg(script.path()).args(probe))?;
        with_answer(ran, &store.location().join(name))
    }
}

/// The first line on stderr that is sguard's, or else the last line.
pub fn error_in(output: &Output) -> String {
    let stderr = String::from_utf8_lossy(&output.stderr);
    let own = stderr.lines().find_map(|line| Some(line.split_once("sguard: ")?.1));
    printable(own.or(stderr.lines().next_back()).unwrap_or_default().trim(), 400)
}

/// sbatch's output, with the job's answer from `file` as its `stdout`.
fn with_answer(mut ran: Output, file: &Path) -> Result<Output> {
    match if_present(read_answer(file)) {
        Ok(Some(answer)) => {
            ran.stdout = answer;
            fs::remove_file(file)?;
        }
        Err(error) if ran.status.success() => return Err(failed("read", file)(error).into()),
        // The job did not run, and sbatch's own output says why.
        Ok(None) | Err(_) => {}
    }
    Ok(ran)
}

/// Other users can write to the store. They could put a symlink, a FIFO or a huge file there.
fn read_answer(file: &Path) -> io::Result<Vec<u8>> {
    let flags = OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::NOCTTY | OFlags::CLOEXEC;
    let (file, mut answer) = (File::from(open(file, flags, Mode::empty())?), Vec::new());
    if file.metadata()?.is_file() {
        file.take(1 << 20).read_to_end(&mut answer)?;
    }
    Ok(answer)
}

#[cfg(test)]
mod tests {
    use std::os::unix::process::ExitStatusExt;
    use std::process::ExitStatus;

    use super::*;

    fn with_unreadable_answer(exit_code: i32, stderr: &str) -> Result<Output> {
        let status = ExitStatus::from_raw(exit_code << 8);
        let no_directory = tempfile::NamedTempFile::new().unwrap();
        let ran = Output { status, stdout: Vec::new(), stderr: stderr.into() };
        with_answer(ran, &no_directory.path().join("answer"))
    }

    #[test]
    fn an_unreadable_answer_does_not_hide_why_sbatch_refused() {
        let ran = with_unreadable_answer(1, "sbatch: error: sguard: job refused").unwrap();
        assert_eq!(error_in(&ran), "job refused");
    }

    #[test]
    fn an_unreadable_answer_of_a_job_that_ran_is_an_error() {
        let error = with_unreadable_answer(0, "").unwrap_err();
        assert!(error.to_string().starts_with("cannot read "), "{error}");
    }

    #[test]
    fn an_answer_is_read_only_from_a_plain_file() {
        let dir = tempfile::tempdir().unwrap();
        let [plain, fifo, link] = ["plain", "fifo", "link"].map(|name| dir.path().join(name));
        fs::write(&plain, "answer").unwrap();
        nix::unistd::mkfifo(&fifo, nix::sys::stat::Mode::S_IRWXU).unwrap();
        std::os::unix::fs::symlink(&plain, &link).unwrap();
        let read = [plain, fifo, link].map(|file| read_answer(&file).ok());
        assert_eq!(read, [Some(b"answer".to_vec()), Some(Vec::new()), None]);
    }
}
