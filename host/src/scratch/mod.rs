//! A job's scratch directory, plain or under a key that only the kernel holds.

#[allow(unsafe_code)]
mod fscrypt;
mod remove;

use std::fs::{self, DirBuilder, File};
use std::os::unix::fs::{DirBuilderExt, chown, symlink};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};
use std::{io, thread};

use nix::errno::Errno;
use nix::mount::{MntFlags, MsFlags, mount, umount2};
use serde::{Deserialize, Serialize};
use sguard_slurm::Run;

pub use self::fscrypt::KeyId;
use self::fscrypt::KeyStatus;
use crate::files::{check_trusted, ensure_dir, failed, if_present};

/// How long the job's last processes get to let go of their files.
const BUSY_TIMEOUT: Duration = Duration::from_secs(5);

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ScratchDir {
    pub path: PathBuf,
    pub encrypted: bool,
    /// Set once the directory is encrypted, and always before the job may use it.
    pub key: Option<KeyId>,
    /// For a confined job, `path` stays root's, so that its user cannot get in from outside the job.
    /// The job has a directory within it, which it finds here. So does root, through a symlink.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub link: Option<PathBuf>,
}

/// What became of a job's scratch.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[serde(tag = "method", rename_all = "kebab-case")]
pub enum Destroyed {
    /// The kernel confirmed that the key is gone.
    FscryptKeyRemoval {
        key: KeyId,
        /// As after a reboot, or when an earlier try got this far.
        already_absent: bool,
        /// Why files, unreadable now, are still on the disk.
        #[serde(skip_serializing_if = "Option::is_none")]
        ciphertext_left: Option<String>,
    },
    /// The files were deleted. Their content may well be on the disk still.
    Unlink,
}

impl ScratchDir {
    /// Fails unless the scratch can be made, and makes only the directory above it.
    pub fn plan(root: &Path, run: Run, encrypted: bool) -> io::Result<Self> {
        ensure_dir(root, 0o711)?;
        probe(root, encrypted)?;
        Ok(Self { path: root.join(run.to_string()), encrypted, key: None, link: None })
    }

    #[must_use]
    pub fn private(self) -> Self {
        let mut path = self.path.clone().into_os_string();
        path.push(".private");
        Self { path: path.into(), link: Some(self.path), ..self }
    }

    pub fn for_job(&self) -> &Path {
        self.link.as_ref().unwrap_or(&self.path)
    }

    pub(crate) fn root(&self) -> &Path {
        self.path.parent().unwrap_or(Path::new("/"))
    }

    /// After a failure, [`Self::destroy`] removes what was made.
    pub fn create(&mut self, uid: u32, gid: u32) -> io::Result<()> {
        // Job ids wrap round, and ciphertext that could not be deleted may still have the name.
        remove::tree(&self.path)?;
        DirBuilder::new().mode(0o700).create(&self.path).map_err(failed("make", &self.path))?;
        if self.encrypted {
            let root = File::open(self.root())?;
            let key = fscrypt::add_random_key(&root).map_err(cannot_encrypt(self.root()))?;
            File::open(&self.path)
                .and_then(|dir| fscrypt::encrypt(&dir, key))
                .inspect_err(|_| drop(fscrypt::remove_key(&root, key)))
                .map_err(failed("encrypt", &self.path))?;
            self.key = Some(key);
            if fscrypt::key_status(&root, key)? != KeyStatus::Present {
                return Err(io::Error::other("the kernel did not keep the scratch key"));
            }
        }
        if let Some(link) = &self.link {
            let own = self.path.join("scratch");
            ensure_dir(&own, 0o700)?;
            chown(&own, Some(uid), Some(gid)).map_err(failed("hand over", &own))?;
            remove::tree(link)?;
            return symlink(own, link).map_err(failed("make", link));
        }
        chown(&self.path, Some(uid), Some(gid)).map_err(failed("hand over", &self.path))?;
        if !self.encrypted {
            return Ok(());
        }
        // As a mount of its own it makes `mv` copy. A file renamed out would die with the key.
        mount(Some(&self.path), &self.path, None::<&str>, MsFlags::MS_BIND, None::<&str>)
            .map_err(failed("mount", &self.path))
    }

    /// Safe to call again after a failure, or after a crash at any point.
    pub fn destroy(&self) -> io::Result<Destroyed> {
        self.link.as_deref().map_or(Ok(()), remove::tree)?;
        let deadline = Instant::now() + BUSY_TIMEOUT;
        self.retry_while_busy(deadline, || match umount2(&self.path, MntFlags::UMOUNT_NOFOLLOW) {
            Ok(()) | Err(Errno::EINVAL | Errno::ENOENT) => Ok(true),
            Err(Errno::EBUSY) => Ok(false),
            Err(error) => Err(failed("unmount", &self.path)(error)),
        })?;
        let Some(key) = self.key else {
            return remove::tree(&self.path).map(|()| Destroyed::Unlink);
        };

        // A key that was never added reads as absent too, so make sure that this is the right one.
        let found = if_present(File::open(&self.path).and_then(|dir| fscrypt::key_of(&dir)));
        if found.map_err(failed("find the key of", &self.path))?.is_some_and(|found| found != key) {
            return Err(io::Error::other(format!("{} has another key", self.path.display())));
        }
        let root = File::open(self.root()).map_err(failed("open", self.root()))?;
        let status = || fscrypt::key_status(&root, key).map_err(cannot_encrypt(self.root()));
        let already_absent = status()? == KeyStatus::Absent;
        // Removal reports success even while open files keep the key alive. Only the status counts.
        self.retry_while_busy(deadline, || {
            fscrypt::remove_key(&root, key).map_err(failed("remove the key of", &self.path))?;
            Ok(status()? == KeyStatus::Absent)
        })?;
        let ciphertext_left = remove::tree(&self.path).err().map(|error| error.to_string());
        Ok(Destroyed::FscryptKeyRemoval { key, already_absent, ciphertext_left })
    }

    fn retry_while_busy(
        &self,
        deadline: Instant,
        mut attempt: impl FnMut() -> io::Result<bool>,
    ) -> io::Result<()> {
        while !attempt()? {
            if Instant::now() >= deadline {
                let path = self.path.display();
                return Err(io::Error::other(format!("a process still has files open in {path}")));
            }
            thread::sleep(Duration::from_millis(20));
        }
        Ok(())
    }
}

/// Fails unless scratch can be made under `root`. Makes nothing.
pub fn probe(root: &Path, encrypted: bool) -> io::Result<()> {
    let existing = root.ancestors().find(|dir| fs::exists(dir).unwrap_or(true)).unwrap_or(root);
    if existing == root {
        check_trusted(root, None)?;
    }
    if encrypted {
        let dir = File::open(existing).map_err(failed("open", existing))?;
        // A file system without the feature answers any question about a policy with an error
        // of its own; one with the feature says only that this directory has no policy.
        match fscrypt::key_of(&dir) {
            Err(error) if error.raw_os_error() == Some(libc::ENODATA) => {}
            Err(error) => return Err(cannot_encrypt(root)(error)),
            Ok(_) => {
                return Err(io::Error::other(format!("{} is encrypted itself", root.display())));
            }
        }
    }
    Ok(())
}

fn cannot_encrypt(root: &Path) -> impl Fn(io::Error) -> io::Error {
    move |error| {
        io::Error::other(format!(
            "the file system of {} cannot encrypt ({error}); it must be ext4 with the \"encrypt\" feature",
            root.display()
        ))
    }
}
