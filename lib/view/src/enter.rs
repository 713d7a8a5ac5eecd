//! How a step or an ssh session enters its job's view.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use rustix::process::{Resource, Rlimit, setrlimit};
use sguard_sys::fs::failed;
use sguard_sys::mount::{READ_ONLY, Tree};
use sguard_sys::namespace::{self, ChildrenJoin, Kind, OWN_MOUNTS};
use sguard_sys::{landlock, seccomp};
use sguard_types::Run;

use super::{View, pin};

/// Proof that the calling thread, and whatever it forks, is in a job's view.
pub struct EnteredView {
    view: View,
    mounts: File,
    user: Option<File>,
    outside: File,
    children: Option<ChildrenJoin>,
}

impl EnteredView {
    pub fn enter(run: Run, view: View) -> io::Result<Self> {
        let open = |kind| File::open(pin(run, kind)).map_err(failed("open", &pin(run, kind)));
        let ipc = view.is_confined.then(|| open("ipc")).transpose()?;
        let inside = Self {
            view,
            mounts: open("mnt")?,
            user: view.is_sealed.then(|| open("user")).transpose()?,
            outside: File::open(OWN_MOUNTS)?,
            children: None,
        };
        ipc.map_or(Ok(()), |ipc| namespace::enter(&ipc, Kind::InterProcessCommunication))?;
        namespace::enter(&inside.mounts, Kind::Mount)?;
        Ok(inside)
    }

    /// Makes a directory read-only. A batch script's directory needs that: it belongs to the job's
    /// owner, and lies in Slurm's spool, which is writable in the view.
    pub fn freeze(&self, dir: &Path) -> io::Result<()> {
        if !self.view.is_confined {
            return Ok(());
        }
        Tree::copy(dir, READ_ONLY).and_then(|tree| tree.mount(dir)).map_err(failed("mount", dir))
    }

    /// Enters the user namespace. Call it last, as root, in the process that will be the user's.
    pub fn seal(&self) -> io::Result<()> {
        if fs::metadata(OWN_MOUNTS)?.ino() != self.mounts.metadata()?.ino() {
            return Err(io::Error::other("another plugin has moved it out of its namespace"));
        }
        self.restrict_kernel()?;
        self.user.as_ref().map_or(Ok(()), |user| namespace::enter(user, Kind::User))
    }

    /// Slurm forks a task's epilog without calling any hook. Call this once the tasks are forked.
    pub fn seal_later_children(&mut self) -> io::Result<()> {
        if let (Some(user), None) = (&self.user, &self.children) {
            self.children = Some(ChildrenJoin::begin(user.try_clone()?)?);
            self.restrict_kernel()?;
        }
        Ok(())
    }

    /// Closes what no mount covers.
    fn restrict_kernel(&self) -> io::Result<()> {
        // Where the kernel cannot hide other sessions' abstract sockets, no session may serve one.
        if self.view.is_session && !landlock::scope_abstract_sockets()? {
            seccomp::deny_listening()?;
        }
        self.restrict_kernel_storage()
    }

    /// Closes the two ways in which the kernel stores a process's data outside any mount: keyrings
    /// and core dumps.
    fn restrict_kernel_storage(&self) -> io::Result<()> {
        if !self.view.is_confined {
            return Ok(());
        }
        // A user's keyrings outlast the job, and their other jobs can read them.
        seccomp::deny_keyrings()?;
        // A core dump to a file stays in the view, but a handler would write it to the node's disk.
        if matches!(fs::read("/proc/sys/kernel/core_pattern")?.first(), Some(b'|' | b'@')) {
            // A limit of exactly 1 keeps the kernel from starting a handler.
            setrlimit(Resource::Core, Rlimit { current: Some(1), maximum: Some(1) })?;
            // If the job lowers the limit to 0, or the handler is a socket, this leaves the job's
            // memory out of the dump.
            fs::write("/proc/self/coredump_filter", "0")?;
        }
        Ok(())
    }

    pub fn leave(self) -> io::Result<()> {
        namespace::enter(&self.outside, Kind::Mount)
    }
}
