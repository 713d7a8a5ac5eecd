//! The digest of an image on disk: the SHA-256 of a file's bytes, or of a bundle's listing.

use std::fs::File;
use std::io::{self, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use anyhow::{Result, ensure};
use ring::digest::{Context, SHA256};
use rustix::io::{read, retry_on_intr};
use sguard_sys::fs::failed;

use crate::{sha256, walk};

/// Signatures cover each byte of a listing, so any change to its form needs a new header.
const HEADER: &str = "sguard bundle listing 1\n";

pub(crate) fn digest(top: &Path) -> Result<String> {
    let mut text = Vec::new();
    let sum = match top.is_file() {
        true => sum_of(top)?,
        false => write(top, &mut text).map(|()| sha256(&text))?,
    };
    Ok(format!("sha256:{sum}"))
}

/// Writes a line for each entry, sorted by path: its type and mode, its path, and the checksum of
/// its content or the target of its link.
pub fn write(top: &Path, to: &mut impl Write) -> Result<()> {
    ensure!(walk::image_at(top)?.is_dir(), "a file needs no listing; sign it as it is");
    let folders = walk::folders(top, |dir, entries| {
        Vec::from_iter(entries.into_iter().map(|(name, found)| (dir.join(name), found)))
    });
    let mut entries = Vec::from_iter(folders?.into_iter().flatten());
    entries.sort_unstable_by(|one, other| one.0.cmp(&other.0));
    to.write_all(HEADER.as_bytes())?;
    for (path, found) in &entries {
        let escaped = |path: &Path| path.as_os_str().as_bytes().escape_ascii().to_string();
        let content = match found {
            _ if found.is_file() => sum_of(path)?,
            _ if found.is_symlink() => escaped(&path.read_link()?),
            _ => found.rdev().to_string(),
        };
        let name = escaped(path.strip_prefix(top).unwrap_or(path));
        writeln!(to, "{:06o}\t{name}\t{content}", found.mode())?;
    }
    Ok(())
}

fn sum_of(path: &Path) -> io::Result<String> {
    let file = File::open(path).map_err(failed("read", path))?;
    let (mut sum, mut buffer) = (Context::new(&SHA256), vec![0; 256 << 10]);
    loop {
        match retry_on_intr(|| read(&file, &mut buffer[..])).map_err(failed("read", path))? {
            0 => return Ok(hex::encode(sum.finish())),
            count => sum.update(&buffer[..count]),
        }
    }
}

#[cfg(test)]
mod tests {
    use std::fs;
    use std::os::unix::fs::{PermissionsExt, symlink};

    use super::*;

    /// Sites have signed listings of this form.
    const VERSION_1: &str = "sguard bundle listing 1
100644\tconfig.json\t44136fa355b3678a1146ad16f7e8649e94fb4fc21fe77e8310c060f61caaff8a
040755\trootfs\t0
120777\trootfs/a\\n\\xc3\\xa9\t../x\\ty
100644\trootfs.txt\te3b0c44298fc1c149afbf4c8996fb92427ae41e4649b934ca495991b7852b855
";

    #[test]
    fn a_bundles_digest_is_that_of_its_listing_wherever_it_lies() {
        let dir = tempfile::tempdir().unwrap();
        let path = |name| dir.path().join(name);
        fs::create_dir(path("rootfs")).unwrap();
        fs::write(path("config.json"), "{}").unwrap();
        fs::write(path("rootfs.txt"), "").unwrap();
        symlink("../x\ty", path("rootfs/a\né")).unwrap();
        for (name, mode) in [("rootfs", 0o755), ("config.json", 0o644), ("rootfs.txt", 0o644)] {
            fs::set_permissions(path(name), PermissionsExt::from_mode(mode)).unwrap();
        }
        let mut text = Vec::new();
        write(dir.path(), &mut text).unwrap();
        assert_eq!(String::from_utf8(text).unwrap(), VERSION_1);
        assert_eq!(digest(dir.path()).unwrap(), format!("sha256:{}", sha256(VERSION_1.as_bytes())));
    }
}
