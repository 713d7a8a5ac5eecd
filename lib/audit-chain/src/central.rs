//! Stores the lines that rsyslog has received on a controller in the central copy.
//! rsyslog's own writer would drop a line if the disk were full.

use std::fs::{DirBuilder, File};
use std::io::{self, Write};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::Path;

use serde::Deserialize;
use sguard_sys::fs::at_path;
use sguard_sys::trusted::{Owners, Untrusted};

use crate::{Segment, is_host_name};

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
    [dir, &host_dir, &path].into_iter().try_for_each(|it| check_gathered(it, None))?;
    let append = || {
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
    let may_own = |uid| Ok(Some(uid) == rsyslog_uid || Owners::US.0(uid)?);
    let named = |error| if Untrusted::is_cause_of(&error) { error } else { at_path(part)(error) };
    Owners(&may_own).check_itself(part).map_err(named)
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
