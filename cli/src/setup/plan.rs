//! What a site's Slurm settings still lack. Its own plugins, flags and scripts all stay.

use std::path::PathBuf;
use std::{fs, io};

use sguard_slurm_config::{Error, SlurmConf, required_spank_plugin};
use sguard_sys::fs::if_present;

use super::edit::write;
use super::program;
use super::scripts::{SCRIPTS, is_set, wrapper, wrapper_file};

pub const PLUGSTACK_LINE: &str = "required spank_sguard.so";
pub struct Plan {
    /// Each takes the place of the lines that have its key.
    pub settings: Vec<(&'static str, String)>,
    pub wrappers: Vec<(PathBuf, String)>,
    /// The files that lack [`PLUGSTACK_LINE`], and `ConstrainDevices`.
    pub plugstack: Option<PathBuf>,
    pub cgroup: Option<PathBuf>,
}

impl Plan {
    pub fn of(conf: &SlurmConf) -> io::Result<Self> {
        let mut settings = Vec::new();
        let mut list = |key, is_sound: bool, dropped: &[&str], added: &[&str]| {
            let is_kept = |item: &&str| {
                let name = item.rsplit('/').next().unwrap_or_default();
                !name.is_empty() && !dropped.iter().any(|it| it.eq_ignore_ascii_case(name))
            };
            let items = conf
                .get(key)
                .unwrap_or_default()
                .split(',')
                .filter(is_kept)
                .chain(added.iter().copied());
            settings.extend((!is_sound).then(|| (key, Vec::from_iter(items).join(","))));
        };
        let has_flags = ["Contain", "DeferBatch"].iter().all(|it| conf.lists("PrologFlags", it));
        let flags = ["NoHold", "Alloc", "Contain", "DeferBatch"];
        list("JobSubmitPlugins", conf.has_sguard_last(), &["sguard"], &["sguard"]);
        list("PrologFlags", has_flags && !conf.lists("PrologFlags", "NoHold"), &flags, &flags[1..]);
        list("TaskPlugin", conf.lists("TaskPlugin", "cgroup"), &["none"], &["task/cgroup"]);
        let (key, entry) = sguard_slurm::release::namespace_setting(conf);
        list(key, conf.has_own_namespace_plugin(), &["none", "sguard"], &[entry]);
        settings.extend(private_data(conf).map(|value| ("PrivateData", value)));
        if !conf.tracks_by_cgroup() {
            settings.push(("ProctrackType", "proctrack/cgroup".into()));
        }

        let mut wrappers = Vec::new();
        for (key, name) in SCRIPTS.into_iter().filter(|(key, name)| !is_set(conf, key, name)) {
            let (own, mut file) = (sguard_slurm::release::scripts(conf, key), program(name)?);
            // slurmctld passes no environment on, and so no SLURM_CONF.
            let conf_file = Some(conf.file())
                .filter(|it| key == "PrologSlurmctld" && *it != SlurmConf::usual_file());
            if !own.is_empty() || conf_file.is_some() {
                let text = wrapper(key, &file, &own, conf_file);
                file = wrapper_file(conf, name);
                wrappers.push((file.clone(), text));
            }
            settings.push((key, file.display().to_string()));
        }
        Ok(Self {
            settings,
            wrappers,
            plugstack: match required_spank_plugin(conf) {
                Ok(_) => None,
                Err(Error::SpankNotRequired { file }) => Some(file),
                Err(other) => return Err(io::Error::other(other)),
            },
            cgroup: (!conf.constrains_devices()).then(|| conf.beside("cgroup.conf")),
        })
    }

    /// One that still runs the same scripts of the site's may have been edited, and stays.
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
            write(file, text.as_bytes(), 0o755)?;
        }
        Ok(())
    }

    pub fn is_empty(&self) -> bool {
        self.settings.is_empty() && self.plugstack.is_none() && self.cgroup.is_none()
    }
}

/// The value that slurm.conf or slurmdbd.conf needs, with the site's flags; `None` if it has it.
pub fn private_data(conf: &SlurmConf) -> Option<String> {
    let own = conf.get("PrivateData").unwrap_or_default().split(',');
    let kept = own.filter(|flag| !flag.is_empty() && !flag.eq_ignore_ascii_case("none"));
    (!conf.hides_jobs()).then(|| Vec::from_iter(kept.chain(["jobs"])).join(","))
}

/// Whether Slurm would miss sguard's files.
pub fn names_sguard(conf: &SlurmConf) -> bool {
    conf.lists("JobSubmitPlugins", "sguard")
        || conf.has_own_namespace_plugin()
        || matches!(required_spank_plugin(conf), Ok(_) | Err(Error::SpankTwice { .. }))
        || SCRIPTS.iter().any(|(key, name)| is_set(conf, key, name))
}

/// As one word for a shell, which may still expand it as a pattern.
pub fn word(text: &str) -> String {
    let is_plain = |it: char| it.is_alphanumeric() || "/._-*?[]".contains(it);
    text.chars().flat_map(|it| (!is_plain(it)).then_some('\\').into_iter().chain([it])).collect()
}
