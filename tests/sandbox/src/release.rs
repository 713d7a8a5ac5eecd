//! A Slurm other than the installed one: a minimal Debian that holds it, and plugins built for it.

use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::{env, fs, io};

use anyhow::{Context, Result, ensure};

const SCRIPT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../slurm-release.sh");
const PLUGINS: [&str; 3] =
    ["libjob_submit_sguard.so", "libjob_container_sguard.so", "libspank_sguard.so"];

pub struct OtherSlurm {
    name: String,
    target_dir: PathBuf,
    /// This program's folder in `target_dir`: `debug` or `release`.
    build: PathBuf,
}

impl OtherSlurm {
    /// `None` for the installed one.
    pub fn named(name: Option<&str>) -> Result<Option<Self>> {
        // From the headers, as Slurm's commands need a slurm.conf even to give their version.
        let [_, major, minor, _] = sguard_slurm_sys::SLURM_VERSION_NUMBER.to_be_bytes();
        let installed = format!("{major}.{minor:02}");
        let Some(name) = name.filter(|name| *name != installed) else {
            return Ok(None);
        };
        // Its C library would be too old for this machine's programs.
        ensure!(
            name != "22.05",
            "Slurm 22.05 needs Debian 12, and this machine has Slurm {installed}"
        );
        let own_dir = env::current_exe()?.with_file_name("");
        let (target_dir, build) =
            own_dir.parent().zip(own_dir.file_name()).context("no target directory")?;
        Ok(Some(Self { name: name.into(), target_dir: target_dir.into(), build: build.into() }))
    }

    fn dir(&self) -> PathBuf {
        self.target_dir.join(format!("slurm-{}", self.name))
    }

    pub fn root(&self) -> PathBuf {
        self.dir().join("root")
    }

    pub fn plugins(&self) -> PathBuf {
        self.dir().join(&self.build)
    }

    /// Makes what is missing, or older than the build for the installed Slurm.
    pub fn prepare(&self) -> Result<()> {
        let time = |file: &Path| fs::metadata(file).and_then(|metadata| metadata.modified()).ok();
        let (own, built) = (env::current_exe()?, time(&self.plugins().join("built")));
        if built.is_some() && PLUGINS.iter().all(|name| time(&own.with_file_name(name)) <= built) {
            return Ok(());
        }
        let mut script = Command::new(SCRIPT);
        script.arg(&self.name).args([&self.target_dir, &self.build]);
        script.stdin(Stdio::null()).stdout(io::stderr());
        let is_ready = script.status().is_ok_and(|status| status.success());
        ensure!(is_ready, "Slurm {0} is not ready; run `make sandbox SLURM={0}`", self.name);
        Ok(())
    }
}
