//! A job's view of the node's files. The prolog builds the namespaces and keeps them alive with
//! bind mounts, and each step and ssh session enters them.

#![forbid(unsafe_code)]

mod build;
pub mod caches;
mod enter;
pub mod image_check;
pub mod notes;

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use sguard_state::job_record::View;
use sguard_state::paths::VIEWS;
use sguard_sys::fs::{context, ensure_dir, failed, remove_if_present};
use sguard_sys::mount::{Propagation, bind, detach, set_propagation};
use sguard_sys::namespace::new_user_namespace;
use sguard_types::Run;

pub use self::enter::EnteredView;

const KINDS: [&str; 3] = ["mnt", "ipc", "user"];

/// What a job finds at a path, in place of what the node has there.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Layer {
    /// An empty directory or file, except for the layers below this path.
    Cover,
    /// This file or directory of the node's, with the mounts below it.
    ReadOnly(PathBuf),
    Writable(PathBuf),
    /// A new file system of this type, with these options.
    Fresh(&'static str, String),
    /// A read-only file.
    Text(String),
    /// A read-only file that can be executed.
    Script(String),
}

pub type Layers = BTreeMap<PathBuf, Layer>;

/// The view leaves out other jobs' scratch, so that it does not keep those mounts busy.
#[derive(Clone, Copy)]
pub struct ScratchMounts<'a> {
    pub root: &'a Path,
    pub own: Option<&'a Path>,
}

/// Fails unless this kernel can confine a job. Leaves nothing behind.
pub fn probe() -> io::Result<()> {
    let view = View { is_confined: true, is_sealed: true, is_session: false };
    make(view, &Layers::new(), ScratchMounts { root: Path::new(VIEWS), own: None }).map(drop)
}

/// The namespaces end with their last process. Safe to call again.
pub fn destroy(run: Run) -> io::Result<()> {
    let pins = KINDS.map(|kind| pin(run, kind));
    pins.iter().try_for_each(|pin| detach(pin).and_then(|()| remove_if_present(pin)))
}

/// The inode of the run's mount namespace, while the view exists.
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
    if set_propagation(dir, Propagation::PRIVATE).is_err() {
        bind(dir, dir)?;
        set_propagation(dir, Propagation::PRIVATE)?;
    }
    Ok(())
}

/// Builds the view, and keeps its namespaces alive with bind mounts until [`destroy`], which also
/// cleans up after a failure.
pub fn create(view: View, run: Run, layers: &Layers, scratch: ScratchMounts) -> io::Result<()> {
    make_pin_dir()?;
    for (kind, namespace) in KINDS.into_iter().zip(make(view, layers, scratch)?) {
        let (Some(namespace), pin) = (namespace, pin(run, kind)) else { continue };
        File::create(&pin).map_err(failed("make", &pin))?;
        bind(Path::new(&format!("/proc/self/fd/{}", namespace.as_raw_fd())), &pin)?;
    }
    Ok(())
}

/// Runs `look` with the files as the job sees them.
pub fn visit<T: Send>(view: View, run: Run, look: impl FnOnce() -> T + Send) -> io::Result<T> {
    on_own_thread(|| EnteredView::enter(run, view).map(|_| look()))
}

/// Gives the new namespaces, in the order of [`KINDS`].
fn make(view: View, layers: &Layers, scratch: ScratchMounts) -> io::Result<[Option<File>; 3]> {
    let (mounts, ipc) = on_own_thread(|| build::in_this_thread(view.is_confined, layers, scratch))?;
    let explain = context("cannot make a user namespace; see user.max_user_namespaces");
    let user = view.is_sealed.then(new_user_namespace).transpose().map_err(explain)?;
    Ok([Some(mounts), ipc, user])
}

/// It is easier to end a thread than to bring it back out of a namespace.
fn on_own_thread<T: Send>(work: impl FnOnce() -> io::Result<T> + Send) -> io::Result<T> {
    let done = std::thread::scope(|scope| scope.spawn(work).join());
    done.map_err(|_| io::Error::other("internal error"))?
}

pub fn runtime_dir(uid: u32) -> PathBuf {
    format!("/run/user/{uid}").into()
}
