//! Stands in for an sbatch that has not found its script, which may be in a closed store or in a
//! lasting home.

use std::ffi::OsString;
use std::os::unix::process::CommandExt;
use std::process::{self, Command};
use std::{env, io};

use anyhow::{Context, Result, ensure};
use sguard_policy::Policy;
use sguard_policy_file::Loaded;
use sguard_session::{Chooser, Session, Wish};
use sguard_slurm::sbatch::{HANDED_BACK, option_among, script_among};

/// A confined job has its own of each.
const TEMPORARY_DIRS: [&str; 3] = ["/tmp", "/var/tmp", "/dev/shm"];

/// Exits with sbatch's status, which with `--wait` is the job's.
pub fn run(words: Vec<OsString>) -> Result<bool> {
    let sbatch = sguard_slurm_config::program("bin/sbatch");
    let loaded = Loaded::live(None).ok();
    let Some(session) = loaded.as_ref().map_or(Ok(None), |it| session_for(&it.policy, &words))?
    else {
        let error = Command::new(&sbatch).args(words).env(HANDED_BACK, "1").exec();
        return Err(error).with_context(|| format!("cannot run {}", sbatch.display()));
    };
    // The job starts where sbatch was called, as it would for any other script.
    let here = env::current_dir()?;
    ensure!(
        !TEMPORARY_DIRS.iter().any(|dir| here.starts_with(dir)),
        "a job of class \"{}\" cannot start in this host's {}; submit from your home directory or a store",
        session.class,
        here.display()
    );
    let account = session.account.iter().map(|it| format!("--account={it}").into());
    let before = ["env".into(), "--chdir".into(), here.into(), sbatch.into()];
    let command = Vec::from_iter(before.into_iter().chain(account).chain(words));
    process::exit(session.run("sguard-sbatch", &command, &mut io::stdout())?.code().unwrap_or(1))
}

fn session_for<'p>(policy: &'p Policy, words: &[OsString]) -> Result<Option<Session<'p>>> {
    let Some(script) = script_among(words) else { return Ok(None) };
    let (class, account) =
        (option_among(words, &["--data-class"]), option_among(words, &["--account", "-A"]));
    let (chooser, wish) = (Chooser::new(policy)?, Wish { class, account, study: None });
    // Without a class that has a lasting home, a missing script is just a typing error.
    let class = wish.class.as_deref().and_then(|name| policy.classes.get(name));
    match class.is_some_and(|it| it.protections.confine) && chooser.is_in_lasting_home(script)? {
        true => chooser.session(wish).map(Some),
        false => chooser.session_for(script, wish),
    }
}
