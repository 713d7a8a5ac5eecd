//! What a command did, and assertions about it that show all of it when they fail.

use std::process::Command;

/// On cgroup v2, Slurm 22.05 ends each step by moving to the top cgroup. That of a sandbox's host
/// takes no process, and slurmstepd says so in the job's output.
const CGROUP_COMPLAINTS: [&str; 3] = [
    " to /sys/fs/cgroup/cgroup.procs failed: Device or resource busy",
    " to init root cgroup /sys/fs/cgroup",
    "_slurmstepd.scope' : Bad file descriptor",
];

fn text(bytes: &[u8]) -> String {
    let is_complaint = |line: &str| {
        line.starts_with("slurmstepd-")
            && CGROUP_COMPLAINTS.iter().any(|end| line.trim_end().ends_with(end))
    };
    let all = String::from_utf8_lossy(bytes);
    String::from_iter(all.split_inclusive('\n').filter(|line| !is_complaint(line)))
        .trim_end()
        .into()
}

#[derive(Debug)]
#[must_use]
pub struct Outcome {
    pub command: String,
    pub status: i32,
    pub stdout: String,
    pub stderr: String,
}

impl Outcome {
    pub fn of(command: &mut Command) -> Self {
        let output = command.output().unwrap();
        Self {
            command: format!("{:?}", command.get_args().last()),
            status: output.status.code().unwrap_or(-1),
            stdout: text(&output.stdout),
            stderr: text(&output.stderr),
        }
    }

    /// Gives its stdout.
    #[track_caller]
    pub fn succeeds(self) -> String {
        assert_eq!(self.status, 0, "{self:#?}");
        self.stdout
    }

    /// It failed, and said each of `texts`.
    #[track_caller]
    pub fn fails_with(self, texts: &[&str]) {
        let said = |text: &&str| self.stderr.contains(text) || self.stdout.contains(text);
        assert!(self.status != 0 && texts.iter().all(said), "expected {texts:?} from {self:#?}");
    }
}
