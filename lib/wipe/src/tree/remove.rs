//! Deletes a tree that a user made.

use std::ffi::CStr;
use std::io;
use std::os::fd::OwnedFd;
use std::path::Path;

use rustix::fs::{AtFlags, unlinkat};
use sguard_sys::fs::{failed, if_present};

use super::unmount;
use super::walk::{Visitor, ignoring_immutable, walk};

struct Remover;

impl Visitor for Remover {
    fn file(&mut self, dir: &OwnedFd, name: &CStr) -> io::Result<()> {
        ignoring_immutable(dir, name, || Ok(unlinkat(dir, name, AtFlags::empty())?))
    }

    fn dir(&mut self, parent: &OwnedFd, name: &CStr) -> io::Result<()> {
        Ok(unlinkat(parent, name, AtFlags::REMOVEDIR)?)
    }
}

/// It is no error if `top` does not exist. A file system that is mounted inside is detached, and
/// its files are not touched.
pub fn tree(top: &Path) -> io::Result<()> {
    let remove = || match if_present(top.symlink_metadata())? {
        Some(_) => walk(top, &mut Remover),
        None => Ok(()),
    };
    // The first walk takes every directory from its owner, so no new mount can appear after it.
    remove()
        .or_else(|_| unmount::all_within(top).and_then(|()| remove()))
        .map_err(failed("delete", top))
}
