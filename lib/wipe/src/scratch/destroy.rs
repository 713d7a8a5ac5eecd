//! Makes a job's scratch unreadable. Every step is safe to take again, after a crash at any point.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};
use std::{fmt, io, thread};

use serde::Serialize;
use sguard_sys::fs::{failed, if_present};
use sguard_sys::fscrypt::{self, KeyId, KeyStatus};
use sguard_types::ScratchMethod;
use sguard_types::text::listed;

use super::overwrite::{self, Overwritten};
use super::volume::Volume;
use super::{Holder, Make, ScratchDir, remove, shed, unmount};
use crate::strays;

/// How long the last processes get to let go of their files.
const BUSY_TIMEOUT: Duration = Duration::from_secs(5);

/// What became of a job's scratch. `already_absent` is true after a reboot, or when an earlier try
/// got this far.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[serde(tag = "method", rename_all = "kebab-case")]
pub enum Destroyed {
    /// The kernel confirmed that the key is gone.
    FscryptKeyRemoval {
        key: Option<KeyId>,
        already_absent: bool,
    },
    /// The kernel confirmed that the mapping, which alone held the key, is gone.
    DmCryptKeyRemoval {
        already_absent: bool,
    },
    /// The kernel confirmed that the file system held nothing more.
    MemoryFreed {
        already_absent: bool,
    },
    OverwriteBestEffort(Overwritten),
    /// The files were deleted. Their content may well be on the disk still.
    Unlink,
}

impl fmt::Display for Destroyed {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::FscryptKeyRemoval { already_absent, .. }
            | Self::DmCryptKeyRemoval { already_absent } => match already_absent {
                true => "scratch key already gone",
                false => "scratch key destroyed",
            },
            Self::MemoryFreed { already_absent: true } => "scratch in memory already gone",
            Self::MemoryFreed { .. } => "scratch in memory freed",
            Self::OverwriteBestEffort(_) => "scratch overwritten, as a best effort",
            Self::Unlink => "scratch deleted, not wiped",
        })
    }
}

pub trait Destroy: Sized {
    fn destroy(&self) -> io::Result<Destroyed>;
    fn is_of_earlier_boot(&self) -> io::Result<bool>;
    fn remains(&self) -> Option<PathBuf>;
    fn empty_remains(&self) -> io::Result<()>;
    fn abandon(&self);
    fn remove_key(&self, deadline: Instant) -> io::Result<Destroyed>;
    fn overwrite(&self, bulk: &Path) -> io::Result<Overwritten>;
    fn until(&self, deadline: Instant, attempt: impl Fn() -> io::Result<bool>) -> io::Result<()>;
}

impl Destroy for ScratchDir {
    /// What it leaves on the disk is unreadable, and named by [`Self::remains`].
    fn destroy(&self) -> io::Result<Destroyed> {
        let deadline = Instant::now() + BUSY_TIMEOUT;
        self.link.as_deref().map_or(Ok(()), remove::tree)?;
        // Its owner can have mounted something on plain scratch too.
        let unmount = if self.holder.is_some() { unmount::for_good } else { unmount::unless_busy };
        self.until(deadline, || unmount(&self.path))?;
        if self.encrypted {
            shed::large_files(&self.data());
        }
        let volume = self.volume();
        let already_absent = !volume.as_ref().map_or(Ok(true), Volume::is_open)?;
        let close = || self.until(deadline, || volume.as_ref().map_or(Ok(true), Volume::close));
        let bulk = || volume.as_ref().map_or(self.data(), Volume::image);
        let destroyed = match self.method() {
            // No key outlasts a boot, and the disk need not be mounted yet.
            Some(ScratchMethod::Fscrypt) if self.is_of_earlier_boot()? => {
                Destroyed::FscryptKeyRemoval { key: self.key, already_absent: true }
            }
            Some(ScratchMethod::Fscrypt) => self.remove_key(deadline)?,
            Some(ScratchMethod::FscryptImage) => {
                // A file system takes its keys with it, also one whose writes have failed.
                if volume.as_ref().map_or(Ok(false), Volume::is_mounted)? {
                    let _ = self.remove_key(deadline);
                }
                close().map(|()| Destroyed::FscryptKeyRemoval { key: self.key, already_absent })?
            }
            Some(ScratchMethod::DmCrypt) => {
                close().map(|()| Destroyed::DmCryptKeyRemoval { already_absent })?
            }
            Some(ScratchMethod::Memory) => {
                close().map(|()| Destroyed::MemoryFreed { already_absent })?
            }
            Some(ScratchMethod::Overwrite) => close()
                .and_then(|()| self.overwrite(&bulk()))
                .map(Destroyed::OverwriteBestEffort)?,
            None => close().and_then(|()| remove::tree(&bulk())).map(|()| Destroyed::Unlink)?,
        };
        // With no holder, its name is the one that a later run could get.
        self.holder.as_ref().map_or_else(|| remove::tree(&self.path), |_| Ok(()))?;
        Ok(destroyed)
    }

    fn is_of_earlier_boot(&self) -> io::Result<bool> {
        self.holder.as_ref().map_or(Ok(false), |holder| Ok(holder.boot != super::boot_id()?))
    }

    fn remains(&self) -> Option<PathBuf> {
        let holder = self.holder.as_ref()?;
        let path = self.volume().map_or(holder.path.clone(), |volume| volume.image());
        let is_on_disk = self.method().is_some_and(|method| method != ScratchMethod::Memory);
        // One that was made is there, even if its disk is not.
        ((is_on_disk && holder.is_made) || path.exists()).then_some(path)
    }

    /// After [`Self::destroy`]: frees the disk, and leaves what another try expects to find.
    fn empty_remains(&self) -> io::Result<()> {
        match self.volume() {
            Some(_) => self.remains().map_or(Ok(()), |image| File::create(image).map(drop)),
            None => remove::tree(&self.data()),
        }
    }

    /// Puts scratch that cannot be destroyed out of reach of all but those who hold it open.
    fn abandon(&self) {
        let volume = self.volume();
        let _ = self.remove_key(Instant::now());
        for point in [&self.path].into_iter().chain(volume.as_ref().map(|volume| &volume.point)) {
            let _ = point.canonicalize().and_then(|point| unmount::detach(&point));
            let _ = fs::remove_dir(point);
        }
        let _ = volume.map(|volume| volume.unmap());
    }

    fn remove_key(&self, deadline: Instant) -> io::Result<Destroyed> {
        let data = self.data();
        // A key that was never added reads as absent too, so make sure that this is the right one.
        // And a prolog that was killed has not recorded its key.
        let found = match File::open(&data).and_then(|dir| fscrypt::key_of(&dir)) {
            Err(_) if self.key.is_none() => None,
            found => if_present(found).map_err(failed("find the key of", &data))?,
        };
        if self.key.zip(found).is_some_and(|(recorded, found)| recorded != found) {
            return Err(io::Error::other(format!("{} has another key", data.display())));
        }
        let (Some(key), Some(keyring)) = (self.key.or(found), self.keyring()) else {
            return Ok(Destroyed::FscryptKeyRemoval { key: None, already_absent: true });
        };
        let keyring = File::open(&keyring).map_err(failed("open", &keyring))?;
        let is_absent = || {
            let status =
                fscrypt::key_status(&keyring, key).map_err(failed("find the key of", &data));
            status.map(|status| status == KeyStatus::Absent)
        };
        let already_absent = is_absent()?;
        // Removal reports success even while open files keep the key alive, and an error if anybody's
        // write to the disk has failed. Only the status counts.
        self.until(deadline, || {
            let removed =
                fscrypt::remove_key(&keyring, key).map_err(failed("remove the key of", &data));
            Ok(is_absent()? || removed.and_then(|()| unmount::all_within(&data)).map(|()| false)?)
        })?;
        Ok(Destroyed::FscryptKeyRemoval { key: Some(key), already_absent })
    }

    fn overwrite(&self, bulk: &Path) -> io::Result<Overwritten> {
        let is_lost = |holder: &Holder| holder.is_made && !holder.path.exists();
        match (bulk.try_exists()?, self.holder.as_ref().is_some_and(is_lost)) {
            (true, _) => unmount::all_within(bulk).and_then(|()| overwrite::tree(bulk)),
            (false, false) => Ok(Overwritten::default()),
            (false, true) => {
                Err(io::Error::other(format!("{} is missing; mount its disk", bulk.display())))
            }
        }
    }

    /// There is always a second try, as the first can take long and still find files in use.
    fn until(&self, deadline: Instant, attempt: impl Fn() -> io::Result<bool>) -> io::Result<()> {
        let mut is_last = false;
        while !attempt()? {
            if is_last {
                let who = match &strays::users_of(&self.path)[..] {
                    [] => "a process".into(),
                    some => format!("process {}", listed(some.iter().map(i32::to_string))),
                };
                let path = self.path.display();
                return Err(io::Error::other(format!("{who} still has files open in {path}")));
            }
            is_last = Instant::now() >= deadline;
            thread::sleep(Duration::from_millis(20));
        }
        Ok(())
    }
}
