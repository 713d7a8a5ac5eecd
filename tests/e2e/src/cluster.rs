//! A running sandbox, and commands on its hosts.

use std::io::{BufRead, BufReader};
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::{fs, thread};

use crate::{
    Outcome, TIMEOUT, WHOLE_NODES, phi_with, plugin, release, sandbox, unconfined, wait_for,
};

/// Shows what a test that has failed was waiting for.
const AFTER_FAILURE: &str = "set +e; tail -n 12 /var/log/slurm/*.log | grep -iv pmix
    sinfo --Node --format='%N %T %C %E'; squeue --states=all --format='%i %T %N %r' | tail -n 12";

pub struct Cluster {
    /// Its process 1, as this process sees it.
    pub init: u32,
    /// `sguard-sandbox` and its working directory. `None` if another test has started the cluster.
    launched: Option<(Child, tempfile::TempDir)>,
}

impl Cluster {
    pub fn start() -> Self {
        Self::launch(&[], "")
    }

    pub fn with_policy(policy: &str) -> Self {
        Self::launch(&["--policy", "policy.toml"], policy)
    }

    pub fn with_phi(keys: &str, tables: &str) -> Self {
        Self::with_policy(&phi_with(keys, tables))
    }

    /// With the isolation that a sensitive class has by default.
    pub fn with_whole_nodes() -> Self {
        Self::with_phi(WHOLE_NODES, "")
    }

    pub fn unconfined(keys: &str, tables: &str) -> Self {
        Self::with_policy(&unconfined(keys, tables))
    }

    /// With an option of the sandbox's, such as `--accounting`.
    pub fn with(option: &str, policy: &str) -> Self {
        Self::launch(&[option, "--policy", "policy.toml"], policy)
    }

    pub fn without_sguard() -> Self {
        Self::launch(&["--without-sguard"], "")
    }

    /// With the sandbox's options as they are given, and so with its shell node.
    pub fn with_shell_node(options: &[&str], policy: &str) -> Self {
        let with_policy = ["--policy", "policy.toml"].into_iter().filter(|_| !policy.is_empty());
        Self::launch_as_given(&Vec::from_iter(options.iter().copied().chain(with_policy)), policy)
    }

    /// Most tests need no shell node, and start sooner without.
    fn launch(options: &[&str], policy: &str) -> Self {
        Self::launch_as_given(&[options, &["--without-shell-node"]].concat(), policy)
    }

    fn launch_as_given(options: &[&str], policy: &str) -> Self {
        let work_dir = tempfile::tempdir().unwrap();
        fs::write(work_dir.path().join("policy.toml"), policy).unwrap();
        let slurm = release().map(|name| format!("--slurm={name}"));
        let mut launcher =
            (sandbox().args(slurm).args(options).args(["--", "sh", "-c", "echo up; read -r _"]))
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
        Self { init: children.trim().parse().unwrap(), launched: Some((launcher, work_dir)) }
    }

    /// The running cluster whose process 1 this is.
    pub(crate) fn attach(init: u32) -> Self {
        Self { init, launched: None }
    }

    /// The `sguard-sandbox` that this test has started.
    pub fn launcher(&mut self) -> &mut Child {
        &mut self.launched.as_mut().expect("another test has started this cluster").0
    }

    /// A path on the controller, as this process reaches it.
    pub fn path(&self, path: &str) -> PathBuf {
        format!("/proc/{}/root{path}", self.init).into()
    }

    fn command(&self, host: &str, words: &[&str]) -> Command {
        let environment = fs::read_to_string(format!("/proc/{}/environ", self.init)).unwrap();
        let mut command = Command::new("nsenter");
        command.env_clear().envs(environment.split('\0').filter_map(|entry| entry.split_once('=')));
        command
            .arg(format!("--target={}", self.init))
            .args(["--mount", "--net", "--pid", "--uts", "--ipc", "--wd"]);
        if host != "controller" {
            command.args(["sguard-sandbox", "on", host, "--"]);
        }
        command.args(["timeout", &TIMEOUT.as_secs().to_string()]).args(words);
        command
    }

    /// A person who types srun sits at a terminal, and a sensitive class shows output nowhere else.
    fn run(mut command: Command, script: &str) -> Outcome {
        command.stdin(Stdio::null());
        if ["srun ", "sguard shell", "sguard logs"].iter().any(|it| script.contains(it)) {
            Outcome::on_terminals(command)
        } else {
            Outcome::of(&mut command)
        }
    }

    /// Runs a bash script as root on `host`. It stops at the first command that fails.
    pub fn on(&self, host: &str, script: &str) -> Outcome {
        Self::run(self.command(host, &["bash", "-ec", script]), script)
    }

    /// As root on the controller; the script must succeed.
    pub fn admin(&self, script: &str) -> String {
        self.on("controller", script).succeeds()
    }

    /// As `user` on the login host.
    pub fn user(&self, user: &str, script: &str) -> Outcome {
        Self::run(self.user_command(user, script), script)
    }

    pub fn user_command(&self, user: &str, script: &str) -> Command {
        self.command("login", &["runuser", "-u", user, "--", "bash", "-ec", script])
    }

    /// Waits until the script succeeds on the controller.
    pub fn until(&self, script: &str) {
        wait_for(script, || (self.on("controller", script).status == 0).then_some(()));
    }

    /// Stops a daemon by the id in its own pid file, and waits until it is gone.
    pub fn stop(&self, host: &str, pid_file: &str) {
        self.on(
            host,
            &format!("pid=$(cat {pid_file}); kill $pid; tail --pid=$pid -s 0.05 -f /dev/null"),
        )
        .succeeds();
    }

    /// As [`Self::stop`], but with SIGKILL.
    pub fn kill(&self, host: &str, pid_file: &str) {
        let script = format!(
            "pid=$(cat {pid_file}); kill -9 $pid; tail --pid=$pid -s 0.01 -f /dev/null; rm {pid_file}"
        );
        self.on(host, &script).succeeds();
    }

    pub fn start_daemon(&self, host: &str, daemon: &str) {
        self.on(host, &format!("setsid --fork {daemon} >>/var/log/slurm/restarted.log 2>&1"))
            .succeeds();
    }

    /// Puts a built plugin among Slurm's under `name`.
    pub fn install_plugin(&self, library: &str, name: &str) {
        fs::copy(plugin(library), self.path("/tmp/plugin.so")).unwrap();
        self.admin(&format!("install /tmp/plugin.so {}/{name}", self.plugin_dir()));
    }

    /// Puts a plugin that is written in C among Slurm's, as `NAME.so`.
    pub fn compile_plugin(&self, name: &str, source: &str) {
        self.write("/tmp/plugin.c", source);
        let dir = self.plugin_dir();
        self.admin(&format!("cc -O2 -shared -fPIC -o {dir}/{name}.so /tmp/plugin.c"));
    }

    fn plugin_dir(&self) -> String {
        self.admin("scontrol show config | sed -n 's/^PluginDir *= //p'")
    }

    /// Writes a file that all can read and run. `path` may be relative to where commands start.
    pub fn write(&self, path: &str, content: &str) {
        fs::write(self.path("/tmp/written"), content).unwrap();
        self.admin(&format!("install -D /tmp/written {path}"));
    }

    /// Whether `text` is in the raw bytes of a node's made-up hardware.
    pub fn holds_raw(&self, node: &str, files: &str, text: &str) -> bool {
        // tar skips the holes that grep would read. It exits with 1 if the disk is written meanwhile.
        let copy =
            format!("sync; cd /var/lib/sandbox; tar --sparse -cf /tmp/raw {files} || test $? = 1");
        let count = self.on(node, &format!("{copy}; grep -ac {text} /tmp/raw")).stdout;
        count.parse::<u32>().unwrap() > 0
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
            eprintln!("{}", self.on("controller", AFTER_FAILURE).stdout);
        }
        if let Some((launcher, _)) = &mut self.launched {
            // This closes its stdin, which ends the command in it.
            let _ = launcher.wait();
        }
    }
}
