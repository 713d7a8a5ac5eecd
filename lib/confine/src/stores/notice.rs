//! The file that a user finds at a closed store's `path`, in place of the data.

use std::fs::{File, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use rustix::fs::{CWD, Mode, OFlags, ResolveFlags, openat2};
use sguard_policy::Store;
use sguard_state::paths::CLOSED_NOTICE;
use sguard_sys::fs::{failed, open_below};
use sguard_sys::mount_table::Mounts;

use super::{is_filled, resolve};

/// Does nothing unless the store's `path` is an empty directory that is no mount of its own.
pub fn leave_notice(store: &Store) -> io::Result<()> {
    let is_closed = store.source.is_some() && store.path.is_dir() && !is_filled(&store.path);
    let Some(dir) = is_closed.then(|| resolve(&store.path)).transpose()? else { return Ok(()) };
    // A mount there may be the store itself, if that is still empty.
    if Mounts::read()?.is_mounted(&dir) {
        return Ok(());
    }
    write(&dir, &text(store)).map_err(failed("write", &dir.join(CLOSED_NOTICE)))
}

fn write(dir: &Path, text: &str) -> io::Result<()> {
    let flags = OFlags::DIRECTORY | OFlags::CLOEXEC;
    let dir = openat2(CWD, dir, flags, Mode::empty(), ResolveFlags::NO_SYMLINKS)?;
    // A new file, as a user may own the directory, and have put a link there.
    let _ = rustix::fs::unlinkat(&dir, CLOSED_NOTICE, rustix::fs::AtFlags::empty());
    let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL;
    let mut file = File::from(open_below(dir, CLOSED_NOTICE.as_ref(), flags)?);
    file.write_all(text.as_bytes())?;
    file.set_permissions(Permissions::from_mode(0o644))
}

fn text(Store { class, .. }: &Store) -> String {
    format!(
        "sguard: this directory shows its data only inside jobs of class \"{class}\".\n\
         \x20 In a job:         submit it with --data-class={class}\n\
         \x20 On a login host:  run `sguard shell --data-class={class}`, or `sguard logs JOB`\n"
    )
}
