//! What each use of an image on disk asks afresh: who could change it, and whether it has changed.
//! It reads no file's content, and keeps only a sum of each folder.

use std::ffi::OsStr;
use std::fs::{self, Metadata};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use ring::digest::{Context, SHA256};
use sguard_sys::fs::failed;

use crate::{listing, walk};

pub struct Survey {
    top: PathBuf,
    /// It changes with any write, as not even root can set a file's time of change.
    pub fingerprint: String,
    /// The first entry that is not root's alone.
    open: Option<PathBuf>,
}

impl Survey {
    pub fn of(top: &Path) -> io::Result<Self> {
        let (found, mut sum) = (walk::image_at(top)?, Context::new(&SHA256));
        add_marks(&mut sum, top.as_os_str(), &found);
        let mut open = is_open(&found).then(|| top.to_owned());
        let folders = walk::folders(top, |dir, entries| {
            let mut sum = Context::new(&SHA256);
            entries.iter().for_each(|(name, it)| add_marks(&mut sum, name, it));
            let open = entries.iter().find(|(_, it)| is_open(it)).map(|(name, _)| dir.join(name));
            (sum.finish(), open)
        });
        for (its_sum, its_open) in folders? {
            sum.update(its_sum.as_ref());
            open = open.or(its_open);
        }
        Ok(Self { top: top.into(), fingerprint: hex::encode(sum.finish()), open })
    }

    pub fn check_owners(&self) -> io::Result<()> {
        if let Some(path) = &self.open {
            let remedy = "run chown -R root and chmod -R go-w on the image";
            let cause = format!("{} is not root's alone; {remedy}", path.display());
            return Err(io::Error::other(cause));
        }
        if self.top.is_file() { Ok(()) } else { self.check_root() }
    }

    /// What lies outside the bundle is in no digest.
    fn check_root(&self) -> io::Result<()> {
        let config = self.top.join("config.json");
        let read = || io::Result::Ok(serde_json::from_slice(&fs::read(&config)?)?);
        let settings: serde_json::Value = read().map_err(failed("read", &config))?;
        let root = self.top.join(settings["root"]["path"].as_str().unwrap_or("rootfs"));
        // Slurm 22.05 takes `rootfs`, whatever the file says.
        let used = [root, self.top.join("rootfs"), config].into_iter();
        match used.flat_map(fs::canonicalize).find(|path| !path.starts_with(&self.top)) {
            Some(path) => {
                Err(io::Error::other(format!("{} is outside the bundle", path.display())))
            }
            None => Ok(()),
        }
    }

    /// Of the image as it was surveyed.
    pub fn digest(&self) -> io::Result<String> {
        let digest = listing::digest(&self.top)?;
        match Self::of(&self.top)?.fingerprint == self.fingerprint {
            true => Ok(digest),
            false => Err(io::Error::other("it changed while it was read")),
        }
    }
}

fn is_open(it: &Metadata) -> bool {
    it.uid() != 0 || it.mode() & 0o022 != 0 && !it.is_symlink()
}

fn add_marks(sum: &mut Context, name: &OsStr, it: &Metadata) {
    sum.update(name.as_bytes());
    let marks = [0, it.dev(), it.ino(), it.size(), it.ctime() as u64, it.ctime_nsec() as u64];
    sum.update(marks.map(u64::to_le_bytes).as_flattened());
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::PermissionsExt;

    use super::*;

    #[test]
    fn a_change_at_any_depth_shows_and_so_does_an_open_file() {
        for name in ["config.json", "rootfs/a/file", "rootfs/b/c/file"] {
            let dir = tempfile::tempdir().unwrap();
            let path = dir.path().join(name);
            for inner in ["rootfs/a", "rootfs/b/c"] {
                fs::create_dir_all(dir.path().join(inner)).unwrap();
                fs::write(dir.path().join(inner).join("file"), "").unwrap();
            }
            fs::write(dir.path().join("config.json"), "{}").unwrap();
            let before = Survey::of(dir.path()).unwrap();
            assert_eq!(before.digest().unwrap(), listing::digest(dir.path()).unwrap());
            before.check_owners().unwrap();

            fs::write(&path, "{ }").unwrap();
            assert_eq!(before.digest().unwrap_err().to_string(), "it changed while it was read");
            fs::set_permissions(&path, PermissionsExt::from_mode(0o664)).unwrap();
            assert_eq!(Survey::of(dir.path()).unwrap().open, Some(path));
        }
    }
}
