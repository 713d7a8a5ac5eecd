//! What a command did, and assertions about it that show all of it when they fail.

use std::fs::File;
use std::io::Read;
use std::os::fd::OwnedFd;
use std::os::unix::fs::OpenOptionsExt;
use std::process::{Command, ExitStatus};
use std::thread;

use nix::fcntl::OFlag;
use nix::pty::{posix_openpt, ptsname_r, unlockpt};
use nix::sys::termios::{SetArg, cfmakeraw, tcgetattr, tcsetattr};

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
    // salloc rings the terminal's bell after a long wait.
    let all = String::from_utf8_lossy(bytes).replace('\x07', "");
    String::from_iter(all.split_inclusive('\n').filter(|line| !is_complaint(line)))
        .trim_end()
        .into()
}

/// The screen, and the device that a program writes to. It passes every byte as it is.
pub fn terminal() -> (File, File) {
    let open = |path: &str| {
        File::options().read(true).write(true).custom_flags(nix::libc::O_NOCTTY).open(path).unwrap()
    };
    // Not by `openpty`, whose descriptors a child of another test could inherit.
    let screen = posix_openpt(OFlag::O_RDWR | OFlag::O_NOCTTY | OFlag::O_CLOEXEC).unwrap();
    unlockpt(&screen).unwrap();
    let device = open(&ptsname_r(&screen).unwrap());
    let mut settings = tcgetattr(&device).unwrap();
    cfmakeraw(&mut settings);
    tcsetattr(&device, SetArg::TCSANOW, &settings).unwrap();
    (OwnedFd::from(screen).into(), device)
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
        Self::new(
            format!("{:?}", command.get_args().last()),
            output.status,
            [output.stdout, output.stderr],
        )
    }

    /// With a terminal of its own for stdout, and another for stderr.
    pub fn on_terminals(mut command: Command) -> Self {
        let ((out, stdout), (err, stderr)) = (terminal(), terminal());
        let mut child = command.stdout(stdout).stderr(stderr).spawn().unwrap();
        let name = format!("{:?}", command.get_args().last());
        drop(command);
        let readers = [out, err].map(|mut screen| {
            thread::spawn(move || {
                let mut shown = Vec::new();
                // A terminal ends with an error.
                let _ = screen.read_to_end(&mut shown);
                shown
            })
        });
        Self::new(name, child.wait().unwrap(), readers.map(|reader| reader.join().unwrap()))
    }

    fn new(command: String, status: ExitStatus, [stdout, stderr]: [Vec<u8>; 2]) -> Self {
        let status = status.code().unwrap_or(-1);
        Self { command, status, stdout: text(&stdout), stderr: text(&stderr) }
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
