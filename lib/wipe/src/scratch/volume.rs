//! A file system for one job: in an image file, with or without dm-crypt, or in memory.

use std::ffi::{CString, OsStr};
use std::fs::{self, File, Permissions};
use std::io;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};

use rustix::fs::statvfs;
use rustix::io::Errno;
use rustix::mount::{MountFlags, mount, mount_remount};
use sguard_state::scratch::Holder;
use sguard_sys::fs::{failed, if_present};
use sguard_sys::mount::NO_SETUID_OR_DEVICES;
use sguard_sys::tool::Tool;
use sguard_sys::{disks, loop_device};
use sguard_types::Size;

use super::reserve::{self, Claim};
use super::with_suffix;
use crate::tree::{remove, unmount};

const MKFS: Tool = Tool { name: "mkfs.ext4", package: "e2fsprogs" };
const CRYPTSETUP: Tool = Tool { name: "cryptsetup", package: "cryptsetup" };

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    Image,
    /// An image whose file system has fscrypt.
    FscryptImage,
    /// An image under dm-crypt, with a key that only the kernel's mapping holds.
    CryptImage,
    Memory,
}

impl Kind {
    /// Fails if the node lacks the kernel features or programs for this kind. It creates nothing.
    pub fn probe(self) -> io::Result<()> {
        let has = |path: &str, what: &str| match Path::new(path).exists() {
            true => Ok(()),
            false => Err(io::Error::other(format!("the kernel offers no {what}"))),
        };
        match self {
            Self::Memory => return Ok(()),
            Self::Image => {}
            Self::FscryptImage => has("/sys/fs/ext4/features/encryption", "fscrypt")?,
            Self::CryptImage => {
                CRYPTSETUP.find().and(has("/dev/mapper/control", "device mapper"))?
            }
        }
        MKFS.find().and(has("/dev/loop-control", "loop devices"))
    }
}

pub struct Volume {
    pub kind: Kind,
    /// The mount point. Its last component is unique on the machine.
    pub point: PathBuf,
}

impl Volume {
    pub fn image(&self) -> PathBuf {
        with_suffix(&self.point, ".image")
    }

    fn mapping(&self) -> String {
        format!("sguard-{}", self.point.file_name().unwrap_or_default().display())
    }

    pub fn is_mounted(&self) -> io::Result<bool> {
        let device = |path: &Path| Ok(if_present(path.metadata())?.map(|found| found.dev()));
        let (own, above): (io::Result<_>, _) =
            (device(&self.point), device(&self.point.join("..")));
        Ok(own? != above?)
    }

    /// Mounts the volume; the mount point exists. After a failure, [`Self::close`] cleans up.
    pub fn create(&self, limit: Option<Size>, is_alone: bool) -> io::Result<()> {
        let unlimited = if is_alone { Claim::All } else { Claim::Quarter };
        match self.kind {
            Kind::Memory => self.create_in_memory(limit),
            _ => self
                .create_image(limit.map_or(unlimited, Claim::Limit))
                .and_then(|()| fs::set_permissions(&self.point, Permissions::from_mode(0o700))),
        }
    }

    fn create_in_memory(&self, limit: Option<Size>) -> io::Result<()> {
        let size = limit.map_or("50%".into(), |limit| limit.bytes().to_string());
        let with = |more: &str| {
            let options =
                CString::new(format!("mode=700,size={size}{more}")).map_err(|_| Errno::INVAL)?;
            mount("sguard", &self.point, "tmpfs", NO_SETUID_OR_DEVICES, options.as_c_str())
        };
        match with(",noswap") {
            // Linux has the option since 6.4.
            Err(Errno::INVAL) if disks::swap_areas()?.is_empty() => with(""),
            Err(Errno::INVAL) => {
                return Err(io::Error::other(
                    "the node swaps, and its kernel has no noswap for tmpfs",
                ));
            }
            other => other,
        }
        .map_err(failed("mount", &self.point))
    }

    fn create_image(&self, claim: Claim) -> io::Result<()> {
        let image = self.image();
        let (is_reserved, file) =
            (File::options().write(true).create_new(true).mode(0o600).open(&image))
                .and_then(|file| {
                    reserve::claim(&file, claim).map(|is_reserved| (is_reserved, file))
                })
                .map_err(failed("make", &image))?;
        let mount_from = |device: &Path| {
            // The blocks are allocated again, as mkfs writes zeros by punching holes.
            let is_reserved =
                is_reserved && reserve::fill(&file).map_err(failed("make", &image))?;
            let options = c"noinit_itable,nobarrier,noload";
            mount(device, &self.point, "ext4", NO_SETUID_OR_DEVICES, options)
                .map_err(failed("mount", &image))?;
            if is_reserved && self.stop_zeroing(device) {
                return Ok(());
            }
            // With `sync`, a write is acknowledged only once it has its place on the disk.
            mount_remount(&self.point, NO_SETUID_OR_DEVICES | MountFlags::SYNCHRONOUS, options)
                .map_err(failed("mount", &image))
        };
        // A child is given a loop device only together with an open descriptor of it. If this
        // process were killed, the device could else detach and be reused while the child works on
        // it.
        if self.kind != Kind::CryptImage {
            self.format(&image)?;
            return mount_from(&loop_device::attach(&image)?.path);
        }
        let (device, name) = (loop_device::attach(&image)?, self.mapping());
        let cipher = ["--type=plain", "--cipher=aes-xts-plain64", "--key-size=512"];
        let mut open = cryptsetup("open")?;
        open.args(cipher).args(["--sector-size=4096", "--key-file=/dev/urandom"]);
        CRYPTSETUP.finish(open.arg(device.path).arg(&name).stdin(device.open))?;
        let mapped = Path::new("/dev/mapper").join(name);
        self.format(&mapped)?;
        mount_from(&mapped)
    }

    /// ext4 has the device zero short gaps in a file, and a loop device does so by punching holes
    /// in the image. Encrypted zeros are written like any other data.
    fn stop_zeroing(&self, device: &Path) -> bool {
        let settings = Path::new("/sys/fs/ext4").join(device.file_name().unwrap_or_default());
        self.kind != Kind::Image || fs::write(settings.join("extent_max_zeroout_kb"), "0").is_ok()
    }

    /// The file system never outlasts a crash, so it needs no spare superblocks and no journal. It
    /// has the smallest journal all the same: with a journal that is not loaded, ext4 refuses
    /// `fstrim`, which would punch the free blocks out of the image.
    fn format(&self, device: &Path) -> io::Result<()> {
        let encrypt = if self.kind == Kind::FscryptImage { ",encrypt" } else { "" };
        let mut mkfs = MKFS.command()?;
        mkfs.args(["-q", "-F", "-b", "4096", "-m", "0", "-i", "8192", "-O"]);
        mkfs.arg(format!("has_journal,^resize_inode,sparse_super2{encrypt}"));
        mkfs.args([
            "-J",
            "size=4",
            "-E",
            "lazy_itable_init=1,lazy_journal_init=1,nodiscard,num_backup_sb=0",
        ]);
        MKFS.finish(mkfs.arg(device)).map(drop)
    }

    /// Whether the kernel still has the volume, mounted or not.
    pub fn is_open(&self) -> io::Result<bool> {
        match self.kind {
            Kind::Memory => self.is_mounted(),
            _ => {
                block_device_has("loop/backing_file", self.image().file_name().unwrap_or_default())
            }
        }
    }

    /// False while a process keeps the volume in use. True means that the kernel confirms that the
    /// volume and its key are gone: a loop device detaches only after its file system and its
    /// mapping.
    pub fn close(&self) -> io::Result<bool> {
        if self.kind == Kind::Memory && self.is_mounted()? {
            // A tmpfs is emptied first, as nothing shows whether it lives on after its unmount.
            remove::tree(&self.point.join(Holder::DATA))?;
            let left = statvfs(&self.point)?;
            if left.f_blocks > left.f_bfree || left.f_files > left.f_ffree + 1 {
                return Ok(false);
            }
        }
        if !unmount::and_remove(&self.point)? {
            return Ok(false);
        }
        self.unmap()?;
        Ok(!self.is_open()?)
    }

    /// Asks for the dm-crypt mapping's removal. A mapping that is in use goes only with its last
    /// user, so success proves nothing.
    pub fn unmap(&self) -> io::Result<()> {
        if self.kind == Kind::CryptImage && block_device_has("dm/name", self.mapping().as_ref())? {
            // It fails if the mapping has gone meanwhile.
            let _ = CRYPTSETUP.finish(cryptsetup("close")?.arg("--deferred").arg(self.mapping()));
        }
        Ok(())
    }
}

fn cryptsetup(verb: &str) -> io::Result<std::process::Command> {
    let mut command = CRYPTSETUP.command()?;
    // udev would probe the device, and so keep it busy.
    command.env("DM_DISABLE_UDEV", "1").arg(verb);
    Ok(command)
}

fn block_device_has(attribute: &str, name: &OsStr) -> io::Result<bool> {
    let (all, name) = (Path::new("/sys/block"), name.to_string_lossy());
    for device in fs::read_dir(all).map_err(failed("list", all))? {
        // Most devices lack the attribute, and any device can vanish meanwhile.
        let value = fs::read(device?.path().join(attribute)).unwrap_or_default();
        if String::from_utf8_lossy(&value).contains(&*name) {
            return Ok(true);
        }
    }
    Ok(false)
}
