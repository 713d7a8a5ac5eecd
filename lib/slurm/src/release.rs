//! The installed release of Slurm, and the settings in slurm.conf that depend on it.

use std::time::Duration;

use sguard_slurm_config::SlurmConf;

use crate::{Error, command};

/// Year and month, as in 24.11.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Release(pub u8, pub u8);

impl Release {
    /// Asks Slurm's commands on this host, so that sguard's programs survive an upgrade of Slurm.
    pub fn installed() -> Result<Self, Error> {
        let shown = command::stdout("bin/squeue", &["--version"])?;
        let mut numbers = shown.split([' ', '.']).filter_map(|word| word.parse().ok());
        let release = numbers.next().zip(numbers.next()).map(|(major, minor)| Self(major, minor));
        release.ok_or_else(|| command::unreadable("bin/squeue"))
    }
}

fn is_at_least(release: Release) -> bool {
    Release::installed().is_ok_and(|installed| installed >= release)
}

/// The scripts that a key such as `Prolog` names. Before 24.05 only the last line counts.
pub fn scripts<'a>(conf: &'a SlurmConf, key: &str) -> Vec<&'a str> {
    match conf.all(key).nth(1).is_some() && is_at_least(Release(24, 5)) {
        true => conf.all(key).collect(),
        false => Vec::from_iter(conf.get(key)),
    }
}

/// How long a requeued job has to wait beyond Slurm's own pause, so that no node skips its prolog.
///
/// slurmd skips the prolog of a job that it still remembers. Slurm's pause ends one second after
/// slurmd may forget the job, but before 23.02 slurmd forgets jobs at most once in two seconds.
pub fn pause_after_requeue() -> Duration {
    if is_at_least(Release(23, 2)) { Duration::ZERO } else { Duration::from_secs(2) }
}

/// The release that renamed the `job_container` plugins to `namespace`.
const NAMESPACE_PLUGINS: Release = Release(25, 11);

/// The key that should list sguard's namespace plugin, and the plugin's entry in that list.
pub fn namespace_setting(conf: &SlurmConf) -> (&'static str, &'static str) {
    let is_unset = conf.get(conf.namespace_key()).is_none();
    match conf.namespace_key() == "NamespaceType" || is_unset && is_at_least(NAMESPACE_PLUGINS) {
        true => ("NamespaceType", "namespace/sguard"),
        false => ("JobContainerType", "job_container/sguard"),
    }
}

/// The file name under which the installed Slurm looks for that plugin, whichever key lists it.
pub fn namespace_plugin_file() -> &'static str {
    if is_at_least(NAMESPACE_PLUGINS) { "namespace_sguard.so" } else { "job_container_sguard.so" }
}
