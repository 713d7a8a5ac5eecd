//! Stores the lines that rsyslog has received on a controller: in the central copy, and for a SIEM.
//! rsyslog's own writer would drop a line if the disk were full.

use std::fs::{DirBuilder, File};
use std::io::{self, Write};
use std::os::unix::fs::{DirBuilderExt, FileExt, OpenOptionsExt};
use std::path::Path;

use jiff::Timestamp;
use serde::Deserialize;
use sguard_sys::fs::at_path;
use sguard_sys::trusted::Owners;

use crate::forward::{Forwarder, Queues};
use crate::{Segment, is_host_name};

/// More than is sent again after a restart, so that one old file of the outbox is enough to keep.
const FILE_BYTES: u64 = 2 << 20;

#[derive(Deserialize)]
struct Destination {
    #[serde(rename = "host.name")]
    host: String,
    #[serde(rename = "sguard.file", default)]
    file: Segment,
}

/// Returns once the line would survive a power cut. A line that names a host is stored whether
/// or not it verifies, as a forgery is evidence too.
pub fn gather(dir: &Path, line: &[u8]) -> io::Result<()> {
    let line = line.trim_ascii();
    let named = serde_json::from_slice(line).ok().filter(|it: &Destination| is_host_name(&it.host));
    let Some(Destination { host, file }) = named else { return Ok(()) };
    let (host_dir, path) = (dir.join(&host), dir.join(&host).join(file.to_string()));
    let append = || {
        [dir, &host_dir, &path].into_iter().try_for_each(|it| check_gathered(it, None))?;
        DirBuilder::new().recursive(true).mode(0o750).create(&host_dir)?;
        let mut out = File::options().append(true).create(true).mode(0o640).open(&path)?;
        let length = out.metadata()?.len();
        if length == 0 {
            [&*host_dir, dir].iter().try_for_each(|dir| File::open(dir)?.sync_all())?;
        }
        let written = out.write_all(&[line, b"\n"].concat()).and_then(|()| out.sync_data());
        written.inspect_err(|_| drop(out.set_len(length)))
    };
    append().map_err(at_path(&path))
}

/// Fails if anybody but root, this process's user and rsyslog's user could change this part of the
/// central copy. The directories above it are not checked: on Ubuntu, a group can write /var/log.
pub fn check_gathered(part: &Path, rsyslog_uid: Option<u32>) -> io::Result<()> {
    Owners(&|uid| Ok(Some(uid) == rsyslog_uid || Owners::US.0(uid)?)).check_itself(part)
}

/// The directory of the lines that a controller has gathered and its SIEM may not have yet, in the
/// order of their arrival. rsyslog alone would lose those that it holds in memory when it ends.
pub struct Outbox<'d>(pub &'d Path);

impl Outbox<'_> {
    /// Returns once the line would survive a power cut.
    pub fn add(&self, line: &[u8]) -> io::Result<()> {
        // Lines that are no records, such as those of `flush`, are dropped.
        if !line.trim_ascii().starts_with(b"{") {
            return Ok(());
        }
        let append = || {
            check_gathered(self.0, None)?;
            DirBuilder::new().recursive(true).mode(0o700).create(self.0)?;
            // Locked, as the writer of a stopped rsyslog can still run beside that of the next one.
            let dir = File::open(self.0)?;
            dir.lock()?;
            let mut file = self.open_last()?;
            let (length, mut last) = (file.metadata()?.len(), *b"\n");
            match length {
                0 => dir.sync_all()?,
                _ => file.read_exact_at(&mut last, length - 1)?,
            }
            // A line that a crash has cut short must not take this one with it.
            let lead: &[u8] = if last == *b"\n" { b"" } else { b"\n" };
            let written = file.write_all(&[lead, line.trim_ascii(), b"\n"].concat());
            written.inspect_err(|_| drop(file.set_len(length))).and_then(|()| file.sync_data())
        };
        append().map_err(at_path(self.0))
    }

    fn open_last(&self) -> io::Result<File> {
        let last = Segment::all(self.0)?.pop().unwrap_or(Segment::at(Timestamp::now()));
        let file = last.open(self.0)?;
        let is_full = file.metadata()?.len() >= FILE_BYTES;
        if is_full { last.next(Timestamp::now()).open(self.0) } else { Ok(file) }
    }

    /// Sends rsyslog the lines that it has not had yet, and deletes the files that the SIEM has.
    /// False if more are waiting.
    pub fn forward(&self, socket: &Path, queue_dirs: &[&Path]) -> io::Result<bool> {
        if !self.0.exists() {
            return Ok(true);
        }
        let (forwarder, files) = (Forwarder::new(self.0), Segment::all(self.0)?);
        let kept = files.into_iter().rfind(|&file| file < forwarder.file());
        kept.unwrap_or_default().delete_before(self.0)?;
        forwarder.send_new_lines(socket, &Queues { dirs: queue_dirs, prefix: "sguard-siem" })
    }
}

#[cfg(test)]
mod tests {
    use std::fs::{self, Permissions};
    use std::os::unix::fs::{PermissionsExt, lchown, symlink};

    use super::*;

    #[test]
    fn nothing_is_gathered_where_others_can_write_or_through_their_symlink() {
        let top = tempfile::tempdir().unwrap();
        let path = |name| top.path().join(name);
        let add = |dir| gather(&path(dir), br#"{"host.name":"n1"}"#).map_err(|it| it.to_string());
        add("log").unwrap();
        for dir in ["log", "log/n1"] {
            fs::set_permissions(path(dir), Permissions::from_mode(0o770)).unwrap();
            assert!(add("log").unwrap_err().contains(&format!("{dir} can be written by others")));
            fs::set_permissions(path(dir), Permissions::from_mode(0o750)).unwrap();
        }
        symlink("log", path("link")).unwrap();
        add("link").unwrap();
        lchown(path("link"), Some(1000), None).unwrap();
        assert!(add("link").unwrap_err().contains("link belongs to user 1000"));
    }
}
