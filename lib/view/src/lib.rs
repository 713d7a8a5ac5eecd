//! A job's own view of the node: namespaces that the prolog makes and pins, and each step enters.

#![forbid(unsafe_code)]

mod build;
pub mod caches;
pub mod image_check;
mod inside;

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use nix::mount::{MsFlags, mount};
use sguard_state::job_record::View;
use sguard_state::paths::VIEWS;
use sguard_sys::mount::detach;
use sguard_types::Run;

pub use self::inside::Inside;
pub(crate) use self::inside::join_mounts;
use sguard_sys::fs::{ensure_dir, failed, if_present};

const KINDS: [&str; 3] = ["mnt", "ipc", "user"];

/// What a job finds at a path, in place of what the node has there.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Layer {
    /// Nothing, but for the layers below this path.
    Cover,
    Bind {
        from: PathBuf,
        is_writable: bool,
    },
    /// A new file system of this type, with these options.
    Fresh(&'static str, String),
    /// A read-only file.
    Text(String),
    /// The same, which can be run.
    Script(String),
}

pub type Layers = BTreeMap<PathBuf, Layer>;

/// Fails unless this kernel can confine a job. Leaves nothing behind.
pub fn probe() -> io::Result<()> {
    let view = View { is_confined: true, is_sealed: true };
    make(view, &Layers::new(), Path::new(VIEWS), None).map(drop)
}

/// The namespaces end with their last process. Safe to call again.
pub fn destroy(run: Run) -> io::Result<()> {
    KINDS.into_iter().map(|kind| pin(run, kind)).try_for_each(|pin| {
        detach(&pin)?;
        if_present(fs::remove_file(&pin)).map(drop).map_err(failed("remove", &pin))
    })
}

/// The inode of the run's mount namespace, while that is pinned.
pub fn identity(run: Run) -> Option<u64> {
    let (pin, dir) = (fs::metadata(pin(run, "mnt")).ok()?, fs::metadata(VIEWS).ok()?);
    (pin.dev() != dir.dev()).then(|| pin.ino())
}

fn pin(run: Run, kind: &str) -> PathBuf {
    Path::new(VIEWS).join(format!("{run}.{kind}"))
}

/// The kernel pins a mount namespace only in a mount that does not propagate.
fn make_pin_dir() -> io::Result<()> {
    let dir = Path::new(VIEWS);
    ensure_dir(dir, 0o700)?;
    let lock = File::open(dir)?;
    lock.lock()?;
    if propagate(dir, MsFlags::MS_PRIVATE).is_err() {
        bind(dir, dir)?;
        propagate(dir, MsFlags::MS_PRIVATE)?;
    }
    Ok(())
}

fn bind(from: &Path, point: &Path) -> io::Result<()> {
    mount(Some(from), point, None::<&str>, MsFlags::MS_BIND, None::<&str>)
        .map_err(failed("mount", point))
}

fn propagate(point: &Path, how: MsFlags) -> io::Result<()> {
    mount(None::<&str>, point, None::<&str>, how, None::<&str>).map_err(failed("remount", point))
}

/// Mounts under `foreign` are other jobs' scratch, which this job must not keep busy.
/// After a failure, [`destroy`] removes what was made.
pub fn create(
    view: View,
    run: Run,
    layers: &Layers,
    foreign: &Path,
    own: Option<&Path>,
) -> io::Result<()> {
    make_pin_dir()?;
    let made = make(view, layers, foreign, own)?;
    for (kind, namespace) in KINDS.into_iter().zip(made) {
        let (Some(namespace), pin) = (namespace, pin(run, kind)) else { continue };
        File::create(&pin).map_err(failed("make", &pin))?;
        bind(Path::new(&format!("/proc/self/fd/{}", namespace.as_raw_fd())), &pin)?;
    }
    Ok(())
}

/// Runs `look` on a thread of its own, with the files as the run sees them.
pub fn visit<T: Send>(view: View, run: Run, look: impl FnOnce() -> T + Send) -> io::Result<T> {
    let inside = || Inside::enter(run, view).map(|_| look());
    let seen = std::thread::scope(|scope| scope.spawn(inside).join());
    seen.map_err(|_| io::Error::other("internal error"))?
}

/// In the order of [`KINDS`].
fn make(
    view: View,
    layers: &Layers,
    foreign: &Path,
    own: Option<&Path>,
) -> io::Result<[Option<File>; 3]> {
    // A thread of its own, as a thread cannot leave a namespace as easily as it can end.
    let build = || build::in_this_thread(view.is_confined, layers, foreign, own);
    let built = std::thread::scope(|scope| scope.spawn(build).join());
    let (mounts, ipc) = built.map_err(|_| io::Error::other("internal error"))??;
    let user = view.is_sealed.then(sguard_sys::mount::new_user_namespace).transpose().map_err(
        |error| {
            io::Error::other(format!(
                "cannot make a user namespace ({error}); see user.max_user_namespaces"
            ))
        },
    )?;
    Ok([Some(mounts), ipc, user])
}

pub fn runtime_dir(uid: u32) -> PathBuf {
    format!("/run/user/{uid}").into()
}
