//! `sguard-kill-at N PROGRAM`: runs PROGRAM, and kills it with SIGKILL as one of its threads is about
//! to make the Nth system call. It exits as the program does, or with 137.

#![forbid(unsafe_code)]

use std::env;
use std::os::unix::process::CommandExt;
use std::process::{Command, exit};

use nix::sys::ptrace::{self, Options};
use nix::sys::signal::{Signal, killpg};
use nix::sys::wait::{WaitPidFlag, WaitStatus, waitpid};
use nix::unistd::Pid;

fn main() {
    let words = Vec::from_iter(env::args().skip(1));
    let Ok(calls) = words[0].parse::<u32>() else {
        ptrace::traceme().unwrap();
        panic!("{}", Command::new(&words[0]).args(&words[1..]).exec());
    };
    let mut again = Command::new(env::current_exe().unwrap());
    let child =
        Pid::from_raw(again.args(&words[1..]).process_group(0).spawn().unwrap().id() as i32);
    waitpid(child, None).unwrap();
    let options = Options::PTRACE_O_TRACESYSGOOD | Options::PTRACE_O_TRACECLONE;
    ptrace::setoptions(child, options).unwrap();
    // Each call stops its thread twice.
    let (mut stops_left, mut stopped) = (2 * calls, Some((child, None)));
    loop {
        stopped.map(|(thread, signal)| ptrace::syscall(thread, signal));
        stopped = match waitpid(None, Some(WaitPidFlag::__WALL)).unwrap() {
            WaitStatus::Exited(thread, status) if thread == child => exit(status),
            WaitStatus::Signaled(thread, signal, _) if thread == child => exit(128 + signal as i32),
            WaitStatus::PtraceSyscall(_) if stops_left <= 1 => {
                // With its children, as slurmd would see to.
                killpg(child, Signal::SIGKILL).map(|()| None).unwrap_or(None)
            }
            WaitStatus::PtraceSyscall(thread) => {
                stops_left -= 1;
                Some((thread, None))
            }
            WaitStatus::PtraceEvent(thread, ..) | WaitStatus::Stopped(thread, Signal::SIGSTOP) => {
                Some((thread, None))
            }
            WaitStatus::Stopped(thread, signal) => Some((thread, Some(signal))),
            _ => None,
        };
    }
}
