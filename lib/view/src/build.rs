//! The steps that turn a copy of the node's mounts into a job's view, in their order.

use std::fs::{self, File, Permissions};
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use rustix::fs::{AtFlags, CWD, FileType, Mode, StatxFlags, mknodat};
use rustix::mount::MountFlags;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use sguard_state::paths::VIEWS;
use sguard_sys::fs::{ensure_dir, failed, if_present};
use sguard_sys::mount::{self, NO_SETUID, NO_SETUID_OR_DEVICES, Propagation, READ_ONLY, Tree};
use sguard_sys::mount_table::{Mounts, within};
use sguard_sys::namespace;

use crate::{Layer, Layers, ScratchMounts};

/// These stay writable: they hold no data, and slurmstepd and containers write to them.
const KERNEL_FILES: [&str; 3] = ["/proc", "/sys", "/dev/pts"];

/// Gives the new mount namespace and, for a confined job, the new IPC namespace.
pub fn in_this_thread(
    is_confined: bool,
    layers: &Layers,
    scratch: ScratchMounts,
) -> io::Result<(File, Option<File>)> {
    let root = Path::new("/");
    namespace::unshare_mounts(is_confined).map_err(failed("make a namespace for", root))?;
    // A mount that the node makes later would be writable in the view, so a confined job gets none.
    // Other jobs do get them, as automounts depend on that.
    let later_mounts = if is_confined { Propagation::PRIVATE } else { Propagation::DOWNSTREAM };
    mount::set_propagation(root, Propagation::REC | later_mounts)?;

    let mounts = Mounts::read()?;
    let is_others = |point: &&Path| {
        *point != scratch.root && scratch.own.is_none_or(|own| !point.starts_with(own))
    };
    let others = mounts.under(scratch.root).map(|(point, _)| point.as_path()).filter(is_others);
    others.chain([Path::new(VIEWS)]).try_for_each(mount::detach)?;

    // The layers are copied first, while everything is visible and as writable as on the node. Each
    // copy takes a descriptor.
    let maximum = getrlimit(Resource::Nofile).maximum;
    setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum })?;
    let always = if is_confined { NO_SETUID } else { 0 };
    let trees = layers.values().map(|layer| copy(layer, always)).collect::<io::Result<Vec<_>>>()?;

    if is_confined {
        mount::restrict_all(root, READ_ONLY | NO_SETUID).map_err(failed("protect", root))?;
        let kernel = KERNEL_FILES.iter().flat_map(|dir| mounts.under(Path::new(dir)));
        for (point, _) in kernel.filter(|(_, mount)| mount.is_writable) {
            // This fails for a mount that another one hides, which the job cannot reach anyway.
            let _ = mount::set_writable(point, true);
        }
    }

    // A directory sorts before what lies in it, so no layer hides another.
    let mut covers = Vec::new();
    for ((point, layer), tree) in layers.iter().zip(trees) {
        match (layer, tree) {
            (_, Some(tree)) => {
                make_point(point, tree.is_dir()?)?;
                tree.mount(point).map_err(failed("mount", point))?;
            }
            (Layer::Fresh(kind, options), _) => fresh(point, kind, options)?,
            _ => match is_dir(point)? {
                // An earlier cover already hides the path.
                None => {}
                Some(true) => {
                    let has_layers = within(layers, point).nth(1).is_some();
                    let mode = if has_layers { "mode=755" } else { "mode=0" };
                    mount::new_file_system(point, "tmpfs", NO_SETUID_OR_DEVICES, mode)?;
                    covers.push(point);
                }
                Some(false) => mount::bind(Path::new("/dev/null"), point)?,
            },
        }
    }
    for point in covers {
        mount::set_writable(point, false).map_err(failed("protect", point))?;
    }
    let open = |kind| File::open(format!("/proc/thread-self/ns/{kind}"));
    Ok((open("mnt")?, is_confined.then(|| open("ipc")).transpose()?))
}

/// `None` if `point` does not exist. It does not ask a file server that is mounted there, which may
/// be the one that hangs.
fn is_dir(point: &Path) -> io::Result<Option<bool>> {
    let found = rustix::fs::statx(CWD, point, AtFlags::STATX_DONT_SYNC, StatxFlags::TYPE);
    let found = if_present(found.map_err(io::Error::from)).map_err(failed("inspect", point))?;
    Ok(found.map(|it| FileType::from_raw_mode(it.stx_mode.into()) == FileType::Directory))
}

fn copy(layer: &Layer, always: u64) -> io::Result<Option<Tree>> {
    let read_only = always | READ_ONLY;
    let tree = match layer {
        Layer::Writable(from) => Tree::copy(from, always).map_err(failed("mount", from))?,
        Layer::ReadOnly(from) => Tree::copy(from, read_only).map_err(failed("mount", from))?,
        Layer::Text(text) | Layer::Script(text) => {
            let mode = if matches!(layer, Layer::Script(_)) { 0o755 } else { 0o644 };
            // The job does not need this directory, so it can serve for a temporary mount.
            let file = Path::new(VIEWS).join("text");
            fresh(Path::new(VIEWS), "tmpfs", "mode=700")?;
            fs::write(&file, text)?;
            fs::set_permissions(&file, Permissions::from_mode(mode))?;
            let tree = Tree::copy(&file, read_only)?;
            // A child that another thread forks can hold the file open for writing. That would keep
            // this mount from being made read-only, so it goes.
            mount::detach(Path::new(VIEWS))?;
            tree
        }
        Layer::Cover | Layer::Fresh(..) => return Ok(None),
    };
    Ok(Some(tree))
}

fn fresh(point: &Path, kind: &str, options: &str) -> io::Result<()> {
    make_point(point, true)?;
    let flags = if kind == "devpts" { MountFlags::NOSUID } else { NO_SETUID_OR_DEVICES };
    mount::new_file_system(point, kind, flags, options)
}

/// Creates the mount point if a cover has hidden it.
fn make_point(point: &Path, is_dir: bool) -> io::Result<()> {
    match point.parent() {
        _ if point.exists() => Ok(()),
        Some(dir) if !is_dir => {
            ensure_dir(dir, 0o755)?;
            // With mknod, as a child that another thread forks could inherit an open file, and keep
            // the cover from being made read-only.
            mknodat(CWD, point, FileType::RegularFile, Mode::empty(), 0)
                .map_err(failed("make", point))
        }
        _ => ensure_dir(point, 0o755),
    }
}
