//! File operations that root's state relies on.

use std::fs::{self, DirBuilder, File, OpenOptions, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt, PermissionsExt, fchown};
use std::path::{Component, Path, PathBuf};

use sguard_slurm::Run;

/// Puts `what` and the path before an error, which names neither.
pub fn failed<E: Into<io::Error>>(what: &str, path: &Path) -> impl Fn(E) -> io::Error {
    move |error| {
        let error = error.into();
        io::Error::new(error.kind(), format!("cannot {what} {}: {error}", path.display()))
    }
}

/// `None` in place of the error for a file that does not exist.
pub fn if_present<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        other => other.map(Some),
    }
}

/// The runs that have a file `RUN.extension` in `dir`, which need not exist.
pub fn runs_in(dir: &Path, extension: &str) -> io::Result<Vec<Run>> {
    let mut runs = Vec::new();
    for entry in if_present(fs::read_dir(dir)).map_err(failed("list", dir))?.into_iter().flatten() {
        let name = entry?.file_name();
        let stem = name.to_str().and_then(|name| name.strip_suffix(extension)?.strip_suffix('.'));
        runs.extend(stem.and_then(Run::parse));
    }
    Ok(runs)
}

/// Makes `dir` with `mode`, and missing parents with 755, whatever the umask.
/// A directory that exists stays as it is.
pub fn ensure_dir(dir: &Path, mode: u32) -> io::Result<()> {
    if let Some(parent) = dir.parent().filter(|parent| !parent.exists()) {
        ensure_dir(parent, 0o755)?;
    }
    match DirBuilder::new().mode(mode).create(dir) {
        Err(error) if error.kind() == io::ErrorKind::AlreadyExists => Ok(()),
        made => made.and_then(|()| fs::set_permissions(dir, Permissions::from_mode(mode))),
    }
    .map_err(failed("make", dir))
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Replace {
    /// Return only once the file would survive a power cut.
    pub durable: bool,
    pub owner: Option<u32>,
}

impl Replace {
    /// A reader sees the old content or the new, never a part. Only the owner may read it.
    pub fn write(self, file: &Path, content: &[u8]) -> io::Result<()> {
        self.write_with(file, content, Permissions::from_mode(0o600))
    }

    pub fn write_with(self, file: &Path, content: &[u8], mode: Permissions) -> io::Result<()> {
        let draft = file.with_extension(format!("draft-{}", std::process::id()));
        let write = || {
            if_present(fs::remove_file(&draft))?;
            let mut out =
                OpenOptions::new().write(true).create_new(true).mode(0o600).open(&draft)?;
            fchown(&out, self.owner, None)?;
            out.set_permissions(mode)?;
            out.write_all(content)?;
            if self.durable {
                out.sync_all()?;
            }
            fs::rename(&draft, file)?;
            match file.parent().filter(|_| self.durable) {
                Some(dir) => File::open(dir)?.sync_all(),
                None => Ok(()),
            }
        };
        write().inspect_err(|_| drop(fs::remove_file(&draft))).map_err(failed("write", file))
    }
}

/// Fails if anybody but root and `also_trusted` could change or swap what is at `path`.
pub fn check_trusted(path: &Path, also_trusted: Option<u32>) -> io::Result<()> {
    let real = path.canonicalize().map_err(failed("find", path))?;
    let way = way_to(path).map_err(failed("find", path))?;
    for part in real.ancestors().chain(way.iter().map(PathBuf::as_path)) {
        let metadata = part.symlink_metadata().map_err(failed("inspect", part))?;
        let (owner, mode) = (metadata.uid(), metadata.mode());
        // In a sticky directory such as /tmp, others cannot replace an entry of root's.
        let is_safe_anyway = metadata.is_symlink() || (mode & 0o1000 != 0 && part != real);
        let problem = if owner != 0 && Some(owner) != also_trusted {
            format!("belongs to user {owner}; give it to root")
        } else if mode & 0o022 != 0 && !is_safe_anyway {
            "can be written by others; run chmod go-w on it".into()
        } else {
            continue;
        };
        return Err(io::Error::other(format!("{} {problem}", part.display())));
    }
    Ok(())
}

/// Each directory and each symlink that the kernel passes on its way to `path`.
fn way_to(path: &Path) -> io::Result<Vec<PathBuf>> {
    const MOST_STEPS: usize = 4096;
    let (mut way, mut here, mut rest) = (Vec::new(), PathBuf::new(), std::path::absolute(path)?);
    while way.len() < MOST_STEPS {
        let mut parts = rest.components();
        match parts.next() {
            None => return Ok(way),
            Some(Component::ParentDir) => _ = here.pop(),
            Some(Component::CurDir) => {}
            Some(part) => here.push(part),
        }
        rest = parts.as_path().to_owned();
        way.push(here.clone());
        if here.is_symlink() {
            rest = here.read_link()?.join(rest);
            here.pop();
        }
    }
    Err(io::Error::other("its symlinks lead too far"))
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::symlink;

    use super::*;

    #[test]
    fn a_link_in_the_middle_of_a_chain_counts_too() {
        let dir = tempfile::tempdir().unwrap();
        let (path, own) = (|name| dir.path().join(name), Some(nix::unistd::geteuid().as_raw()));
        Replace::default().write(&path("file"), b"").unwrap();
        ensure_dir(&path("between"), 0o755).unwrap();
        symlink("../file", path("between/second")).unwrap();
        symlink(path("between/second"), path("first")).unwrap();
        check_trusted(&path("first"), own).unwrap();
        fs::set_permissions(path("between"), Permissions::from_mode(0o777)).unwrap();
        let error = check_trusted(&path("first"), own).unwrap_err().to_string();
        assert!(error.contains("between can be written by others"), "{error}");
    }
}
