//! A simulated GPU, shared by the two simulated driver libraries and the sandbox.
//!
//! Its memory is a file, so bytes last from one process to the next. Unlike NVIDIA's driver, it
//! never scrubs freed memory: a missing wipe shows. An allocation is a lock on a range of the
//! file, which the kernel frees when the process ends.

#![forbid(unsafe_code)]

mod fault;

use std::fs::{self, File, OpenOptions, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::time::Duration;
use std::{io, thread};

use nix::fcntl::{FcntlArg, fcntl};
use nix::sys::stat::Mode;
use nix::unistd::mkfifo;

pub use crate::fault::{Fault, Faults};

pub const NAME: &str = "sguard simulated GPU";
pub const GPUS_PER_NODE: u32 = 2;
pub const MOST_GPUS: u32 = 8;
/// What can be allocated.
pub const MEMORY_BYTES: u64 = 16 << 20;
/// What the driver keeps for itself.
pub const RESERVED_BYTES: u64 = 256 << 10;
pub const PAGE_BYTES: u64 = 64 << 10;
pub const MULTIPROCESSORS: u32 = 4;
/// Of each multiprocessor.
pub const SHARED_BYTES: u32 = 48 << 10;
/// A MIG instance is simulated as a further GPU with one of these numbers. Its file `gpuN.mig`
/// holds the number of its GPU, then that of its GPU instance, then that of its compute instance.
const INSTANCES: std::ops::Range<u32> = 10..17;

/// Where the sandbox mounts `/var/lib/sandbox` a second time. A confined job can write to a real
/// GPU, and of all directories only the kernel's are as open to it.
pub const DIR: &str = "/sys/firmware";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Gpu(u32);

impl Gpu {
    pub fn new(index: u32) -> Option<Self> {
        Some(Self(index)).filter(|gpu| gpu.path("uuid").exists())
    }

    pub fn all() -> impl Iterator<Item = Self> {
        (0..MOST_GPUS).map_while(Self::new)
    }

    /// Each GPU or, of one in MIG mode, each instance.
    pub fn all_parts() -> impl Iterator<Item = Self> {
        Self::all().flat_map(|gpu| {
            Some(gpu.instances()).filter(|parts| !parts.is_empty()).unwrap_or(vec![gpu])
        })
    }

    pub fn instances(self) -> Vec<Self> {
        let is_own = |part: &Self| part.mig().is_some_and(|[gpu, ..]| gpu == self.0);
        INSTANCES.filter_map(Self::new).filter(is_own).collect()
    }

    /// `None` for a whole GPU.
    pub fn mig(self) -> Option<[u32; 3]> {
        let text = fs::read_to_string(self.path("mig")).ok()?;
        Vec::from_iter(text.split_whitespace().flat_map(str::parse)).try_into().ok()
    }

    /// Gives this node a GPU with zeroed memory. `node_number` makes its UUID unique.
    pub fn install(node_number: u8, index: u32) -> io::Result<Self> {
        let gpu = Self(index);
        let shared_bytes = (MULTIPROCESSORS * SHARED_BYTES).into();
        for (kind, bytes) in [("memory", MEMORY_BYTES), ("shared", shared_bytes)] {
            let memory = File::create(gpu.path(kind))?;
            memory.set_len(bytes)?;
            memory.set_permissions(Permissions::from_mode(0o666))?;
        }
        fs::write(
            gpu.path("uuid"),
            format!("GPU-51a00000-0000-4000-8000-{node_number:06x}{index:06x}"),
        )?;
        Ok(gpu)
    }

    /// Puts another of the same model in its place.
    pub fn swap(self) -> io::Result<()> {
        fs::write(self.path("next"), self.uuid().replacen("-8000-0", "-8000-f", 1))?;
        fs::rename(self.path("next"), self.path("uuid"))
    }

    fn path(self, what: &str) -> PathBuf {
        Path::new(DIR).join(format!("gpu{}.{what}", self.0))
    }

    pub fn index(self) -> u32 {
        self.0
    }

    pub fn uuid(self) -> String {
        fs::read_to_string(self.path("uuid")).unwrap_or_default()
    }

    /// The device file has no driver: opening it fails with EPERM only if the job's cgroup forbids it.
    pub fn is_allowed(self) -> bool {
        let stem = if self.mig().is_some() { "nvidia-caps/nvidia-cap" } else { "nvidia" };
        let opened = File::open(format!("/dev/{stem}{}", self.0));
        !opened.is_err_and(|error| error.kind() == io::ErrorKind::PermissionDenied)
    }

    pub fn faults(self) -> Faults {
        Faults(fs::read_to_string(self.path("faults")).map_or(0, |bits| bits.parse().unwrap_or(0)))
    }

    pub fn has(self, fault: Fault) -> bool {
        self.faults().has(fault)
    }

    pub fn set(self, Faults(bits): Faults) -> io::Result<()> {
        fs::write(self.path("next"), bits.to_string())?;
        fs::rename(self.path("next"), self.path("faults"))
    }

    /// A pipe of lines, each with a GPU's index and an Xid. What nobody is listening for is lost.
    pub fn events() -> io::Result<File> {
        let pipe = Path::new(DIR).join("gpu-events");
        let _ = mkfifo(&pipe, Mode::S_IRWXU);
        OpenOptions::new().read(true).write(true).open(pipe)
    }

    /// Blocks while the GPU hangs.
    pub fn respond(self) {
        while self.has(Fault::Hang) {
            thread::sleep(Duration::from_millis(100));
        }
    }

    /// The processes that have this GPU's memory open for writing.
    pub fn processes(self) -> Vec<u32> {
        let memory = self.path("memory");
        let holds_it = |pid: &u32| {
            let mut descriptors =
                fs::read_dir(format!("/proc/{pid}/fd")).into_iter().flatten().flatten();
            descriptors.any(|it| {
                fs::read_link(it.path()).is_ok_and(|to| to == memory)
                    && it.metadata().is_ok_and(|link| !link.permissions().readonly())
            })
        };
        let entries = fs::read_dir("/proc").into_iter().flatten().flatten();
        entries
            .filter_map(|entry| entry.file_name().to_str()?.parse().ok())
            .filter(holds_it)
            .collect()
    }

    /// That of each multiprocessor in turn.
    pub fn open_shared_memory(self) -> io::Result<File> {
        OpenOptions::new().read(true).write(true).open(self.path("shared"))
    }

    /// By all processes. To ask does not make this process one of them.
    pub fn used_bytes(self) -> io::Result<u64> {
        Ok(Memory(File::open(self.path("memory"))?).bytes_claimed_by_others())
    }

    /// Closing it frees everything that this process has allocated.
    pub fn open_memory(self) -> io::Result<Memory> {
        OpenOptions::new().read(true).write(true).open(self.path("memory")).map(Memory)
    }
}

pub struct Memory(pub File);

impl Memory {
    fn range(kind: libc::c_int, offset: u64, bytes: u64) -> libc::flock {
        libc::flock {
            l_type: kind as libc::c_short,
            l_whence: libc::SEEK_SET as libc::c_short,
            l_start: offset as libc::off_t,
            l_len: bytes as libc::off_t,
            l_pid: 0,
        }
    }

    /// False if any of the range is allocated through another `Memory`.
    pub fn claim(&self, offset: u64, bytes: u64) -> bool {
        fcntl(&self.0, FcntlArg::F_OFD_SETLK(&Self::range(libc::F_WRLCK, offset, bytes))).is_ok()
    }

    pub fn release(&self, offset: u64, bytes: u64) {
        let _ = fcntl(&self.0, FcntlArg::F_OFD_SETLK(&Self::range(libc::F_UNLCK, offset, bytes)));
    }

    /// What is allocated through every other `Memory`.
    pub fn bytes_claimed_by_others(&self) -> u64 {
        let is_claimed = |offset, bytes| {
            let mut probe = Self::range(libc::F_WRLCK, offset, bytes);
            fcntl(&self.0, FcntlArg::F_OFD_GETLK(&mut probe)).is_ok()
                && probe.l_type != libc::F_UNLCK as libc::c_short
        };
        let end = if is_claimed(0, MEMORY_BYTES) { MEMORY_BYTES } else { 0 };
        let pages = (0..end).step_by(PAGE_BYTES as usize);
        pages.filter(|&offset| is_claimed(offset, PAGE_BYTES)).count() as u64 * PAGE_BYTES
    }
}
