//! The steps that the controller has one host carry out. Each is safe to repeat.

pub mod rsyslog;
pub mod store;

use std::path::{Path, PathBuf};
use std::{fs, io};

use anyhow::{Context, Result, bail, ensure};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use sguard_confine::stores::{Finder, leave_notice};
use sguard_policy::PolicyText;
use sguard_slurm::release;
use sguard_slurm_config::SlurmConf;
use sguard_state::job_record;
use sguard_state::paths::{self, SLURMD_RESTARTED_FOR};
use sguard_sys::fs::{ensure_dir, remove_if_present};

use crate::local::{is_root, program, systemctl, write_file};
use crate::plugin_version::mismatch;
use crate::slurm_files::{Draft, Plan, mention_sguard, private_data_with_jobs};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Role {
    Controller,
    Node,
    Login,
}

impl Role {
    /// The systemd unit of sguard's daemon on a controller or a node.
    pub fn daemon(self) -> &'static str {
        if self == Self::Controller { "sguard-controld" } else { "sguard-healthd" }
    }
}

/// The systemd drop-in that holds the site's paths for one of sguard's units.
pub fn drop_in_of(unit: &str) -> PathBuf {
    format!("/etc/systemd/system/{unit}.service.d/site.conf").into()
}

/// A file to write. `mode` is used only if the file does not exist yet.
#[derive(Clone, Serialize, Deserialize)]
pub struct NewFile {
    pub path: PathBuf,
    pub text: String,
    pub mode: u32,
}

impl NewFile {
    fn write(&self) -> io::Result<bool> {
        write_file(&self.path, self.text.as_bytes(), self.mode)
    }
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Restart {
    /// Whether sguard is enabled afterwards.
    pub enables: bool,
    /// Otherwise slurmctld keeps running, and only a slurmd that missed the change is restarted.
    pub restarts_all: bool,
}

#[derive(Clone, Serialize, Deserialize)]
pub enum Step {
    /// Fails unless the role's package is installed, fits this Slurm, and can be configured.
    CheckInstalled(Role),
    /// Fails if a job here still needs sguard, or if Slurm's files cannot be restored.
    CheckRemovable,
    WritePolicy(PolicyText),
    Write(NewFile),
    Remove(PathBuf),
    Systemctl(Vec<String>),
    /// Prints the public keys with which the host signs audit records.
    PrintKeys,
    ConfigureSlurm,
    RestoreSlurm,
    RestartSlurmd(Restart),
    Rsyslog(rsyslog::Task),
    /// Fails unless slurmdbd.conf can be edited.
    CheckSlurmdbd,
    /// Restarts slurmdbd if its file changes, or if the running daemon `shows_jobs`.
    ConfigureSlurmdbd {
        shows_jobs: bool,
    },
    RestoreSlurmdbd,
    Store(store::Task),
    /// Tells users of each of these closed stores, at its `path`, how to reach it.
    LeaveNotices(Vec<String>),
}

impl Step {
    pub fn systemctl(arguments: &[&str]) -> Self {
        Self::Systemctl(arguments.iter().map(|&it| it.into()).collect())
    }

    /// Returns what the step prints.
    pub fn run(&self) -> Result<String> {
        match self {
            Self::CheckInstalled(role) => check_installed(*role, &SlurmConf::here()?)?,
            Self::CheckRemovable => check_removable()?,
            Self::WritePolicy(text) => write_policy(text)?,
            Self::Write(file) => drop(file.write()?),
            Self::Remove(file) => remove_if_present(file)?,
            Self::Systemctl(words) => systemctl(&Vec::from_iter(words.iter().map(String::as_str)))?,
            Self::PrintKeys => return public_keys(),
            // A configless host gets Slurm's files from slurmctld.
            Self::ConfigureSlurm | Self::RestoreSlurm if SlurmConf::is_configless() => {}
            Self::ConfigureSlurm => configure_slurm(&SlurmConf::here()?)?,
            Self::RestoreSlurm => restore_slurm()?,
            Self::RestartSlurmd(restart) => restart_slurmd(*restart)?,
            Self::Rsyslog(task) => return task.run(),
            Self::CheckSlurmdbd => drop(hiding_jobs(&slurmdbd_conf()?)?),
            Self::ConfigureSlurmdbd { shows_jobs } => {
                restart_slurmdbd_if(hiding_jobs(&slurmdbd_conf()?)?.save()? || *shows_jobs)?
            }
            Self::RestoreSlurmdbd => {
                restart_slurmdbd_if(Draft::restoring(&slurmdbd_conf()?.files)?.save()?)?
            }
            Self::Store(task) => return task.run(),
            Self::LeaveNotices(names) => leave_notices(names)?,
        }
        Ok(String::new())
    }
}

pub fn run_all(steps: &[Step]) -> Result<String> {
    ensure!(is_root(), "this needs root");
    steps.iter().map(Step::run).collect()
}

/// Runs the steps that the controller has sent as JSON, and returns what they print.
pub fn run_steps_from(input: impl io::Read) -> Result<String> {
    let steps = read_steps(input).context(
        "this host's sguard does not understand the controller's; install the same version",
    )?;
    run_all(&steps)
}

/// Refuses an unknown field at any depth, as another version may ask for a check with it.
/// `deny_unknown_fields` would not do for [`PolicyText`], which is part of stored formats too.
fn read_steps(input: impl io::Read) -> Result<Vec<Step>> {
    let sent: serde_json::Value = serde_json::from_reader(input)?;
    let steps = Vec::deserialize(&sent)?;
    ensure!(serde_json::to_value(&steps)? == sent, "the request has other fields than expected");
    Ok(steps)
}

fn check_installed(role: Role, conf: &SlurmConf) -> Result<()> {
    let (package, programs): (_, &[_]) = match role {
        Role::Controller => ("controller", &[role.daemon(), "sguard-prolog-ctld"]),
        Role::Node => ("node", &[role.daemon(), "sguard-prolog", "sguard-epilog"]),
        Role::Login => ("login", &[]),
    };
    let own_plugin = match role {
        Role::Controller => Some("job_submit_sguard.so"),
        Role::Node => Some(release::namespace_plugin_file()),
        Role::Login => None,
    };
    for name in programs {
        ensure!(program(name)?.exists(), "{name} is missing; install sguard-{package}");
    }
    for name in ["spank_sguard.so"].into_iter().chain(own_plugin) {
        let missing = || format!("{name} is not in PluginDir; install sguard-{package}");
        let file = conf.find_plugin(Path::new(name)).with_context(missing)?;
        if let Some(cause) = mismatch(conf, &file) {
            bail!("{cause}; build sguard against this Slurm");
        }
    }
    Draft::with_sguard(conf, &Plan::of(conf)?).map(drop)
}

/// A host may lack a store's `path`, or may not let root write there.
fn leave_notices(names: &[String]) -> Result<()> {
    let policy = sguard_policy_file::load(&paths::policy())?;
    let stores = Vec::from_iter(names.iter().filter_map(|name| policy.stores.get(name)));
    let finder = Finder::new(stores.iter().copied())?;
    for store in stores.into_iter().filter(|store| finder.check_answers(store).is_ok()) {
        let _ = leave_notice(store);
    }
    Ok(())
}

fn check_removable() -> Result<()> {
    if !SlurmConf::is_configless() {
        Draft::without_sguard(&SlurmConf::here()?)?;
    }
    for stored in job_record::list()? {
        ensure!(
            !stored.read()?.is_some_and(|it| it.is_protected()),
            "job {} still needs sguard's protection or its wipe; wait for the job to end, or see `sguard status`",
            stored.run.job
        );
    }
    Ok(())
}

/// The main file goes last, because the daemons load a policy only when it is complete.
fn write_policy(text: &PolicyText) -> Result<()> {
    let mut own = text.clone();
    own.main.file = paths::policy();
    if let Some(folder) = own.included_folder() {
        ensure_dir(&folder, 0o755)?;
        let mut stale = sguard_policy_file::included_files(&folder)?;
        for source in text.included.iter().flatten() {
            let file = folder.join(source.file.file_name().unwrap_or_default());
            write_file(&file, source.text.as_bytes(), 0o644)?;
            stale.retain(|old| *old != file);
        }
        stale.iter().try_for_each(fs::remove_file)?;
    }
    write_file(&own.main.file, text.main.text.as_bytes(), 0o644)?;
    Ok(())
}

fn public_keys() -> Result<String> {
    let chain = sguard_audit_chain::local::own_chain()?;
    Ok(chain.open(Timestamp::now())?.signer.all().map(|key| format!("{key}\n")).collect())
}

/// The wrapper scripts are written before slurm.conf names them.
fn configure_slurm(conf: &SlurmConf) -> Result<()> {
    let plan = Plan::of(conf)?;
    let draft = Draft::with_sguard(conf, &plan)?;
    plan.write_wrappers()?;
    draft.save()?;
    Ok(())
}

fn restore_slurm() -> Result<()> {
    Draft::without_sguard(&SlurmConf::here()?)?.save()?;
    ensure!(
        !mention_sguard(&SlurmConf::here()?),
        "Slurm's files have lines for sguard that `sguard enable` did not add; remove them, and run this again"
    );
    Ok(())
}

fn restart_slurmd(Restart { enables, restarts_all }: Restart) -> Result<()> {
    let state = if enables { "on" } else { "off" };
    if restarts_all || !fs::read_to_string(SLURMD_RESTARTED_FOR).is_ok_and(|last| last == state) {
        // Removed first, so that the next run repeats a restart that has failed.
        remove_if_present(Path::new(SLURMD_RESTARTED_FOR))?;
        systemctl(&["restart", "slurmd"])?;
        write_file(Path::new(SLURMD_RESTARTED_FOR), state.as_bytes(), 0o644)?;
    }
    Ok(())
}

fn slurmdbd_conf() -> Result<SlurmConf> {
    Ok(SlurmConf::read(&paths::policy().with_file_name("slurmdbd.conf"))?)
}

fn hiding_jobs(conf: &SlurmConf) -> Result<Draft> {
    let mut draft = Draft::default();
    if let Some(value) = private_data_with_jobs(conf) {
        draft.set(conf, "PrivateData", &value)?;
    }
    Ok(draft)
}

fn restart_slurmdbd_if(is_needed: bool) -> Result<()> {
    if is_needed { systemctl(&["try-restart", "slurmdbd"]) } else { Ok(()) }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn request() -> Value {
        let policy = PolicyText::new("sguard.toml", "version = 1");
        let file = NewFile { path: "file".into(), text: "text".into(), mode: 0o644 };
        json!([
            Step::Store(store::Task { policy, store: "phi".into(), action: store::Action::None }),
            Step::Rsyslog(rsyslog::Task::StartSending(vec![file])),
            Step::RestartSlurmd(Restart { enables: true, restarts_all: false }),
            Step::ConfigureSlurmdbd { shows_jobs: true },
        ])
    }

    #[test]
    fn a_request_of_this_version_is_read() {
        assert_eq!(read_steps(request().to_string().as_bytes()).unwrap().len(), 4);
    }

    #[test]
    fn an_unknown_field_is_refused_at_any_depth() {
        for place in [
            "/0/Store",
            "/0/Store/policy",
            "/1/Rsyslog/StartSending/0",
            "/2/RestartSlurmd",
            "/3/ConfigureSlurmdbd",
        ] {
            let mut sent = request();
            sent.pointer_mut(place).unwrap()["scan"] = json!("Path");
            assert!(read_steps(sent.to_string().as_bytes()).is_err(), "{place}");
        }
    }
}
