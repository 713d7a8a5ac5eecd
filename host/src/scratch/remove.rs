//! Deletes, as root, a tree that a user made.
//!
//! It follows no symlink and enters no mount, and it holds one directory open at a time, so that
//! depth exhausts neither descriptors nor the stack.

use std::ffi::{CStr, CString};
use std::fs::File;
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::path::Path;

use nix::dir::Dir;
use nix::errno::Errno;
use nix::fcntl::{OFlag, OpenHow, ResolveFlag, openat2};
use nix::sys::stat::fstat;
use nix::unistd::{UnlinkatFlags, unlinkat};

use crate::files::{failed, if_present};

/// A directory on the way down, and the subdirectories in it that are still to go.
struct Level {
    inode: u64,
    subdirs: Vec<CString>,
}

/// Succeeds also if there is nothing at `top`.
pub fn tree(top: &Path) -> io::Result<()> {
    let (Some(parent), Some(name)) = (top.parent(), top.file_name()) else {
        return Err(io::ErrorKind::InvalidInput.into());
    };
    let remove = || match if_present(top.symlink_metadata())? {
        Some(found) if !found.is_dir() => std::fs::remove_file(top),
        Some(_) => remove_from(File::open(parent)?.into(), CString::new(name.as_encoded_bytes())?),
        None => Ok(()),
    };
    remove().map_err(failed("delete", top))
}

fn remove_from(mut current: OwnedFd, name: CString) -> io::Result<()> {
    let mut levels = vec![Level { inode: fstat(&current)?.st_ino, subdirs: vec![name] }];
    while let Some(level) = levels.last() {
        if let Some(subdir) = level.subdirs.last() {
            current = open_dir(&current, subdir)?;
            levels.push(Level { inode: fstat(&current)?.st_ino, subdirs: unlink_files(&current)? });
            continue;
        }
        levels.pop();
        let Some(above) = levels.last_mut() else { break };
        current = open_dir(&current, c"..")?;
        if fstat(&current)?.st_ino != above.inode {
            return Err(io::Error::other("a directory in it was moved meanwhile"));
        }
        if let Some(emptied) = above.subdirs.pop() {
            unlinkat(&current, emptied.as_c_str(), UnlinkatFlags::RemoveDir)?;
        }
    }
    Ok(())
}

fn open_dir(from: impl AsFd, name: &CStr) -> nix::Result<OwnedFd> {
    let how = OpenHow::new()
        .flags(OFlag::O_RDONLY | OFlag::O_DIRECTORY | OFlag::O_CLOEXEC)
        .resolve(ResolveFlag::RESOLVE_NO_SYMLINKS | ResolveFlag::RESOLVE_NO_XDEV);
    openat2(from, name, how)
}

/// Unlinks everything but directories, and returns their names.
fn unlink_files(dir: &OwnedFd) -> io::Result<Vec<CString>> {
    let mut subdirs = Vec::new();
    for entry in Dir::from_fd(dir.try_clone()?)? {
        let entry = entry?;
        let name = entry.file_name();
        if name == c"." || name == c".." {
            continue;
        }
        match unlinkat(dir, name, UnlinkatFlags::NoRemoveDir) {
            Err(Errno::EISDIR) => subdirs.push(name.to_owned()),
            other => other?,
        }
    }
    Ok(subdirs)
}

#[cfg(test)]
mod tests {
    use std::fs;
    use std::os::unix::fs::symlink;

    use nix::sys::stat::{Mode, mkdirat};

    use super::*;

    #[test]
    fn a_deep_tree_goes_and_what_its_links_point_to_stays() {
        let dir = tempfile::tempdir().unwrap();
        let (top, outside) = (dir.path().join("job"), dir.path().join("outside"));
        fs::create_dir_all(top.join("a/b")).unwrap();
        fs::create_dir(&outside).unwrap();
        fs::write(outside.join("kept"), "").unwrap();
        fs::write(top.join("a/odd\nname"), "").unwrap();
        symlink(&outside, top.join("a/b/link")).unwrap();
        let mut deepest: OwnedFd = File::open(&top).unwrap().into();
        for _ in 0..10_000 {
            mkdirat(&deepest, "d", Mode::S_IRWXU).unwrap();
            deepest = open_dir(&deepest, c"d").unwrap();
        }
        drop(deepest);

        tree(&top).unwrap();
        assert!(!top.exists() && outside.join("kept").exists());
        tree(&top).unwrap();
    }
}
