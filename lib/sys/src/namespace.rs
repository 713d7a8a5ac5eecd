//! Makes and enters namespaces.

use std::cell::Cell;
use std::fs::{self, File};
use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, RawFd};

use nix::errno::Errno;
use nix::sched::{CloneFlags, unshare};
use rustix::process::{
    Pid, Signal, WaitOptions, kill_process, set_parent_process_death_signal, waitpid,
};
pub use rustix::thread::LinkNameSpaceType as Kind;
use rustix::thread::move_into_link_name_space;

use crate::fs::context;
use crate::landlock::{self, Ruleset};

/// The calling thread's mount namespace.
pub const OWN_MOUNTS: &str = "/proc/thread-self/ns/mnt";

/// Linux 6.18 gives each processor this many namespace ids at a time.
const IDS_PER_BATCH: usize = 4096;
/// One is enough, unless the thread moves to another processor meanwhile.
const MOST_BATCHES: usize = 32;

/// Gives the calling thread its own copy of the mounts and, if asked, a new IPC namespace. The
/// thread can also get its own copy of the host name.
///
/// The kernel pins a mount namespace only in one with a lower id. But on Linux 6.18 a new namespace
/// gets the lower id if its processor's batch of ids is the older one.
pub fn unshare_mounts(with_ipc: bool) -> io::Result<()> {
    let outer = mount_namespace_id();
    let ipc = if with_ipc { CloneFlags::CLONE_NEWIPC } else { CloneFlags::empty() };
    unshare(CloneFlags::CLONE_NEWNS | ipc)?;
    for _ in (0..MOST_BATCHES).take_while(|_| mount_namespace_id() < outer) {
        use_up_batch_of_ids()?;
        unshare(CloneFlags::CLONE_NEWNS)?;
    }
    Ok(())
}

/// A processor's next batch lies above every id so far. All kinds of namespace share the ids, and
/// the kind for the host name is the quickest to make.
fn use_up_batch_of_ids() -> nix::Result<()> {
    (0..IDS_PER_BATCH).try_for_each(|_| unshare(CloneFlags::CLONE_NEWUTS))
}

/// The id of the calling thread's mount namespace. Kernels before 6.11 do not tell it.
fn mount_namespace_id() -> Option<u64> {
    let (namespace, mut id) = (File::open(OWN_MOUNTS).ok()?, 0_u64);
    // SAFETY: the descriptor is open, and this request writes one `u64` to the pointer.
    let result = unsafe { libc::ioctl(namespace.as_raw_fd(), libc::NS_GET_MNTNS_ID, &raw mut id) };
    (result == 0).then_some(id)
}

pub fn enter(namespace: impl AsFd, kind: Kind) -> io::Result<()> {
    if kind == Kind::Mount {
        // The kernel refuses while the thread shares its working directory with other threads.
        unshare(CloneFlags::CLONE_FS)?;
    }
    move_into_link_name_space(namespace.as_fd(), Some(kind))
        .map_err(context("cannot enter its namespace"))
}

/// A user namespace that belongs to root and maps every id to itself. The kernel lets a process
/// look into another through `/proc` or ptrace only if both are in the same user namespace.
pub fn new_user_namespace() -> io::Result<File> {
    let flags = libc::c_long::from(libc::CLONE_NEWUSER | libc::SIGCHLD);
    // SAFETY: without CLONE_VM this is a fork, and the child makes only the two calls below.
    let child = Errno::result(unsafe { libc::syscall(libc::SYS_clone, flags, 0, 0, 0, 0) })?;
    if child == 0 {
        let _ = set_parent_process_death_signal(Some(Signal::KILL));
        loop {
            rustix::event::pause();
        }
    }
    let set_up = || {
        for map in ["uid_map", "gid_map"] {
            let own = fs::read_to_string(format!("/proc/self/{map}"))?;
            let ranges = own.lines().filter_map(|line| {
                let mut fields = line.split_whitespace();
                let (first, count) = (fields.next()?, fields.nth(1)?);
                Some(format!("{first} {first} {count}\n"))
            });
            fs::write(format!("/proc/{child}/{map}"), String::from_iter(ranges))?;
        }
        File::open(format!("/proc/{child}/ns/user"))
    };
    let namespace = set_up();
    let child = Pid::from_raw(child as libc::pid_t).ok_or(io::ErrorKind::InvalidData)?;
    kill_process(child, Signal::KILL)?;
    waitpid(Some(child), WaitOptions::empty())?;
    namespace
}

thread_local! {
    /// A user namespace, and a Landlock ruleset.
    static FOR_CHILDREN: Cell<[Option<RawFd>; 2]> = const { Cell::new([None; 2]) };
}

extern "C" fn move_child() {
    // SAFETY: a `ChildrenJoin` keeps the descriptors open, and unsets them when it is dropped.
    let borrow = |fd| unsafe { BorrowedFd::borrow_raw(fd) };
    let [namespace, ruleset] = FOR_CHILDREN.get().map(|fd| fd.map(borrow));
    // Both are plain system calls, which are allowed after a fork in a threaded process.
    if ruleset.is_some_and(|it| landlock::restrict(it).is_err())
        || namespace.is_some_and(|it| move_into_link_name_space(it, Some(Kind::User)).is_err())
    {
        // SAFETY: `_exit` is async-signal-safe. The child must not run outside the namespace.
        unsafe { libc::_exit(127) };
    }
}

/// While this value lives, each child that this thread forks starts in the user namespace, and
/// under the ruleset.
pub struct ChildrenJoin {
    _namespace: File,
    _ruleset: Option<Ruleset>,
}

impl ChildrenJoin {
    pub fn begin(namespace: File, ruleset: Option<Ruleset>) -> io::Result<Self> {
        let descriptors = [Some(namespace.as_fd()), ruleset.as_ref().map(AsFd::as_fd)];
        // SAFETY: the handler makes only system calls, and this library is never unloaded.
        match unsafe { libc::pthread_atfork(None, None, Some(move_child)) } {
            0 => FOR_CHILDREN.set(descriptors.map(|fd| Some(fd?.as_raw_fd()))),
            code => return Err(io::Error::from_raw_os_error(code)),
        }
        Ok(Self { _namespace: namespace, _ruleset: ruleset })
    }
}

impl Drop for ChildrenJoin {
    fn drop(&mut self) {
        FOR_CHILDREN.set([None; 2]);
    }
}

#[cfg(test)]
mod tests {
    use std::path::Path;
    use std::thread;

    use rustix::thread::{CpuSet, sched_getaffinity, sched_setaffinity};

    use super::*;
    use crate::mount::{Propagation, bind, set_propagation};

    fn on_processor<T: Send>(processor: usize, work: impl FnOnce() -> T + Send) -> T {
        let mut only = CpuSet::new();
        only.set(processor);
        let pinned = || sched_setaffinity(None, &only).map(|()| work());
        thread::scope(|scope| scope.spawn(pinned).join()).unwrap().unwrap()
    }

    #[test]
    fn a_mount_namespace_can_be_pinned_whichever_processors_made_it_and_its_parent() {
        let allowed = sched_getaffinity(None).unwrap();
        let mut processors = (0..CpuSet::MAX_CPU).filter(|&it| allowed.is_set(it));
        let first = processors.next().unwrap();
        let last = processors.next_back().unwrap_or(first);
        let pin = tempfile::NamedTempFile::new().unwrap();
        for (of_parent, of_child) in [(first, last), (last, first)] {
            on_processor(of_parent, || {
                use_up_batch_of_ids().unwrap();
                unshare(CloneFlags::CLONE_NEWNS).unwrap();
                set_propagation(Path::new("/"), Propagation::REC | Propagation::PRIVATE).unwrap();
                let make = || unshare_mounts(false).and_then(|()| File::open(OWN_MOUNTS));
                let child = on_processor(of_child, make).unwrap();
                let child_path = format!("/proc/self/fd/{}", child.as_raw_fd());
                bind(Path::new(&child_path), pin.path()).unwrap();
            });
        }
    }
}
