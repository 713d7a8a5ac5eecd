//! A simulated GPU, shared by the two simulated driver libraries and the sandbox.
//!
//! Its memory is a file, so bytes last from one process to the next. Unlike NVIDIA's driver, it
//! never scrubs freed memory: a missing wipe shows. An allocation is a lock on a range of the
//! file, which the kernel frees when the process ends.

#![forbid(unsafe_code)]

use std::fs::{self, File, OpenOptions, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::time::Duration;
use std::{io, thread};

use nix::fcntl::{FcntlArg, fcntl};

pub const NAME: &str = "sguard simulated GPU";
pub const GPUS_PER_NODE: u32 = 2;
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
pub enum Fault {
    Hot,
    Ecc,
    Lost,
    Hang,
    WritesIgnored,
    WritesShort,
    StuckBit,
    ReadsIgnored,
    MemoryHeld,
    WrongUuid,
    Crash,
    KernelsIgnored,
    CheckerBlind,
    SharedStuck,
    SmSkipped,
}

impl Fault {
    /// Each with its name and what it does.
    pub const ALL: [(Self, &str, &str); 15] = [
        (Self::Hot, "hot", "the GPU is past its slowdown temperature"),
        (Self::Ecc, "ecc", "it has uncorrectable ECC errors"),
        (Self::Lost, "lost", "it has fallen off the bus"),
        (Self::Hang, "hang", "calls into the driver do not return"),
        (Self::WritesIgnored, "writes-ignored", "a memset does nothing"),
        (Self::WritesShort, "writes-short", "a memset skips its last page"),
        (Self::StuckBit, "stuck-bit", "one bit of memory stays set"),
        (Self::ReadsIgnored, "reads-ignored", "a copy to the host gives zeros"),
        (Self::MemoryHeld, "memory-held", "half of the memory cannot be allocated"),
        (Self::WrongUuid, "wrong-uuid", "CUDA hands out another GPU than the one asked for"),
        (Self::Crash, "crash", "a memset kills the process"),
        (Self::KernelsIgnored, "kernels-ignored", "a launch does nothing"),
        (Self::CheckerBlind, "checker-blind", "the check of memory finds zeros whatever is there"),
        (Self::SharedStuck, "shared-stuck", "one bit of shared memory stays set"),
        (Self::SmSkipped, "sm-skipped", "no block ever runs on one multiprocessor"),
    ];
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Gpu(u32);

impl Gpu {
    pub fn new(index: u32) -> Option<Self> {
        Some(Self(index)).filter(|gpu| gpu.path("uuid").exists())
    }

    pub fn all() -> impl Iterator<Item = Self> {
        (0..GPUS_PER_NODE).filter_map(Self::new)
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

    pub fn has(self, fault: Fault) -> bool {
        self.path(&format!("{fault:?}")).exists()
    }

    pub fn set(self, fault: Fault, present: bool) -> io::Result<()> {
        match (present, self.path(&format!("{fault:?}"))) {
            (true, flag) => fs::write(flag, ""),
            (false, flag) if flag.exists() => fs::remove_file(flag),
            (false, _) => Ok(()),
        }
    }

    /// Blocks while the GPU hangs.
    pub fn respond(self) {
        while self.has(Fault::Hang) {
            thread::sleep(Duration::from_millis(100));
        }
    }

    /// The processes that have this GPU's memory open.
    pub fn processes(self) -> Vec<u32> {
        let memory = self.path("memory");
        let holds_it = |pid: &u32| {
            let mut descriptors =
                fs::read_dir(format!("/proc/{pid}/fd")).into_iter().flatten().flatten();
            descriptors
                .any(|descriptor| fs::read_link(descriptor.path()).is_ok_and(|to| to == memory))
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
        let is_claimed = |&offset: &u64| {
            let mut probe = Self::range(libc::F_WRLCK, offset, PAGE_BYTES);
            fcntl(&self.0, FcntlArg::F_OFD_GETLK(&mut probe)).is_ok()
                && probe.l_type != libc::F_UNLCK as libc::c_short
        };
        (0..MEMORY_BYTES).step_by(PAGE_BYTES as usize).filter(is_claimed).count() as u64
            * PAGE_BYTES
    }
}
