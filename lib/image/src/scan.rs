//! Checks, at each use of an image on disk, who could change the image and whether it has changed.
//! It reads only metadata, and keeps only one checksum for each folder.

use std::ffi::OsStr;
use std::fs::{self, Metadata};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::{Result, bail, ensure};
use ring::digest::{Context, SHA256};
use sguard_sys::fs::{failed, read_regular};

use crate::{listing, walk};

/// The state of an image's files at one moment.
pub struct Scan {
    top: PathBuf,
    /// A checksum of all metadata. Any write changes it, as not even root can set a ctime.
    pub fingerprint: String,
    /// The first entry that a user other than root could change.
    writable: Option<PathBuf>,
}

impl Scan {
    pub fn of(top: &Path) -> Result<Self> {
        let (found, mut sum) = (walk::image_at(top)?, Context::new(&SHA256));
        add_metadata(&mut sum, top.as_os_str(), &found);
        let mut writable = is_writable_by_others(&found).then(|| top.to_owned());
        let folders = walk::folders(top, |dir, entries| {
            let mut sum = Context::new(&SHA256);
            entries.iter().for_each(|(name, it)| add_metadata(&mut sum, name, it));
            let writable = entries.iter().find(|(_, it)| is_writable_by_others(it));
            (sum.finish(), writable.map(|(name, _)| dir.join(name)))
        });
        for (folder_sum, its_writable) in folders? {
            sum.update(folder_sum.as_ref());
            writable = writable.or(its_writable);
        }
        Ok(Self { top: top.into(), fingerprint: hex::encode(sum.finish()), writable })
    }

    /// Also fails if the root or the configuration is outside the bundle, and so outside its digest.
    pub fn check_owners(&self) -> Result<()> {
        if let Some(path) = &self.writable {
            let remedy = "run chown -R root and chmod -R go-w on the image";
            bail!("{} is not root's alone; {remedy}", path.display());
        }
        if self.top.is_file() {
            return Ok(());
        }
        let config = self.top.join("config.json");
        let read = || io::Result::Ok(serde_json::from_slice(&read_regular(&config)?)?);
        let settings: serde_json::Value = read().map_err(failed("read", &config))?;
        let root = self.top.join(settings["root"]["path"].as_str().unwrap_or("rootfs"));
        // Slurm 22.05 takes `rootfs`, whatever the file says.
        let used = [root, self.top.join("rootfs"), config].into_iter();
        let outside = used.flat_map(fs::canonicalize).find(|path| !path.starts_with(&self.top));
        outside.map_or(Ok(()), |path| bail!("{} is outside the bundle", path.display()))
    }

    /// The image's digest. Fails if the image has changed since the scan.
    pub fn digest(&self) -> Result<String> {
        let digest = listing::digest(&self.top)?;
        let is_unchanged = Self::of(&self.top)?.fingerprint == self.fingerprint;
        ensure!(is_unchanged, "it changed while it was read");
        Ok(digest)
    }
}

fn is_writable_by_others(it: &Metadata) -> bool {
    it.uid() != 0 || it.mode() & 0o022 != 0 && !it.is_symlink()
}

fn add_metadata(sum: &mut Context, name: &OsStr, it: &Metadata) {
    sum.update(name.as_bytes());
    let numbers = [0, it.dev(), it.ino(), it.size(), it.ctime() as u64, it.ctime_nsec() as u64];
    sum.update(numbers.map(u64::to_le_bytes).as_flattened());
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::PermissionsExt;

    use super::*;

    const FILES: [&str; 3] = ["config.json", "rootfs/a/file", "rootfs/b/c/file"];

    fn bundle() -> tempfile::TempDir {
        let dir = tempfile::tempdir().unwrap();
        for path in FILES.map(|name| dir.path().join(name)) {
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, "{}").unwrap();
        }
        dir
    }

    #[test]
    fn a_change_at_any_depth_is_found() {
        for name in FILES {
            let dir = bundle();
            let before = Scan::of(dir.path()).unwrap();
            assert_eq!(before.digest().unwrap(), listing::digest(dir.path()).unwrap());
            fs::write(dir.path().join(name), "{ }").unwrap();
            assert!(before.digest().unwrap_err().to_string().contains("it changed"), "{name}");
        }
    }

    #[test]
    fn a_writable_file_at_any_depth_is_found() {
        for name in FILES {
            let dir = bundle();
            Scan::of(dir.path()).unwrap().check_owners().unwrap();
            let path = dir.path().join(name);
            fs::set_permissions(&path, PermissionsExt::from_mode(0o664)).unwrap();
            assert_eq!(Scan::of(dir.path()).unwrap().writable, Some(path));
        }
    }
}
