//! Small helpers for files and their errors.

use std::fmt::Display;
use std::fs::{self, DirBuilder, File, Permissions};
use std::io::{self, BufRead, BufReader, Read};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::fs::{DirBuilderExt, FileTypeExt, PermissionsExt};
use std::path::{Path, PathBuf};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::fs::{Mode, OFlags, ResolveFlags, fcntl_setfl, mkdirat, openat2};
use rustix::io::{Errno, retry_on_intr};

pub(crate) const NOT_REGULAR: &str = "is not a regular file; put one in its place";
/// A writer that a shell starts beside the reader may open the pipe a moment later.
const WRITER_TIMEOUT: Timespec = Timespec { tv_sec: 1, tv_nsec: 0 };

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

/// Opens a path below `dir`, and follows no symlink: root's threads can be sent anywhere by one,
/// even while they have a user's rights. It does not wait for a named pipe.
pub fn open_below(dir: impl AsFd, path: &Path, flags: OFlags) -> io::Result<OwnedFd> {
    let path = if path.as_os_str().is_empty() { Path::new(".") } else { path };
    let mode = if flags.contains(OFlags::CREATE) { Mode::RUSR | Mode::WUSR } else { Mode::empty() };
    let how = ResolveFlags::BENEATH | ResolveFlags::NO_SYMLINKS;
    Ok(openat2(dir, path, flags | OFlags::CLOEXEC | OFlags::NONBLOCK, mode, how)?)
}

/// Opens the directory `name` in `dir` as [`open_below`] does, and first makes it if it is missing.
pub fn open_or_make_dir(dir: impl AsFd, name: &Path, mode: u32) -> io::Result<OwnedFd> {
    let open = || open_below(&dir, name, OFlags::DIRECTORY);
    if let Some(opened) = if_present(open())? {
        return Ok(opened);
    }
    match mkdirat(&dir, name, Mode::from_raw_mode(mode)) {
        Ok(()) | Err(Errno::EXIST) => open(),
        Err(error) => Err(error.into()),
    }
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

/// Opens a file for reading, and refuses a named pipe or a device, which could keep it waiting.
pub fn open_regular(file: impl AsRef<Path>) -> io::Result<File> {
    match file.as_ref().metadata()?.is_file() {
        true => File::open(file),
        false => Err(io::Error::new(io::ErrorKind::InvalidInput, format!("it {NOT_REGULAR}"))),
    }
}

/// All of a file that [`open_regular`] accepts.
pub fn read_regular(file: impl AsRef<Path>) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    open_regular(file)?.read_to_end(&mut bytes).map(|_| bytes)
}

/// Opens a file that a user has named for reading. It may be a pipe, if that has a writer.
pub fn open_input(file: &Path) -> io::Result<BufReader<File>> {
    if !file.metadata()?.file_type().is_fifo() {
        return File::open(file).map(BufReader::new);
    }
    let flags = OFlags::RDONLY | OFlags::NONBLOCK | OFlags::CLOEXEC;
    let mut pipe = BufReader::new(File::from(rustix::fs::open(file, flags, Mode::empty())?));
    let mut watched = [PollFd::new(pipe.get_ref(), PollFlags::IN)];
    let is_silent = retry_on_intr(|| poll(&mut watched, Some(&WRITER_TIMEOUT)))? == 0;
    // With a writer that has yet to write, the read fails. Without a writer, it gives nothing.
    if is_silent && pipe.fill_buf().is_ok_and(<[u8]>::is_empty) {
        let problem = "it is a named pipe that nothing writes to; start its writer, or name a file";
        return Err(io::Error::new(io::ErrorKind::InvalidInput, problem));
    }
    fcntl_setfl(pipe.get_ref(), OFlags::empty())?;
    Ok(pipe)
}

#[cfg(test)]
mod tests {
    use std::io::Write;
    use std::os::fd::AsRawFd;

    use super::*;

    #[test]
    fn a_named_pipe_is_read_only_as_input_and_only_with_a_writer() {
        let dir = tempfile::tempdir().unwrap();
        let pipe = dir.path().join("pipe");
        rustix::fs::mkfifoat(rustix::fs::CWD, &pipe, Mode::RWXU).unwrap();
        assert!(open_regular(&pipe).unwrap_err().to_string().contains("not a regular file"));
        assert!(open_input(&pipe).unwrap_err().to_string().contains("nothing writes to"));

        let mut writer = File::options().read(true).write(true).open(&pipe).unwrap();
        let input = open_input(&pipe).unwrap();
        writer.write_all(b"late").unwrap();
        drop(writer);
        assert_eq!(io::read_to_string(input).unwrap(), "late");
    }

    #[test]
    fn a_pipe_whose_writer_has_finished_is_read() {
        for text in ["all", ""] {
            let (reader, mut writer) = io::pipe().unwrap();
            writer.write_all(text.as_bytes()).unwrap();
            drop(writer);
            let input = open_input(format!("/dev/fd/{}", reader.as_raw_fd()).as_ref()).unwrap();
            assert_eq!(io::read_to_string(input).unwrap(), text);
        }
    }
}
