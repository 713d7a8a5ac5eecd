//! Small helpers for files and their errors.

use std::fmt::Display;
use std::fs::{self, DirBuilder, Permissions};
use std::io;
use std::os::unix::fs::{DirBuilderExt, PermissionsExt};
use std::path::{Path, PathBuf};

/// Says what failed before an error's own text, and keeps the error's kind.
pub fn context<E: Into<io::Error>>(what: impl Display) -> impl Fn(E) -> io::Error {
    move |error| {
        let error = error.into();
        io::Error::new(error.kind(), format!("{what}: {error}"))
    }
}

/// Turns an error into "cannot VERB PATH: ERROR", as the kernel's errors name no file.
pub fn failed<E: Into<io::Error>>(verb: &str, path: &Path) -> impl Fn(E) -> io::Error {
    move |error| context(format_args!("cannot {verb} {}", path.display()))(error)
}

/// `None` in place of the error for a file that does not exist.
pub fn if_present<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        other => other.map(Some),
    }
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

/// Puts the path before an error, which does not name it.
pub fn at_path(path: &Path) -> impl Fn(io::Error) -> io::Error {
    context(path.display())
}

/// Removes a file. It is no error if there is none.
pub fn remove_if_present(file: &Path) -> io::Result<()> {
    if_present(fs::remove_file(file)).map(drop).map_err(failed("remove", file))
}

/// The text of one of the system's files, which is empty if the file does not exist.
pub fn read_system_file(file: &str) -> io::Result<String> {
    let bytes = if_present(fs::read(file)).map_err(failed("read", Path::new(file)))?;
    Ok(String::from_utf8_lossy(&bytes.unwrap_or_default()).into_owned())
}

/// The paths in `dir`, as far as it can be read. Use it only where a missed entry does no harm.
pub fn entries(dir: impl AsRef<Path>) -> impl Iterator<Item = PathBuf> {
    fs::read_dir(dir).into_iter().flatten().flatten().map(|entry| entry.path())
}
