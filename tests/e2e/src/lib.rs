//! Drives a sandbox from outside, as the tests and the benchmark do. Anything unexpected panics.

#![forbid(unsafe_code)]

mod cluster;
mod disks;
mod faults;
mod jobs;
mod ldap;
mod outcome;
mod recipes;
mod requests;
mod roles;
mod shared;
mod ssh;
mod steps;
mod trust;
mod wiping;

use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::PathBuf;
use std::process::Command;
use std::sync::LazyLock;
use std::time::{Duration, Instant};
use std::{env, thread};

pub use crate::cluster::Cluster;
pub use crate::disks::DiskFault;
pub use crate::faults::QUICK_HEALTH;
pub use crate::ldap::Ldap;
pub use crate::outcome::{Outcome, terminal};
pub use crate::recipes::Recipe;
pub use crate::requests::{LISTS, POLL, REGISTRATION, Requests};
pub use crate::roles::steps;
pub use crate::shared::SharedCluster;
pub use crate::ssh::{PAM_SGUARD, SSH_OPTIONS};
pub use crate::steps::{PHI, quote};
pub use crate::trust::{REGISTRY, VERIFIER, with_images};
pub use crate::wiping::{BACK_ENDS, MARKER};

pub const EXAMPLE_POLICY: &str = include_str!("../../../slurm-conf/sguard.toml");

pub const WHOLE_NODES: &str = "isolation = \"node\"";

/// Only a test that is going to fail waits this long. It has to do under an emulator too.
const TIMEOUT: Duration = Duration::from_secs(120);

/// The folder of the programs under test. `make` brings them up to date; `cargo test` does not.
/// They are of this program's own profile, unless `SGUARD_TEST_BUILD` names another folder in `target/`.
static BUILT: LazyLock<PathBuf> = LazyLock::new(|| {
    let own = env::current_exe().unwrap();
    let dir = own.ancestors().skip(1).find(|dir| !dir.ends_with("deps")).unwrap();
    env::var_os("SGUARD_TEST_BUILD").map_or(dir.into(), |name| dir.with_file_name(name))
});

pub fn built(name: &str) -> PathBuf {
    BUILT.join(name)
}

/// The Slurm to run on, as `--slurm` names it; `None` for the installed one.
pub fn release() -> Option<String> {
    env::var("SGUARD_TEST_SLURM").ok().filter(|name| !["", "22.05"].contains(&name.as_str()))
}

/// A plugin that is built for that Slurm.
fn plugin(name: &str) -> PathBuf {
    release().map_or(built(name), |release| {
        BUILT.with_file_name(format!("slurm-{release}")).join(BUILT.file_name().unwrap()).join(name)
    })
}

/// The example policy with two studies of class `phi`, each for the account of its name.
pub fn with_studies(keys: &str) -> String {
    let study = |name| {
        format!(
            "[store.{name}]\npath = \"/data/{name}\"\nsource = \"/vault/{name}\"\nclass = \"phi\"\n"
        )
    };
    let studies = ["heart", "lung"].map(|name| format!("{}accounts = [\"{name}\"]\n", study(name)));
    phi_with(keys, &studies.concat())
}

/// For tests in which jobs of any class write to the directory that commands start in.
pub fn unconfined(keys: &str, tables: &str) -> String {
    phi_with(keys, tables).replace("\n\n[store.trial]", "\nconfine = false\n[store.trial]")
}

/// The example policy, with more keys in class `phi` and more tables after it. An `isolation` among
/// the keys replaces the example's.
pub fn phi_with(keys: &str, tables: &str) -> String {
    let is_kept = |line: &&str| !(line.starts_with("isolation") && keys.contains("isolation"));
    let example = String::from_iter(EXAMPLE_POLICY.split_inclusive('\n').filter(is_kept));
    example.replace("[class.phi]", format!("[class.phi]\n{keys}").trim_end()) + tables
}

/// `policy`, with `keys` in place of the example's `source`, so that the files lie in `/data/phi`.
pub fn without_source(policy: &str, keys: &str) -> String {
    policy.replace("source = \"/vault/trial\"", keys)
}

pub fn sandbox() -> Command {
    let mut command = Command::new(built("sguard-sandbox"));
    command.env("SLURM_CONF", "/nonexistent");
    command
}

pub fn wait_for<T>(what: &str, mut look: impl FnMut() -> Option<T>) -> T {
    let started = Instant::now();
    loop {
        if let Some(found) = look() {
            return found;
        }
        assert!(started.elapsed() < TIMEOUT, "gave up waiting for {what}");
        // Each look starts several programs, so a long wait looks less often.
        let pause = started.elapsed() / 4;
        thread::sleep(pause.clamp(Duration::from_millis(100), Duration::from_secs(1)));
    }
}

/// The same in every run.
pub fn random(seed: impl Hash, below: usize) -> usize {
    let mut hasher = DefaultHasher::new();
    seed.hash(&mut hasher);
    hasher.finish() as usize % below
}

/// A file of the project's, by its path from the top.
pub fn shipped(path: &str) -> PathBuf {
    PathBuf::from(env!("CARGO_MANIFEST_DIR")).join("../..").join(path)
}

/// The blocks of a page of the manual that are marked with this language.
pub fn blocks(page: &str, language: &str) -> Vec<String> {
    let text = std::fs::read_to_string(shipped(page)).unwrap();
    let fenced = text.split("```").skip(1).step_by(2);
    fenced
        .filter_map(|block| block.strip_prefix(language)?.strip_prefix('\n'))
        .map(String::from)
        .collect()
}
