//! Resolves the symlinks in the stores' paths, without hanging on a file system that does.

use std::io::ErrorKind::{InvalidInput, NotADirectory, NotFound, PermissionDenied};
use std::path::{Component, Path, PathBuf};
use std::{fs, io};

use sguard_sys::dir_check::{self, Check};
use sguard_sys::mount_table::Mounts;

/// How many symlinks and `..` one path may have. It is well above the kernel's 40 symlinks.
const MOST_STEPS: usize = 1000;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Access {
    Works,
    /// The file system hangs or is broken, for this cause. The directory is a mount point, so its
    /// path is known all the same.
    Broken(String),
    /// Like `Broken`, but the rest of the path could hold a symlink that leads anywhere.
    Unresolved(String),
}

#[derive(Debug, PartialEq, Eq)]
pub struct RealPath {
    /// Without symlinks, as far as the file systems have answered.
    pub path: PathBuf,
    pub access: Access,
}

/// One result for each of `dirs`. It is `None` if this process finds no such directory.
pub fn real_paths(dirs: &[&Path]) -> io::Result<Vec<Option<RealPath>>> {
    let mounts = Mounts::read()?;
    // Local symlinks come first, so that a hang is blamed on the mount that they lead to.
    let dirs = Vec::from_iter(dirs.iter().map(|dir| follow_local_symlinks(dir, &mounts)));
    let failures =
        dir_check::failures(dirs.iter().flatten().cloned().collect(), &mounts, Check::Answers)?;
    let resolve = |dir: PathBuf| {
        let cause = match failures.get(&dir) {
            Some(error) => error.to_string(),
            None => match dir.canonicalize() {
                Ok(path) => return Some(RealPath { path, access: Access::Works }),
                Err(error) if is_absent(&error) => return None,
                Err(error) => error.to_string(),
            },
        };
        let is_known = mounts.is_mounted(&dir);
        let access = if is_known { Access::Broken(cause) } else { Access::Unresolved(cause) };
        Some(RealPath { path: dir, access })
    };
    Ok(dirs.into_iter().map(|dir| dir.and_then(resolve)).collect())
}

fn is_absent(error: &io::Error) -> bool {
    matches!(error.kind(), NotFound | NotADirectory | PermissionDenied)
}

/// Follows the symlinks in `dir` up to the first file system that can hang. `None` for a loop.
fn follow_local_symlinks(dir: &Path, mounts: &Mounts) -> Option<PathBuf> {
    let mut dir = dir.to_owned();
    for _ in 0..MOST_STEPS {
        match follow_first_symlink(&dir, mounts) {
            Some(followed) => dir = followed,
            None => return Some(dir),
        }
    }
    None
}

/// `dir` with its first symlink or `..` replaced. `None` if the local part of `dir` has neither.
fn follow_first_symlink(dir: &Path, mounts: &Mounts) -> Option<PathBuf> {
    let (mut parent, mut rest) = (PathBuf::new(), dir.components());
    loop {
        let part = rest.next()?;
        let next = parent.join(part);
        let target = match part {
            Component::ParentDir => parent.parent().unwrap_or(&parent).to_owned(),
            _ if mounts.is_remote(&next) => return None,
            _ => match fs::read_link(&next) {
                Ok(target) => parent.join(target),
                // It is no symlink.
                Err(error) if error.kind() == InvalidInput => {
                    parent = next;
                    continue;
                }
                Err(_) => return None,
            },
        };
        return Some(target.components().chain(rest).collect());
    }
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::symlink;

    use super::*;

    #[test]
    fn symlinks_are_followed_as_the_kernel_follows_them() {
        let guard = tempfile::tempdir().unwrap();
        let top = guard.path().canonicalize().unwrap();
        fs::create_dir_all(top.join("disk/deep/store")).unwrap();
        symlink(top.join("disk/deep"), top.join("absolute")).unwrap();
        symlink("absolute/../deep/store", top.join("relative")).unwrap();
        symlink("loop", top.join("loop")).unwrap();
        let real = |dir| real_paths(&[&top.join(dir)]).unwrap().remove(0);
        for dir in ["disk/deep/store", "absolute/store", "relative"] {
            let path = top.join("disk/deep/store");
            assert_eq!(follow_local_symlinks(&top.join(dir), &Mounts::default()).unwrap(), path);
            assert_eq!(real(dir), Some(RealPath { path, access: Access::Works }));
        }
        assert_eq!([real("loop"), real("absolute/missing")], [None, None]);
    }
}
