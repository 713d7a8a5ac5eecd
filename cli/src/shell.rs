//! `sguard shell`, and the hidden commands behind sessions.

use std::ffi::OsString;
use std::io::Write;
use std::os::unix::process::CommandExt;
use std::process::Command;

use anyhow::{Context, Result};
use sguard_policy_file::Loaded;
use sguard_session::{Chooser, Wish};
use sguard_slurm::sbatch;
use sguard_types::{Size, TimeLimit};

use crate::Output;

#[derive(clap::Args)]
pub struct Place {
    /// The class [default: your only sensitive class, or that of your account]
    #[arg(long, value_name = "NAME")]
    data_class: Option<String>,
    /// The account, as for sbatch
    #[arg(short = 'A', long)]
    account: Option<String>,
    /// The store to work in, if you are in several studies
    #[arg(long, value_name = "STORE")]
    study: Option<String>,
}

impl From<Place> for Wish {
    fn from(Place { data_class, account, study }: Place) -> Self {
        Self { class: data_class, account, study }
    }
}

#[derive(clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    place: Place,
    /// The time limit, such as 8:00:00 [default: as for a job of the class]
    #[arg(short, long)]
    time: Option<TimeLimit>,
    /// The memory, such as 4G [default: the shell partition's]
    #[arg(long, value_name = "SIZE")]
    mem: Option<Size>,
    /// A command to run in place of bash
    #[arg(last = true, value_name = "COMMAND")]
    command: Vec<OsString>,
}

pub fn run(Arguments { place, time, mem, command }: Arguments) -> Result<bool> {
    let policy = Loaded::live(None)?.policy;
    Err(Chooser::new(&policy)?.session(place.into())?.exec_shell(time, mem, &command))
}

/// Stands in for an sbatch that has not found its script, which may be in a closed store.
pub fn sbatch(mut words: Vec<OsString>, out: &mut Output) -> Result<bool> {
    let sbatch = sguard_slurm_config::program("bin/sbatch");
    let (script, policy) = (sbatch::script_among(&words), Loaded::live(None).ok());
    let session = match script.zip(policy.as_ref()) {
        Some((script, it)) => Chooser::new(&it.policy)?.session_for(script, Wish::default())?,
        None => None,
    };
    let Some(session) = session else {
        let error = Command::new(&sbatch).args(words).env(sbatch::HANDED_BACK, "1").exec();
        return Err(error).with_context(|| format!("cannot run {}", sbatch.display()));
    };
    // The job starts where sbatch was called, as it would for any other script.
    let here = std::env::current_dir()?;
    let before = ["env".into(), "--chdir".into(), here.into(), sbatch.into()];
    words.splice(
        ..0,
        before.into_iter().chain(session.account.iter().map(|it| format!("--account={it}").into())),
    );
    let (output, has_succeeded) = session.output_of("sguard-sbatch", &words)?;
    out.to.write_all(&output)?;
    Ok(has_succeeded)
}
