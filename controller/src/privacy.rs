//! Tells the plugin if slurmdbd shows users each other's jobs, which it cannot ask itself.

use std::time::Duration;
use std::{fs, io};

use anyhow::Result;
use sguard_host::bell::Bell;
use sguard_host::daemon::{Alarm, repeat};
use sguard_host::files::if_present;
use sguard_host::handover::SLURMDBD_SHOWS_JOBS;
use sguard_slurm::SlurmConf;

const PERIOD: Duration = Duration::from_secs(30);
/// Sensitive jobs are refused meanwhile, so the remedy has to show soon.
const RETRY: Duration = Duration::from_secs(1);

pub fn start(conf: &SlurmConf) -> io::Result<()> {
    let mut alarm = Alarm::new("asking slurmdbd for its settings");
    // Where slurmdbd runs here, it writes this file anew when it starts.
    let slurmdbd = SlurmConf::read(&conf.beside("slurmdbd.conf")).unwrap_or_default();
    let bell = Bell::default().on(slurmdbd.get("PidFile").unwrap_or("/run/slurmdbd.pid"));
    repeat("privacy", bell, move || match alarm.check(pass_on()) {
        Some(true) => PERIOD,
        _ => RETRY,
    })
}

/// Whether jobs are hidden.
fn pass_on() -> Result<bool> {
    let hides_jobs =
        !SlurmConf::here()?.has_accounting() || SlurmConf::ask_whether_slurmdbd_hides_jobs()?;
    match hides_jobs {
        true => drop(if_present(fs::remove_file(SLURMDBD_SHOWS_JOBS))?),
        false => fs::write(SLURMDBD_SHOWS_JOBS, "")?,
    }
    Ok(hides_jobs)
}
