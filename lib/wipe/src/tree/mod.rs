//! What root does to a directory tree that a user made, and may still be changing.

pub mod overwrite;
pub mod page_cache;
pub mod unmount;
mod walk;

use std::io;
use std::path::Path;

use rustix::fs::{AtFlags, unlinkat};
use sguard_sys::fs::{failed, if_present};

use self::walk::{Entry, walk};

/// It is no error if `top` does not exist. A file system that is mounted inside is detached, and
/// its files are not touched.
pub fn remove(top: &Path) -> io::Result<()> {
    let unlink = |entry @ Entry { parent, name, is_dir }: Entry| match is_dir {
        true => Ok(unlinkat(parent, name, AtFlags::REMOVEDIR)?),
        false => entry.ignoring_immutable(|| Ok(unlinkat(parent, name, AtFlags::empty())?)),
    };
    let remove = || match if_present(top.symlink_metadata())? {
        Some(_) => walk(top, || false, unlink),
        None => Ok(()),
    };
    // The first walk takes every directory from its owner, so no new mount can appear after it.
    let removed = remove().or_else(|_| unmount::all_within(top).and_then(|()| remove()));
    removed.map_err(failed("delete", top))
}
