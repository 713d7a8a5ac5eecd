//! What a site's Slurm settings still lack. The site's own plugins, flags and scripts all stay.

mod draft;
pub mod scripts;
pub(crate) mod shell;

use std::path::PathBuf;
use std::{fs, io};

use anyhow::Result;
use sguard_slurm::release;
use sguard_slurm_config::{Error, SlurmConf, required_spank_plugin};
use sguard_sys::fs::if_present;

pub(crate) use self::draft::Draft;
use self::scripts::{SCRIPTS, is_set, wrapper, wrapper_file};
use crate::local::{program, write_file};

pub(crate) const PLUGSTACK_LINE: &str = "required spank_sguard.so";

pub(crate) struct Plan {
    /// Keys and values for slurm.conf. Each replaces the lines that have its key.
    pub settings: Vec<(&'static str, String)>,
    /// The wrapper scripts that the settings name, with their text.
    pub wrappers: Vec<(PathBuf, String)>,
    /// plugstack.conf, if it lacks [`PLUGSTACK_LINE`].
    pub plugstack: Option<PathBuf>,
    /// cgroup.conf, if it lacks `ConstrainDevices=yes`.
    pub cgroup: Option<PathBuf>,
    /// A line for slurm.conf that defines the shell partition.
    pub partition: Option<String>,
}

impl Plan {
    pub fn of(conf: &SlurmConf) -> Result<Self> {
        let mut settings = Vec::new();
        let mut edit_list = |key, dropped: &[&str], added: &[&str]| {
            settings.push((key, edited_list(conf, key, dropped, added)));
        };
        if !conf.has_sguard_last() {
            edit_list("JobSubmitPlugins", &["sguard"], &["sguard"]);
        }
        if !prolog_flag_faults(conf).is_empty() {
            let needed = ["Alloc", "Contain", "DeferBatch"];
            edit_list("PrologFlags", &[&needed[..], &["NoHold"]].concat(), &needed);
        }
        if !conf.lists("TaskPlugin", "cgroup") {
            edit_list("TaskPlugin", &["none"], &["task/cgroup"]);
        }
        if !conf.has_own_namespace_plugin() {
            let (key, plugin) = release::namespace_setting(conf);
            edit_list(key, &["none", "sguard"], &[plugin]);
        }
        settings.extend(private_data_with_jobs(conf).map(|value| ("PrivateData", value)));
        if !conf.tracks_by_cgroup() {
            settings.push(("ProctrackType", "proctrack/cgroup".into()));
        }

        let mut wrappers = Vec::new();
        for (key, name) in SCRIPTS.into_iter().filter(|(key, name)| !is_set(conf, key, name)) {
            let (own, mut file) = (release::scripts(conf, key), program(name)?);
            // slurmctld passes no environment on, and so no SLURM_CONF.
            let conf_file = Some(conf.file.as_path())
                .filter(|it| key == "PrologSlurmctld" && *it != SlurmConf::usual_file());
            if !own.is_empty() || conf_file.is_some() {
                let text = wrapper(key, &file, &own, conf_file);
                file = wrapper_file(conf, name);
                wrappers.push((file.clone(), text));
            }
            settings.push((key, file.display().to_string()));
        }
        let policy = sguard_policy_file::load(&conf.beside("sguard.toml")).ok();
        Ok(Self {
            settings,
            partition: policy.and_then(|policy| shell::partition_line(conf, &policy)),
            wrappers,
            plugstack: match required_spank_plugin(conf) {
                Ok(_) => None,
                Err(Error::SpankNotRequired { file }) => Some(file),
                Err(other) => return Err(other.into()),
            },
            cgroup: (!conf.constrains_devices()).then(|| conf.beside("cgroup.conf")),
        })
    }

    /// A wrapper that still runs the right scripts is kept, as the site may have edited it.
    pub fn write_wrappers(&self) -> io::Result<()> {
        let calls = |text: &str| {
            Vec::from_iter(text.lines().filter(|it| it.starts_with("run ")).map(String::from))
        };
        for (file, text) in &self.wrappers {
            match if_present(fs::read_to_string(file))? {
                Some(old) if calls(&old) == calls(text) => continue,
                Some(_) => fs::rename(file, file.with_extension("old"))?,
                None => {}
            }
            write_file(file, text.as_bytes(), 0o755)?;
        }
        Ok(())
    }

    pub fn is_empty(&self) -> bool {
        self.settings.is_empty()
            && self.plugstack.is_none()
            && self.cgroup.is_none()
            && self.partition.is_none()
    }
}

pub fn prolog_flag_faults(conf: &SlurmConf) -> Vec<String> {
    let has = |flag: &str| conf.lists("PrologFlags", flag);
    // Contain implies Alloc.
    let missing = ["Contain", "DeferBatch"].into_iter().filter(|flag| !has(flag));
    let missing = missing.map(|flag| format!("PrologFlags lacks {flag}"));
    missing.chain(has("NoHold").then(|| "PrologFlags has NoHold".into())).collect()
}

/// The list under `key` without the items `dropped`, and with `added` at its end. An item is
/// dropped by its last part, so "none" drops "task/none".
fn edited_list(conf: &SlurmConf, key: &str, dropped: &[&str], added: &[&str]) -> String {
    let is_kept = |item: &&str| {
        let name = item.rsplit('/').next().unwrap_or_default();
        !name.is_empty() && !dropped.iter().any(|it| it.eq_ignore_ascii_case(name))
    };
    let kept = conf.get(key).unwrap_or_default().split(',').filter(is_kept);
    Vec::from_iter(kept.chain(added.iter().copied())).join(",")
}

/// The `PrivateData` that slurm.conf or slurmdbd.conf needs. `None` if it has `jobs` already.
pub(crate) fn private_data_with_jobs(conf: &SlurmConf) -> Option<String> {
    (!conf.hides_jobs()).then(|| edited_list(conf, "PrivateData", &["none"], &["jobs"]))
}

/// Whether Slurm's files name any of sguard's plugins or programs.
pub(crate) fn mention_sguard(conf: &SlurmConf) -> bool {
    conf.lists("JobSubmitPlugins", "sguard")
        || conf.has_own_namespace_plugin()
        || matches!(required_spank_plugin(conf), Ok(_) | Err(Error::SpankTwice { .. }))
        || SCRIPTS.iter().any(|(key, name)| is_set(conf, key, name))
}
