//! The cluster's shared root: the machine's own files under an overlay that keeps all writes in memory.

use std::env;
use std::fs::{self, File};
use std::os::fd::AsRawFd;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use nix::mount::{MntFlags, MsFlags, umount2};
use nix::unistd::pivot_root;

use crate::cgroup::Layout;
use crate::site::{LOG_DIR, STATE_DIR};
use crate::system::{make_dir, mount, remount, tmpfs};

/// Shows the directory that the sandbox was started in, writable by all. Commands start there.
pub const WORK_DIR: &str = "/mnt/cwd";

/// The root is put together over a directory that every machine has and that is not needed
/// meanwhile, so that no directory has to be made on the machine.
const STAGE: &str = "/dev/pts";

/// Call it in a new mount namespace.
pub fn build_and_enter(layout: Layout, cgroup: &str) -> Result<()> {
    remount(None, "/", MsFlags::MS_REC | MsFlags::MS_PRIVATE)?;
    tmpfs(STAGE, 0o755)?;
    let root = Path::new(STAGE).join("root");
    let inside = |path: &str| root.join(path.trim_start_matches('/'));

    overlay(Path::new("/"), &root, "root")?;
    // An overlay shows one file system, so those that hold programs each need their own.
    for name in ["usr", "usr/local", "var", "opt", "etc", "root"] {
        let dir = Path::new("/").join(name);
        let device = |dir: &Path| fs::metadata(dir).ok().map(|metadata| metadata.dev());
        if dir.is_dir() && device(&dir) != device(&dir.join("..")) {
            overlay(&dir, &inside(name), &name.replace('/', "-"))?;
        }
    }
    for dir in ["/home", "/data", "/etc/slurm", "/.sandbox", LOG_DIR, STATE_DIR] {
        tmpfs(inside(dir), 0o755)?;
    }
    overlay(&env::current_dir()?, &inside(WORK_DIR), "cwd")
        .context("start the sandbox in an ordinary directory")?;
    make_dir(inside(WORK_DIR), 0o1777)?;
    mount("proc", "proc", inside("/proc"), "")?;
    layout.expose(cgroup, &root)?;

    // Not chroot, under which the kernel denies user namespaces.
    env::set_current_dir(&root)?;
    pivot_root(".", ".").context("cannot change the root")?;
    umount2(".", MntFlags::MNT_DETACH)?;
    Ok(env::set_current_dir(WORK_DIR)?)
}

fn overlay(lower: &Path, target: &Path, name: &str) -> Result<()> {
    let layer = |kind: &str| PathBuf::from(format!("{STAGE}/{name}.{kind}"));
    let (upper, work) = (layer("upper"), layer("work"));
    make_dir(&upper, 0o755)?;
    make_dir(&work, 0o755)?;
    // By descriptor, as a comma or a colon in the path would be read as syntax.
    let opened = File::open(lower)?;
    let lower = format!("/proc/self/fd/{}", opened.as_raw_fd());
    let options =
        format!("lowerdir={lower},upperdir={},workdir={}", upper.display(), work.display());
    mount("overlay", "overlay", target, &options)
}
