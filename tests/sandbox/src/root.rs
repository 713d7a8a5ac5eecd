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
use crate::install::plugin_dir;
use crate::release::OtherSlurm;
use crate::site::{LOG_DIR, STATE_DIR};
use crate::system::{make_dir, mount, remount, tmpfs};

/// Shows the directory that the sandbox was started in, writable by all. Commands start there.
pub const WORK_DIR: &str = "/mnt/cwd";

/// The root is put together over a directory that every machine has and that is not needed
/// meanwhile, so that no directory has to be made on the machine.
const STAGE: &str = "/dev/pts";

/// Call it in a new mount namespace.
pub fn build_and_enter(layout: Layout, cgroup: &str, other: Option<&OtherSlurm>) -> Result<()> {
    remount(None, "/", MsFlags::MS_REC | MsFlags::MS_PRIVATE)?;
    // Huge pages make our large programs quicker to copy and to start. Not every kernel has them.
    mount("tmpfs", "tmpfs", STAGE, "mode=755,huge=within_size").or_else(|_| tmpfs(STAGE, 0o755))?;
    let root = Path::new(STAGE).join("root");
    let inside = |path: &str| root.join(path.trim_start_matches('/'));

    overlay(&["/".into()], &root, "root")?;
    for name in ["usr", "usr/local", "var", "opt", "etc", "root"] {
        let dir = Path::new("/").join(name);
        // Another Debian lies over the machine's, whose other programs show through.
        let over =
            other.filter(|_| ["usr", "etc"].contains(&name)).map(|other| other.root().join(name));
        // An overlay shows one file system, so those that hold programs each need their own.
        let device = |dir: &Path| fs::metadata(dir).ok().map(|metadata| metadata.dev());
        if over.is_some() || (dir.is_dir() && device(&dir) != device(&dir.join(".."))) {
            overlay(
                &Vec::from_iter(over.into_iter().chain([dir])),
                &inside(name),
                &name.replace('/', "-"),
            )?;
        }
    }
    if let Some(other) = other {
        // None of the installed Slurm's plugins may show through.
        let dir = plugin_dir()?.strip_prefix("/")?.to_owned();
        overlay(&[other.root().join(&dir)], &root.join(&dir), "plugins")?;
    }
    for dir in ["/home", "/data", "/vault", "/etc/slurm", "/.sandbox", LOG_DIR, STATE_DIR] {
        tmpfs(inside(dir), 0o755)?;
    }
    overlay(&[env::current_dir()?], &inside(WORK_DIR), "cwd")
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

/// The first of `lower` is the topmost.
fn overlay(lower: &[PathBuf], target: &Path, name: &str) -> Result<()> {
    let layer = |kind: &str| PathBuf::from(format!("{STAGE}/{name}.{kind}"));
    let (upper, work) = (layer("upper"), layer("work"));
    make_dir(&upper, 0o755)?;
    make_dir(&work, 0o755)?;
    // By descriptor, as a comma or a colon in the path would be read as syntax.
    let opened: Vec<File> = lower.iter().map(File::open).collect::<Result<_, _>>()?;
    let lower =
        Vec::from_iter(opened.iter().map(|dir| format!("/proc/self/fd/{}", dir.as_raw_fd())))
            .join(":");
    let options =
        format!("lowerdir={lower},upperdir={},workdir={}", upper.display(), work.display());
    mount("overlay", "overlay", target, &options)
}
