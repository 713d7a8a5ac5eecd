//! How a step or an ssh session enters its job's view.

use std::fs::{self, File};
use std::io;
use std::os::fd::AsFd;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use rustix::process::{Resource, Rlimit, setrlimit};
use sguard_state::status::Status;
use sguard_sys::fs::failed;
use sguard_sys::keyrings;
use sguard_sys::landlock::{self, Ruleset};
use sguard_sys::mount::{READ_ONLY, Tree};
use sguard_sys::namespace::{self, ChildrenJoin, Kind, OWN_MOUNTS};
use sguard_types::Run;

use super::{View, pin};

/// Proof that the calling thread, and whatever it forks, is in a job's view.
pub struct EnteredView {
    run: Run,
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
            run,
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
        self.restrict_kernel_storage()?;
        self.session_ruleset()?.map_or(Ok(()), |ruleset| landlock::restrict(ruleset.as_fd()))?;
        self.user.as_ref().map_or(Ok(()), |user| namespace::enter(user, Kind::User))
    }

    /// Slurm forks a task's epilog without calling any hook. Call this once the tasks are forked.
    pub fn seal_later_children(&mut self) -> io::Result<()> {
        if let (Some(user), None) = (&self.user, &self.children) {
            self.children = Some(ChildrenJoin::begin(user.try_clone()?, self.session_ruleset()?)?);
            self.restrict_kernel_storage()?;
        }
        Ok(())
    }

    /// Keeps a session from the pipes and sockets of other users' sessions. Without Landlock, the
    /// prolog admits none of those.
    fn session_ruleset(&self) -> io::Result<Option<Ruleset>> {
        if !self.view.is_session || !landlock::is_available() {
            return Ok(None);
        }
        let job = Status::read(self.run)?;
        let own = job.writable.iter().chain(job.home.as_ref().map(|home| &home.mount_point));
        let writable = own.map(PathBuf::as_path).chain(["/dev", "/proc"].map(Path::new));
        let private = ["/tmp", "/var/tmp", "/dev/shm", "/run/user"].map(Path::new);
        let private = private.into_iter().chain(job.scratch.as_deref());
        Ruleset::new(&Vec::from_iter(writable), &Vec::from_iter(private)).map(Some)
    }

    /// Closes the two ways in which the kernel stores a process's data outside any mount: keyrings
    /// and core dumps.
    fn restrict_kernel_storage(&self) -> io::Result<()> {
        if !self.view.is_confined {
            return Ok(());
        }
        // A user's keyrings outlast the job, and their other jobs can read them.
        keyrings::deny()?;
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
