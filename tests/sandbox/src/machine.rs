//! What each host has of its own: name, devices, local disks and daemons.

use std::fs::{self, File};
use std::os::unix::fs::symlink;
use std::path::Path;

use anyhow::{Context, Result};
use nix::mount::MsFlags;
use nix::sys::stat::{Mode, SFlag, makedev, mknod, umask};
use nix::unistd::sethostname;
use sguard_policy::ScratchSettings;
use sguard_sim_gpu::{GPUS_PER_NODE, Gpu};
use sguard_state::paths;
use sguard_sys::loop_device;

use crate::install::POLICY;
use crate::site::{Host, LOG_DIR, SHELL_NODE, STATE_DIR, give_to};
use crate::system::{background, make_dir, mount, remount, run, tmpfs, wait_until, write_file};

/// A plain file in the format of the real one.
pub const KERNEL_LOG: &str = "/dev/kmsg";
/// The raw bytes of the node's scratch disk.
const SCRATCH_IMAGE: &str = "/var/lib/sandbox/scratch.img";
const SCRATCH_BYTES: u64 = 1 << 30;
const LOOP_DEVICES: u64 = 256;
/// Set aside for experiments, so no driver answers to it.
const GPU_MAJOR: u64 = 60;

pub fn has_sguard() -> bool {
    Path::new(POLICY).exists()
}

/// Call it in the host's own namespaces.
pub fn set_up(host: Host) -> Result<()> {
    sethostname(host.name)?;
    mount("sysfs", "sysfs", "/sys", "")?;
    remount(None, "/sys", MsFlags::MS_REMOUNT | MsFlags::MS_BIND | MsFlags::MS_RDONLY)?;
    make_devices()?;
    for dir in ["/tmp", "/var/tmp", "/dev/shm"] {
        tmpfs(dir, 0o1777)?;
    }
    let local =
        ["/run", "/var/spool/slurmd", "/var/spool/rsyslog", "/var/lib/sandbox", "/var/lib/sguard"];
    local.iter().try_for_each(|dir| tmpfs(dir, 0o755))?;
    ["/var/spool/sguard", "/var/log/sguard"].iter().try_for_each(|dir| tmpfs(dir, 0o700))?;
    if host.is_node {
        remount(Some("/var/lib/sandbox".as_ref()), sguard_sim_gpu::DIR, MsFlags::MS_BIND)?;
        for index in (0..GPUS_PER_NODE).filter(|_| host != SHELL_NODE) {
            make_device(
                &format!("/dev/nvidia{index}"),
                SFlag::S_IFCHR,
                0o666,
                GPU_MAJOR,
                index.into(),
            )?;
            Gpu::install(host.number, index)?;
        }
        make_block_devices()?;
        make_scratch_disk()?;
        hide_swap()?;
        // The machine's own faults are not a made-up node's.
        let hardware = ["/sys/class/hwmon", "/sys/class/infiniband", "/sys/devices/system/edac"];
        hardware
            .iter()
            .filter(|dir| Path::new(dir).exists())
            .try_for_each(|dir| tmpfs(dir, 0o755))?;
    }
    Ok(())
}

/// The made-up nodes have none, and would refuse confined jobs for the machine's.
fn hide_swap() -> Result<()> {
    if sguard_sys::disks::check_swap().is_err() {
        // The kernel gives a container a /proc only while there is one with nothing covered.
        mount("proc", "proc", "/var/lib/sandbox/proc", "")?;
        nix::mount::mount(
            Some("/dev/null"),
            "/proc/swaps",
            None::<&str>,
            MsFlags::MS_BIND,
            None::<&str>,
        )?;
    }
    Ok(())
}

pub fn make_device(path: &str, kind: SFlag, mode: u32, major: u64, minor: u64) -> Result<()> {
    let mask = umask(Mode::empty());
    let made = mknod(path, kind, Mode::from_bits_truncate(mode), makedev(major, minor));
    umask(mask);
    made.with_context(|| format!("cannot make {path}"))
}

fn make_devices() -> Result<()> {
    tmpfs("/dev", 0o755)?;
    let common = [
        ("null", 1, 3),
        ("zero", 1, 5),
        ("full", 1, 7),
        ("random", 1, 8),
        ("urandom", 1, 9),
        ("tty", 5, 0),
        ("fuse", 10, 229),
    ];
    for (name, major, minor) in common {
        make_device(&format!("/dev/{name}"), SFlag::S_IFCHR, 0o666, major, minor)?;
    }
    mount("devpts", "devpts", "/dev/pts", "newinstance,ptmxmode=666")?;
    for (name, target) in [
        ("ptmx", "pts/ptmx"),
        ("fd", "/proc/self/fd"),
        ("stdin", "fd/0"),
        ("stdout", "fd/1"),
        ("stderr", "fd/2"),
    ] {
        symlink(target, format!("/dev/{name}"))?;
    }
    write_file(KERNEL_LOG, "", 0o600)
}

/// Nothing here makes a device's file when the kernel makes the device.
fn make_block_devices() -> Result<()> {
    make_device("/dev/loop-control", SFlag::S_IFCHR, 0o600, 10, 237)?;
    // Opening it loads the driver.
    File::open("/dev/loop-control")?;
    let partitions = fs::read_to_string("/sys/module/loop/parameters/max_part")?;
    let step = partitions.trim().parse::<u64>()? + 1;
    for number in 0..LOOP_DEVICES {
        make_device(&format!("/dev/loop{number}"), SFlag::S_IFBLK, 0o600, 7, number * step)?;
    }
    if Path::new("/sys/class/misc/device-mapper").exists() {
        make_dir("/dev/mapper", 0o755)?;
        make_device("/dev/mapper/control", SFlag::S_IFCHR, 0o600, 10, 236)?;
    }
    Ok(())
}

/// A real ext4 on a loop device, which the kernel lets go of with the last mount.
fn make_scratch_disk() -> Result<()> {
    write_file(SCRATCH_IMAGE, "", 0o600)?;
    File::options().write(true).open(SCRATCH_IMAGE)?.set_len(SCRATCH_BYTES)?;
    let lazily = "lazy_itable_init=1,lazy_journal_init=1,nodiscard";
    run("mkfs.ext4", &["-q", "-b", "4096", "-O", "encrypt", "-E", lazily, SCRATCH_IMAGE])?;
    let device =
        loop_device::attach(Path::new(SCRATCH_IMAGE)).context("cannot set up a loop device")?;
    let root = ScratchSettings::default().path;
    mount("ext4", &device.path.to_string_lossy(), &root, "noinit_itable")?;
    fs::remove_dir(root.join("lost+found"))?;
    make_dir(&root, 0o711)
}

pub fn start_munge() -> Result<()> {
    make_dir("/run/munge", 0o755)?;
    give_to("munge", "/run/munge")?;
    let munged = ["munged", "--force", "--log-file=/run/munge/log", "--seed-file=/run/munge/seed"];
    run("setpriv", &[&["--reuid=munge", "--regid=munge", "--clear-groups"], &munged[..]].concat())
        .map(drop)
}

pub fn start_slurmctld(host: Host) -> Result<()> {
    if has_sguard() {
        start_daemon("sguard-controld", host)?;
        let snapshot = paths::snapshot(Path::new(STATE_DIR));
        wait_until("sguard-controld has written its snapshot", || Ok(snapshot.exists()))?;
    }
    run("slurmctld", &[]).map(drop)
}

pub fn start_daemon(name: &str, host: Host) -> Result<()> {
    let log = File::create(format!("{LOG_DIR}/{}.{name}.log", host.name))?;
    background(name, &[])
        .stdout(log.try_clone()?)
        .stderr(log)
        .spawn()
        .with_context(|| format!("cannot run {name}"))?;
    Ok(())
}
