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

/// Succeeds also if there is nothing at `top`. What is mounted in it is detached, and stays whole.
pub fn tree(top: &Path) -> io::Result<()> {
    let remove = || match if_present(top.symlink_metadata())? {
        Some(_) => walk(top, &mut Remover),
        None => Ok(()),
    };
    // The first walk takes all directories from their owner, so nothing new comes after it.
    remove()
        .or_else(|_| unmount::all_within(top).and_then(|()| remove()))
        .map_err(failed("delete", top))
}
