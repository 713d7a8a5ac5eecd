//! Drives a sandbox from outside, as the tests and the benchmark do. Anything unexpected panics.

#![forbid(unsafe_code)]

mod outcome;

use std::io::{BufRead, BufReader};
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::sync::LazyLock;
use std::time::{Duration, Instant};
use std::{env, fs, thread};

use serde_json::Value;

pub use crate::outcome::Outcome;

pub const EXAMPLE_POLICY: &str = include_str!("../../../slurm-conf/sguard.toml");

/// Only a test that is going to fail waits this long. It has to do under an emulator too.
const PATIENCE: Duration = Duration::from_secs(120);

/// The release build, which is what ships. `cargo test` alone would not bring it up to date.
static BUILT: LazyLock<PathBuf> = LazyLock::new(|| {
    let own = env::current_exe().unwrap();
    let profile = own.ancestors().skip(1).find(|dir| !dir.ends_with("deps")).unwrap();
    let dir = profile.with_file_name("release");
    if let Some(cargo) = env::var_os("CARGO") {
        let mut build = Command::new(cargo);
        build.args(["build", "--quiet", "--workspace", "--release"]);
        // What cargo set for this test would make build scripts that watch it run again.
        for (name, _) in env::vars().filter(|(name, _)| {
            name.starts_with("CARGO_PKG_") || name.starts_with("CARGO_MANIFEST_")
        }) {
            build.env_remove(name);
        }
        assert!(build.status().unwrap().success(), "the build failed");
    }
    dir
});

pub fn built(name: &str) -> PathBuf {
    BUILT.join(name)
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
        assert!(started.elapsed() < PATIENCE, "gave up waiting for {what}");
        thread::sleep(Duration::from_millis(100));
    }
}

pub struct Cluster {
    pub launcher: Child,
    /// Its process 1, as this process sees it.
    pub init: u32,
    _work_dir: tempfile::TempDir,
}

impl Cluster {
    pub fn start() -> Self {
        Self::launch(&[], "")
    }

    pub fn with_policy(policy: &str) -> Self {
        Self::launch(&["--policy", "policy.toml"], policy)
    }

    /// The example policy, with more keys in class `phi` and more tables after it.
    pub fn with_phi(keys: &str, tables: &str) -> Self {
        Self::with_policy(
            &(EXAMPLE_POLICY.replace("[class.phi]", &format!("[class.phi]\n{keys}")) + tables),
        )
    }

    pub fn without_sguard() -> Self {
        Self::launch(&["--without-sguard"], "")
    }

    fn launch(options: &[&str], policy: &str) -> Self {
        let work_dir = tempfile::tempdir().unwrap();
        fs::write(work_dir.path().join("policy.toml"), policy).unwrap();
        let mut launcher = (sandbox().args(options).args(["--", "sh", "-c", "echo up; read -r _"]))
            .current_dir(&work_dir)
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()
            .unwrap();
        let mut greeting = String::new();
        BufReader::new(launcher.stdout.take().unwrap()).read_line(&mut greeting).unwrap();
        assert_eq!(
            greeting, "up\n",
            "the sandbox did not start; `make test` sets up what it needs"
        );
        let children =
            fs::read_to_string(format!("/proc/{0}/task/{0}/children", launcher.id())).unwrap();
        Self { launcher, init: children.trim().parse().unwrap(), _work_dir: work_dir }
    }

    /// A path on the controller, as this process reaches it.
    pub fn path(&self, path: &str) -> PathBuf {
        format!("/proc/{}/root{path}", self.init).into()
    }

    fn run(&self, host: &str, words: &[&str]) -> Outcome {
        let environment = fs::read_to_string(format!("/proc/{}/environ", self.init)).unwrap();
        let mut command = Command::new("nsenter");
        command.env_clear().envs(environment.split('\0').filter_map(|entry| entry.split_once('=')));
        command
            .arg(format!("--target={}", self.init))
            .args(["--mount", "--net", "--pid", "--uts", "--ipc", "--wd"]);
        command.args([
            "sguard-sandbox",
            "on",
            host,
            "--",
            "timeout",
            &PATIENCE.as_secs().to_string(),
        ]);
        Outcome::of(command.args(words).stdin(Stdio::null()))
    }

    /// Runs a bash script as root on `host`. It stops at the first command that fails.
    pub fn on(&self, host: &str, script: &str) -> Outcome {
        self.run(host, &["bash", "-ec", script])
    }

    /// As root on the controller; the script must succeed.
    pub fn admin(&self, script: &str) -> String {
        self.on("controller", script).succeeds()
    }

    /// As `user` on the login host.
    pub fn user(&self, user: &str, script: &str) -> Outcome {
        self.run("login", &["runuser", "-u", user, "--", "bash", "-ec", script])
    }

    /// The id of a job that `sbatch` accepts.
    pub fn submit(&self, user: &str, options: &str) -> u32 {
        self.user(user, &format!("sbatch --parsable {options}")).succeeds().parse().unwrap()
    }

    /// Waits until the script succeeds on the controller.
    pub fn until(&self, script: &str) {
        wait_for(script, || (self.on("controller", script).status == 0).then_some(()));
    }

    /// A field of `squeue --Format`.
    pub fn job(&self, job: u32, field: &str) -> String {
        self.admin(&format!("squeue --noheader --states=all --job={job} --Format={field}:"))
    }

    /// Waits until the job and its epilog are over, and gives its state.
    pub fn finish(&self, job: u32) -> String {
        let is_over = |state: &String| {
            !["PENDING", "RUNNING", "COMPLETING", "CONFIGURING"].contains(&state.as_str())
        };
        wait_for(&format!("the end of job {job}"), || Some(self.job(job, "State")).filter(is_over))
    }

    /// What a batch job printed.
    pub fn output(&self, job: u32) -> String {
        self.admin(&format!("cat slurm-{job}.out"))
    }

    /// `none` for a node that is in service.
    pub fn reason(&self, node: &str) -> String {
        self.admin(&format!("sinfo --noheader --nodes={node} --Node --format=%E"))
    }

    pub fn wait_for_reason(&self, node: &str, text: &str) -> String {
        wait_for(&format!("{node} to be drained for {text}"), || {
            Some(self.reason(node)).filter(|reason| reason.contains(text))
        })
    }

    /// The records that have reached the controller.
    pub fn audit(&self, options: &str) -> Vec<Value> {
        let shown = self.on("controller", &format!("sguard audit show --json {options}"));
        shown.stdout.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
    }

    /// Waits for a record of this action whose message holds `text`, and gives the last such.
    pub fn record(&self, action: &str, text: &str) -> Value {
        let fits = |record: &Value| {
            record["event.action"] == action && record["message"].as_str().unwrap().contains(text)
        };
        wait_for(&format!("a {action} record with {text:?}"), || {
            self.audit("").into_iter().rfind(fits)
        })
    }

    /// Stops a daemon by the id in its own pid file, and waits until it is gone.
    pub fn stop(&self, host: &str, pid_file: &str) {
        self.on(
            host,
            &format!("pid=$(cat {pid_file}); kill $pid; tail --pid=$pid -s 0.05 -f /dev/null"),
        )
        .succeeds();
    }

    pub fn start_daemon(&self, host: &str, daemon: &str) {
        self.on(host, &format!("setsid --fork {daemon} >>/var/log/slurm/restarted.log 2>&1"))
            .succeeds();
    }

    /// Puts a built plugin among Slurm's under `name`.
    pub fn install_plugin(&self, library: &str, name: &str) {
        fs::copy(built(library), self.path("/tmp/plugin.so")).unwrap();
        self.admin(&format!("install /tmp/plugin.so \"$(scontrol show config | sed -n 's/^PluginDir *= //p')/{name}\""));
    }

    pub fn restart_slurmctld(&self) {
        self.stop("controller", "/run/slurmctld.pid");
        self.start_slurmctld();
    }

    pub fn start_slurmctld(&self) {
        self.admin("slurmctld");
        self.until("scontrol ping | grep -q UP");
    }
}

impl Drop for Cluster {
    fn drop(&mut self) {
        if thread::panicking() && self.path("/").exists() {
            eprintln!(
                "{}",
                self.on("controller", "tail -n 12 /var/log/slurm/*.log | grep -iv pmix").stdout
            );
        }
        // This closes its stdin, which ends the command in it.
        let _ = self.launcher.wait();
    }
}
