//! Runs the probe as a job, and gets its answer by a way that the class's `console` leaves open.

use std::ffi::OsString;
use std::fs::{self, File, Permissions};
use std::io::{Read, Write};
use std::os::unix::fs::PermissionsExt;
use std::process::{Command, Output};
use std::time::Duration;

use anyhow::Result;
use sguard_policy::Store;
use sguard_sys::tool::Limits;

use super::PATIENCE_SECONDS;

fn limits(wait: Duration) -> Limits {
    Limits::seconds(wait.as_secs().saturating_add(PATIENCE_SECONDS))
}

/// All that it shows is in `stdout` and in `stderr`.
pub fn on_terminal(mut srun: Command, probe: &[OsString], wait: Duration) -> Result<Output> {
    let terminal = nix::pty::openpty(None, None)?;
    srun.arg(format!("--immediate={}", wait.as_secs().max(2))).args(probe);
    srun.stdout(terminal.slave.try_clone()?).stderr(terminal.slave);
    let mut screen = File::from(terminal.master);
    let reader = std::thread::spawn(move || {
        let mut shown = Vec::new();
        // A terminal ends with an error.
        let _ = screen.read_to_end(&mut shown);
        shown
    });
    let status = limits(wait).status(&mut srun)?;
    drop(srun);
    let shown = reader.join().unwrap_or_default();
    Ok(Output { status, stdout: shown.clone(), stderr: shown })
}

/// The job's output is taken out of `store` again.
pub fn as_batch_job(
    mut sbatch: Command,
    probe: &[OsString],
    store: &Store,
    wait: Duration,
) -> Result<Output> {
    let name = format!(".sguard-canary-{}", hex::encode(sguard_sys::random::<8>()?));
    // The job's two minutes have to fit before its deadline.
    sbatch.args(["--wait", &format!("--deadline=now+{}", wait.as_secs().saturating_add(180))]);
    sbatch.arg("--output").arg(store.path.join(&name));
    // sbatch runs as the canary's user, and takes arguments only after a script's name.
    let mut script = tempfile::NamedTempFile::new()?;
    script.write_all(b"#!/bin/sh\nexec \"$@\"\n")?;
    script.as_file().set_permissions(Permissions::from_mode(0o644))?;
    let mut ran = limits(wait).output(sbatch.arg(script.path()).args(probe))?;
    let file = store.location().join(name);
    // Others can write in the store, and could have put something else in its place.
    if file.symlink_metadata().is_ok_and(|it| it.is_file()) {
        ran.stdout = fs::read(&file)?;
        fs::remove_file(file)?;
    }
    Ok(ran)
}
