//! What `sguard enable` and `disable` do on one host.

use std::os::unix::net::UnixDatagram;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::{fs, io};

use anyhow::{Context, Result, bail, ensure};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use sguard_access::caller::require_root;
use sguard_policy::PolicyText;
use sguard_slurm_config::SlurmConf;
use sguard_state::job_record;
use sguard_state::paths::{self, SLURMD_RESTARTED_FOR, SYSLOG_SOCKET};
use sguard_sys::fs::if_present;
use sguard_sys::tool::Limits;

use super::edit::{Draft, write};
use super::plan::Plan;
use super::switch::{RSYSLOG_CONTROLLER, RSYSLOG_CONTROLLER_OFF};
use super::{accounting, names_sguard, program};
use crate::Output;
use crate::doctor::release::mismatch;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Role {
    Controller,
    Node,
    Login,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Content {
    pub file: PathBuf,
    pub text: String,
    pub mode: u32,
}

#[derive(Clone, Serialize, Deserialize)]
pub enum Step {
    /// Fails unless the role's files are installed and fit this Slurm, and its settings can be made.
    Check(Role),
    Policy(PolicyText),
    Write(Content),
    /// rsyslog's files. It is restarted if they are new.
    Logging(Vec<Content>),
    /// Installs rsyslog's file for a controller, unless the site has one that it may have edited.
    StartGathering(String),
    /// Prints the host's public keys.
    Keys,
    /// Prints "yes" if rsyslog is set up to gather records here, or was until `sguard disable`.
    Gathers,
    Accounting(accounting::Task),
    Configure,
    /// Fails if a job here still needs sguard, or its lines cannot be taken back.
    CheckUnused,
    Unconfigure,
    /// Restarts slurmd, unless its last restart from here was for the same state.
    Settle {
        is_on: bool,
        always: bool,
    },
    Remove(PathBuf),
    Rename(PathBuf, PathBuf),
    Systemctl(Vec<String>),
    /// Prints how the store lies afterwards.
    Store(crate::store::Task),
}

impl Step {
    pub fn systemctl(words: &[&str]) -> Self {
        Self::Systemctl(words.iter().map(|&word| word.into()).collect())
    }

    fn take(&self) -> Result<String> {
        let conf = SlurmConf::here;
        match self {
            Self::Check(role) => check(*role, &conf()?)?,
            Self::Policy(text) => put_policy(text)?,
            Self::Write(it) => drop(write(&it.file, it.text.as_bytes(), it.mode)?),
            Self::Logging(files) => {
                let written = files.iter().map(|it| write(&it.file, it.text.as_bytes(), it.mode));
                let is_new = written.collect::<io::Result<Vec<_>>>()?.contains(&true);
                if is_new || UnixDatagram::unbound()?.connect(SYSLOG_SOCKET).is_err() {
                    Self::systemctl(&["restart", "rsyslog"]).take()?;
                }
            }
            Self::Keys => {
                let chain = sguard_audit_chain::local::own_chain()?;
                return Ok(chain
                    .open(Timestamp::now())?
                    .signer
                    .all()
                    .map(|key| format!("{key}\n"))
                    .collect());
            }
            Self::Gathers => {
                let files = [RSYSLOG_CONTROLLER, RSYSLOG_CONTROLLER_OFF].map(Path::new);
                return Ok(if files.iter().any(|it| it.exists()) { "yes" } else { "no" }.into());
            }
            Self::StartGathering(new) => start_gathering(new)?,
            Self::Accounting(task) => task.take()?,
            // It gets its files from slurmctld.
            Self::Configure | Self::Unconfigure if SlurmConf::is_configless() => {}
            Self::Configure => {
                let (conf, plan) = (conf()?, Plan::of(&conf()?)?);
                let draft = Draft::following(&conf, &plan)?;
                plan.write_wrappers()?;
                draft.save()?;
            }
            Self::CheckUnused => {
                if !SlurmConf::is_configless() {
                    Draft::taking_back(&conf()?)?;
                }
                for stored in job_record::list()? {
                    let is_protected = stored.read()?.is_some_and(|it| it.is_protected());
                    ensure!(
                        !is_protected,
                        "job {} is protected, or not wiped yet; wait for its end, or see `sguard status`",
                        stored.run.job
                    );
                }
            }
            Self::Unconfigure => {
                Draft::taking_back(&conf()?)?.save()?;
                ensure!(
                    !names_sguard(&conf()?),
                    "Slurm's files have lines for sguard that it did not add; take them out, and run this again"
                );
            }
            Self::Settle { is_on, always } => {
                let state = if *is_on { "on" } else { "off" };
                if *always
                    || fs::read_to_string(SLURMD_RESTARTED_FOR).ok().as_deref() != Some(state)
                {
                    if_present(fs::remove_file(SLURMD_RESTARTED_FOR))?;
                    Self::systemctl(&["restart", "slurmd"]).take()?;
                    write(Path::new(SLURMD_RESTARTED_FOR), state.as_bytes(), 0o644)?;
                }
            }
            Self::Store(task) => return task.take(),
            Self::Rename(from, to) => drop(if_present(fs::rename(from, to))?),
            Self::Remove(file) => drop(if_present(fs::remove_file(file))?),
            Self::Systemctl(words) => drop(run(
                Command::new("systemctl").args(words),
                &format!("systemctl {}", words.join(" ")),
            )?),
        }
        Ok(String::new())
    }
}

pub fn run(command: &mut Command, name: &str) -> Result<String> {
    let output = Limits::seconds(600)
        .output(command.stdin(Stdio::null()))
        .with_context(|| format!("cannot run {name}"))?;
    ensure!(
        output.status.success(),
        "{name} failed: {}",
        String::from_utf8_lossy(&output.stderr).trim()
    );
    Ok(String::from_utf8_lossy(&output.stdout).into())
}

fn start_gathering(new: &str) -> Result<()> {
    if !Path::new(RSYSLOG_CONTROLLER).exists() {
        let kept = if_present(fs::read_to_string(RSYSLOG_CONTROLLER_OFF))?;
        write(Path::new(RSYSLOG_CONTROLLER), kept.as_deref().unwrap_or(new).as_bytes(), 0o644)?;
        Step::systemctl(&["restart", "rsyslog"]).take()?;
    }
    Ok(())
}

fn check(role: Role, conf: &SlurmConf) -> Result<()> {
    let (package, programs, plugins): (_, &[_], &[_]) = match role {
        Role::Controller => (
            "controller",
            &["sguard-controld", "sguard-prolog-ctld"],
            &["spank_sguard.so", "job_submit_sguard.so"],
        ),
        Role::Node => {
            ("node", &["sguard-healthd", "sguard-prolog", "sguard-epilog"], &["spank_sguard.so"])
        }
        Role::Login => ("login", &[], &["spank_sguard.so"]),
    };
    for name in programs {
        ensure!(program(name)?.exists(), "{name} is missing; install sguard-{package}");
    }
    let of_slurmd = (role == Role::Node).then(sguard_slurm::release::namespace_plugin_file);
    for name in plugins.iter().copied().chain(of_slurmd) {
        let file = conf
            .find_plugin(Path::new(name))
            .with_context(|| format!("{name} is not in PluginDir; install sguard-{package}"))?;
        if let Some(cause) = mismatch(conf, &file) {
            bail!("{cause}; build sguard against this Slurm");
        }
    }
    Draft::following(conf, &Plan::of(conf)?).map(drop)
}

/// The main file last, as the daemons take the policy only when it is whole.
fn put_policy(text: &PolicyText) -> Result<()> {
    let mut own = text.clone();
    own.main.file = paths::policy();
    if let Some(folder) = own.included_folder() {
        sguard_sys::fs::ensure_dir(&folder, 0o755)?;
        let mut stale = sguard_policy_file::included_files(&folder)?;
        for source in text.included.iter().flatten() {
            let file = folder.join(source.file.file_name().unwrap_or_default());
            write(&file, source.text.as_bytes(), 0o644)?;
            stale.retain(|old| *old != file);
        }
        stale.iter().try_for_each(fs::remove_file)?;
    }
    Ok(write(&own.main.file, text.main.text.as_bytes(), 0o644).map(drop)?)
}

pub fn take_all(steps: &[Step]) -> Result<String> {
    require_root()?;
    steps.iter().map(Step::take).collect()
}

/// The far end of ssh.
pub fn serve(out: &mut Output) -> Result<bool> {
    let steps: Vec<Step> = serde_json::from_reader(io::stdin().lock()).context(
        "this host's sguard does not understand the controller's; install the same version",
    )?;
    out.line(take_all(&steps)?)?;
    Ok(true)
}
