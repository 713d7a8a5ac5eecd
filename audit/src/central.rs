//! Adds a line that rsyslog has received to the central copy. rsyslog's own writer would drop it
//! if the disk were full.

use std::fs::{DirBuilder, File};
use std::io::{self, Write};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::Path;

use serde::Deserialize;

use crate::{Segment, at, is_host_name};

#[derive(Deserialize)]
struct Address {
    #[serde(rename = "host.name")]
    host: String,
    #[serde(rename = "sguard.file", default)]
    file: Segment,
}

/// Returns once the line would survive a power cut. If it names a host it is stored, whether
/// or not it verifies, as a forgery is evidence too.
pub fn gather(dir: &Path, line: &[u8]) -> io::Result<()> {
    let line = line.trim_ascii();
    let address = serde_json::from_slice(line).ok().filter(|it: &Address| is_host_name(&it.host));
    let Some(Address { host, file }) = address else { return Ok(()) };
    let (host_dir, path) = (dir.join(&host), dir.join(&host).join(file.to_string()));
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
    append().map_err(at(&path))
}
