//! Carries the freshly built programs into the cluster, with the very snippets that the manual ships.

use std::env;
use std::fs::{self, File};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use crate::Cluster;
use crate::release::OtherSlurm;
use crate::system::{copy_file, run, write_file};

pub const SELF: &str = "/usr/local/bin/sguard-sandbox";
pub const POLICY: &str = "/etc/slurm/sguard.toml";

/// Files by their place in the cluster. They are opened while the machine's own root is still in view.
#[derive(Default)]
pub struct Payload {
    /// Each with its mode.
    texts: Vec<(PathBuf, Vec<u8>, u32)>,
    programs: Vec<(PathBuf, File)>,
}

impl Payload {
    pub fn gather(cluster: &Cluster, other: Option<&OtherSlurm>) -> Result<Self> {
        let mut payload = Self::default();
        payload.add_built("sguard-sandbox", SELF)?;
        payload.add_built("gpu-marker", "/usr/local/bin/gpu-marker")?;
        let cache = run("/sbin/ldconfig", &["-p"])?;
        for (built, name) in
            [("libsim_cuda.so", "libcuda.so.1"), ("libsim_nvml.so", "libnvidia-ml.so.1")]
        {
            // Where the machine has NVIDIA's own library, the simulated one takes its place.
            let real = cache
                .lines()
                .filter_map(|line| line.split(" => ").nth(1))
                .filter(|path| path.ends_with(name));
            for place in real.map(PathBuf::from).chain([Path::new("/usr/lib").join(name)]) {
                payload.add_built(built, place)?;
            }
        }
        for (name, text) in
            [("ssh", include_str!("../ssh.sh")), ("systemctl", include_str!("../systemctl.sh"))]
        {
            payload.texts.push((Path::new("/usr/sbin").join(name), text.into(), 0o755));
        }
        if !cluster.without_sguard {
            payload.add_sguard(cluster.policy.as_deref(), other)?;
        }
        Ok(payload)
    }

    fn add_sguard(&mut self, policy: Option<&Path>, other: Option<&OtherSlurm>) -> Result<()> {
        self.add_built("sguard", "/usr/local/bin/sguard")?;
        for name in [
            "sguard-prolog",
            "sguard-prolog-ctld",
            "sguard-epilog",
            "sguard-healthd",
            "sguard-controld",
        ] {
            self.add_built(name, Path::new("/usr/local/sbin").join(name))?;
        }
        let sattach = include_bytes!("../../../packaging/sattach");
        self.texts.push(("/usr/local/bin/sattach".into(), sattach.into(), 0o755));
        self.add_built("libpam_sguard.so", "/usr/local/lib/security/pam_sguard.so")?;
        let plugins = plugin_dir()?;
        // Slurm has looked for the last under two names.
        for (built, name) in [
            ("job_submit", "job_submit"),
            ("spank", "spank"),
            ("job_container", "job_container"),
            ("job_container", "namespace"),
        ] {
            let dir = other.map(OtherSlurm::plugins).unwrap_or_default();
            let place = plugins.join(format!("{name}_sguard.so"));
            self.add_built(dir.join(format!("lib{built}_sguard.so")), place)?;
        }
        let policy = match policy {
            Some(file) => {
                // A broken policy is let in: what the cluster does with one is worth trying out.
                if let Err(error) = sguard_policy_file::load(file) {
                    error.lines().for_each(|line| eprintln!("sguard: {line}"));
                }
                anyhow::ensure!(
                    file.is_file(),
                    "--policy needs a file, and {} is none",
                    file.display()
                );
                self.add_included(file);
                fs::read(file)?
            }
            None => include_bytes!("../../../slurm-conf/sguard.toml").into(),
        };
        self.texts.push((POLICY.into(), policy, 0o644));
        Ok(())
    }

    fn add_included(&mut self, policy: &Path) {
        let Ok(mut text) = sguard_policy_file::read(policy) else { return };
        text.main.file = POLICY.into();
        let Some(folder) = text.included_folder() else { return };
        // So that the folder is there even if it is empty.
        self.texts.push((folder.join(".keep"), Vec::new(), 0o644));
        for source in text.included.into_iter().flatten() {
            self.texts.push((
                folder.join(source.file.file_name().unwrap_or_default()),
                source.text.into(),
                0o644,
            ));
        }
    }

    /// `name` is relative to this program.
    fn add_built(&mut self, name: impl AsRef<Path>, place: impl Into<PathBuf>) -> Result<()> {
        let file = env::current_exe()?.with_file_name("").join(name);
        let program = File::open(&file)
            .with_context(|| format!("cannot read {}; run `make sandbox`", file.display()))?;
        self.programs.push((place.into(), program));
        Ok(())
    }

    pub fn install(self) -> Result<()> {
        self.programs.into_iter().try_for_each(|(place, file)| copy_file(place, file, 0o755))?;
        self.texts.into_iter().try_for_each(|(place, text, mode)| write_file(place, text, mode))
    }
}

pub fn plugin_dir() -> Result<PathBuf> {
    let found = sguard_slurm_config::SlurmConf::default().find_plugin(Path::new("auth_munge.so"));
    Ok(found.context("Slurm's plugins are not installed; run `make sandbox`")?.with_file_name(""))
}
