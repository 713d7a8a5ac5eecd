//! An image file that holds an ext4 file system for one job, with its blocks allocated in advance.

use std::fs::{self, File, Permissions};
use std::io;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};

use linux_raw_sys::general::TMPFS_MAGIC;
use rustix::fs::{
    FallocateFlags, IFlags, fallocate, fstatfs, fstatvfs, ioctl_getflags, ioctl_setflags,
};
use rustix::io::Errno;
use rustix::mount::{MountFlags, mount, mount_remount};
use sguard_state::files;
use sguard_state::paths::{RUN_DIR, SCRATCH_LOCK};
use sguard_sys::fs::{ensure_dir, failed};
use sguard_sys::mount::NO_SETUID_OR_DEVICES;
use sguard_sys::tool::Tool;
use sguard_types::Size;

use crate::deletion;

pub const MKFS: Tool = Tool { name: "mkfs.ext4", package: "e2fsprogs" };
/// The largest file that ext4 can hold.
const MOST_BYTES: u64 = (16 << 40) - (1 << 20);
/// Kept free for the node, whose job records and audit log can be on the same disk.
const MARGIN_BYTES: u64 = 1 << 30;
/// Kept free when a job has no limit. Below 5%, the health check warns that scratch is full.
const MARGIN_PERCENT: u64 = 6;

/// How large an image is to be.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Claim {
    Limit(Size),
    /// For a job without a limit that has the node to itself.
    All,
    /// For a job without a limit that shares the node.
    Quarter,
    /// For a job without a limit that has so many of the node's CPUs, and shares it with its peers.
    ByCpus {
        own: u32,
        all: u32,
    },
}

impl Claim {
    fn of(self, free: u64, whole: u64) -> u64 {
        let spare = free.saturating_sub(MARGIN_BYTES.min(whole / 10)).min(MOST_BYTES);
        let quarter = (spare / 4).max(Size::LEAST.bytes());
        let margin = whole / 100 * MARGIN_PERCENT;
        // A disk that is nearly full anyway still has to start the job.
        let most = free.saturating_sub(margin).max(quarter);
        let wanted = match self {
            Self::Limit(limit) => limit.bytes(),
            Self::All => most,
            Self::Quarter => quarter,
            Self::ByCpus { own, all } => {
                let part = (whole - margin) / u64::from(all.max(own).max(1)) * u64::from(own);
                part.clamp(Size::LEAST.bytes(), most)
            }
        };
        wanted.min(spare) >> 20 << 20
    }
}

pub struct Image {
    pub path: PathBuf,
    file: File,
    is_reserved: bool,
}

impl Image {
    pub fn create(path: PathBuf, claim: Claim) -> io::Result<Self> {
        let file = File::options().write(true).create_new(true).mode(0o600).open(&path);
        let file = file.map_err(failed("make", &path))?;
        let is_reserved = reserve(&file, claim).map_err(failed("make", &path))?;
        Ok(Self { path, file, is_reserved })
    }

    /// `device` shows the image, which has been formatted.
    pub fn mount(&self, device: &Path, point: &Path, is_encrypted: bool) -> io::Result<()> {
        let Self { path, file, is_reserved } = self;
        // The blocks are allocated again, as mkfs writes zeros by punching holes.
        let is_reserved = *is_reserved && fill(file).map_err(failed("make", path))?;
        let (flags, options) = (NO_SETUID_OR_DEVICES, c"noinit_itable,nobarrier,noload");
        mount(device, point, "ext4", flags, options).map_err(failed("mount", path))?;
        // ext4 has the device zero short gaps in a file, and a loop device does so by punching
        // holes in the image. Encrypted zeros are written like any other data.
        let settings = Path::new("/sys/fs/ext4").join(device.file_name().unwrap_or_default());
        let stop_zeroing = || fs::write(settings.join("extent_max_zeroout_kb"), "0").is_ok();
        let stays_reserved = is_reserved && (is_encrypted || stop_zeroing());
        if !stays_reserved {
            // With `sync`, a write is acknowledged only once it has its place on the disk.
            mount_remount(point, flags | MountFlags::SYNCHRONOUS, options)
                .map_err(failed("mount", path))?;
        }
        fs::set_permissions(point, Permissions::from_mode(0o700))
    }
}

/// The file system never outlasts a crash, so it needs no spare superblocks and no journal. It has
/// the smallest journal all the same: with a journal that is not loaded, ext4 refuses `fstrim`,
/// which would punch the free blocks out of the image.
pub fn format(device: &Path, has_fscrypt: bool) -> io::Result<()> {
    let encrypt = if has_fscrypt { ",encrypt" } else { "" };
    let mut mkfs = MKFS.command()?;
    mkfs.args(["-q", "-F", "-b", "4096", "-m", "0", "-i", "8192"]);
    mkfs.args(["-O", &format!("has_journal,^resize_inode,sparse_super2{encrypt}"), "-J", "size=4"]);
    mkfs.args(["-E", "lazy_itable_init=1,lazy_journal_init=1,nodiscard,num_backup_sb=0"]);
    MKFS.finish(mkfs.arg(device)).map(drop)
}

/// Gives the empty `image` its size, and says whether its blocks are reserved. A sparse image would
/// lose writes that it has acknowledged, once the disk under it is full.
fn reserve(image: &File, claim: Claim) -> io::Result<bool> {
    let size =
        || fstatvfs(image).map(|it| claim.of(it.f_bavail * it.f_frsize, it.f_blocks * it.f_frsize));
    let is_met = matches!(claim, Claim::Limit(limit) if size()? == limit.bytes() >> 20 << 20);
    if !is_met && deletion::are_waiting() {
        // The last job's image can still hold most of the disk. What cannot be deleted is not free.
        let _ = deletion::delete_all();
    }
    ensure_dir(Path::new(RUN_DIR), 0o755)?;
    // Without the lock, two prologs would count the same blocks as free.
    let lock = files::open_or_create(Path::new(SCRATCH_LOCK))?;
    lock.lock()?;
    let size = size()?;
    if size < Size::LEAST.bytes() {
        return Err(Errno::NOSPC.into());
    }
    // On btrfs, each write would need new blocks. A file system without the flag does not need it.
    let _ = ioctl_getflags(image).and_then(|flags| ioctl_setflags(image, flags | IFlags::NOCOW));
    image.set_len(size)?;
    // On a tmpfs, a job without a limit would take most of the node's memory at its start.
    let is_in_memory = fstatfs(image)?.f_type as u32 == TMPFS_MAGIC;
    if is_in_memory && !matches!(claim, Claim::Limit(_)) { Ok(false) } else { fill(image) }
}

/// Fills any holes. False on a file system that reserves nothing, such as ZFS.
fn fill(image: &File) -> io::Result<bool> {
    let size = image.metadata()?.len();
    match fallocate(image, FallocateFlags::empty(), 0, size) {
        Err(Errno::OPNOTSUPP) => Ok(false),
        filled => Ok(filled.map(|()| image.metadata())??.blocks() * 512 >= size),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_claim_takes_the_nodes_margin() {
        let (gib, limit) = (1 << 30, Claim::Limit(Size::LEAST));
        let claims = |free| [limit, Claim::All, Claim::Quarter].map(|it| it.of(free, 1000 * gib));
        assert_eq!(claims(401 * gib), [Size::LEAST.bytes(), 341 * gib, 100 * gib]);
        assert_eq!(claims(41 * gib), [Size::LEAST.bytes(), 10 * gib, 10 * gib]);
        assert_eq!(claims(gib), [0; 3]);
    }

    #[test]
    fn each_cpu_of_a_node_gets_an_equal_part() {
        let (whole, one) = (1000 << 30, Claim::ByCpus { own: 1, all: 128 });
        let mut free = whole;
        for _ in 0..128 {
            assert_eq!(one.of(free, whole), 7520 << 20);
            free -= one.of(free, whole);
        }
    }
}
