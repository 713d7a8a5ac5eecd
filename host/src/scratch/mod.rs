//! A job's scratch: where its parts lie, and how it is made.
//!
//! Plain scratch is a directory. Any other is the directory `data` within a holder that only root
//! can enter, and is mounted where the job finds it. The holder can be a volume.

mod destroy;
#[allow(unsafe_code)]
mod fscrypt;
#[allow(unsafe_code)]
pub mod loop_device;
mod overwrite;
pub mod remove;
mod reserve;
mod shed;
mod unmount;
mod volume;
mod walk;

use std::fs::{self, DirBuilder, File};
use std::io;
use std::os::unix::fs::{DirBuilderExt, chown, symlink};
use std::path::{Path, PathBuf};

use nix::mount::{MsFlags, mount};
use serde::{Deserialize, Serialize};
use sguard_policy::{Scratch, ScratchMethod, ScratchSettings, Size};
use sguard_slurm::Run;

pub use self::destroy::Destroyed;
pub use self::fscrypt::KeyId;
use self::fscrypt::KeyStatus;
use self::volume::{Kind, Volume};
use crate::files::{check_trusted, ensure_dir, failed};

const DATA: &str = "data";

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ScratchDir {
    pub path: PathBuf,
    pub encrypted: bool,
    /// With fscrypt: set once the directory is encrypted, and always before the job may use it.
    pub key: Option<KeyId>,
    /// For a confined job, `path` stays root's, so that its user cannot get in from outside the job.
    /// The job has a directory within it, which it finds here. So does root, through a symlink.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub link: Option<PathBuf>,
    /// Without one the files lie in `path` itself, as they always do in records before version 3.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub holder: Option<Holder>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Holder {
    /// Its name has a random part: it outlasts the run, and job ids come round again.
    path: PathBuf,
    /// `None` for plain scratch, which has a holder only to have a limit.
    method: Option<ScratchMethod>,
    max_bytes: Option<Size>,
    is_made: bool,
    /// The kernel's id for the boot in which it was made.
    boot: String,
    /// Why the node took no better method.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    passed_over: Vec<String>,
}

/// What a class asks of a node's scratch.
#[derive(Clone, Copy)]
pub struct Wanted<'a> {
    pub settings: &'a ScratchSettings,
    pub kind: Scratch,
    pub limit: Option<Size>,
}

impl Wanted<'_> {
    /// The ways to make it, best first; an error for each that the node plainly lacks. Makes nothing.
    pub fn ways(self) -> io::Result<Vec<io::Result<Option<ScratchMethod>>>> {
        let root = &self.settings.path;
        let existing = root.ancestors().find(|dir| fs::exists(dir).unwrap_or(true)).unwrap_or(root);
        if existing == root {
            check_trusted(root, None)?;
        }
        let methods = match self.kind {
            Scratch::None | Scratch::Plain => vec![None],
            kind => self.settings.methods_for(kind, self.limit).into_iter().map(Some).collect(),
        };
        let probe = |method| {
            let probed = match volume_kind(method, self.limit) {
                Some(kind) => kind.probe(),
                None if method == Some(ScratchMethod::Fscrypt) => fscrypt::probe(existing),
                None => Ok(()),
            };
            probed.map(|()| method).map_err(|error| of_method(method, &error))
        };
        Ok(methods.into_iter().map(probe).collect())
    }

    /// Makes only the directory that all scratch lies in.
    pub fn plan(
        self,
        run: Run,
        method: Option<ScratchMethod>,
        passed_over: &[String],
    ) -> io::Result<ScratchDir> {
        ensure_dir(&self.settings.path, 0o711)?;
        let path = self.settings.path.join(run.to_string());
        let random = sguard_audit::random::<8>()?;
        let boot = boot_id()?;
        let holder = (method.is_some() || self.limit.is_some()).then(|| Holder {
            path: with_suffix(&path, &format!("-{}", hex::encode(random))),
            method,
            max_bytes: self.limit,
            is_made: false,
            boot,
            passed_over: passed_over.into(),
        });
        let encrypted = method.is_some_and(|method| method.gives() == Scratch::Encrypted);
        Ok(ScratchDir { path, encrypted, key: None, link: None, holder })
    }

    /// The error for a node on which each way has failed, as `failures` tell.
    pub fn unmet(self, failures: &[String]) -> io::Error {
        io::Error::other(match failures {
            [] => format!("no method under [scratch] gives \"{}\" of that size", self.kind.name()),
            some => some.join("; "),
        })
    }
}

fn boot_id() -> io::Result<String> {
    let file = Path::new("/proc/sys/kernel/random/boot_id");
    Ok(fs::read_to_string(file).map_err(failed("read", file))?.trim().to_owned())
}

fn of_method(method: Option<ScratchMethod>, error: &io::Error) -> io::Error {
    io::Error::other(format!("{}: {error}", method.map_or("plain", ScratchMethod::name)))
}

fn volume_kind(method: Option<ScratchMethod>, limit: Option<Size>) -> Option<Kind> {
    match method {
        Some(ScratchMethod::Fscrypt) => None,
        Some(ScratchMethod::FscryptImage) => Some(Kind::FscryptImage),
        Some(ScratchMethod::DmCrypt) => Some(Kind::CryptImage),
        Some(ScratchMethod::Memory) => Some(Kind::Memory),
        Some(ScratchMethod::Overwrite) | None => limit.map(|_| Kind::Image),
    }
}

fn with_suffix(path: &Path, suffix: &str) -> PathBuf {
    let mut text = path.as_os_str().to_owned();
    text.push(suffix);
    text.into()
}

impl ScratchDir {
    #[must_use]
    pub fn private(self) -> Self {
        Self { path: with_suffix(&self.path, ".private"), link: Some(self.path), ..self }
    }

    pub fn for_job(&self) -> &Path {
        self.link.as_ref().unwrap_or(&self.path)
    }

    /// `None` for plain scratch.
    pub fn method(&self) -> Option<ScratchMethod> {
        let without_holder = self.encrypted.then_some(ScratchMethod::Fscrypt);
        self.holder.as_ref().map_or(without_holder, |holder| holder.method)
    }

    pub fn limit(&self) -> Option<Size> {
        self.holder.as_ref()?.max_bytes
    }

    pub(crate) fn root(&self) -> &Path {
        self.path.parent().unwrap_or(Path::new("/"))
    }

    fn data(&self) -> PathBuf {
        self.holder.as_ref().map_or(self.path.clone(), |holder| holder.path.join(DATA))
    }

    fn volume(&self) -> Option<Volume> {
        let point = self.holder.as_ref()?.path.clone();
        Some(Volume { kind: volume_kind(self.method(), self.limit())?, point })
    }

    /// A directory on the file system that has the fscrypt key, and not itself under that key.
    fn keyring(&self) -> Option<PathBuf> {
        match self.method()? {
            ScratchMethod::Fscrypt => Some(self.root().into()),
            ScratchMethod::FscryptImage => self.volume().map(|volume| volume.point),
            _ => None,
        }
    }

    /// `is_alone` if the job has the node to itself. After a failure, [`Self::destroy`] removes
    /// what was made.
    pub fn create(&mut self, uid: u32, gid: u32, is_alone: bool) -> io::Result<()> {
        self.make(uid, gid, is_alone).map_err(|error| of_method(self.method(), &error))?;
        self.holder.iter_mut().for_each(|holder| holder.is_made = true);
        Ok(())
    }

    fn make(&mut self, uid: u32, gid: u32, is_alone: bool) -> io::Result<()> {
        let make_dir =
            |dir: &Path| DirBuilder::new().mode(0o700).create(dir).map_err(failed("make", dir));
        // Job ids wrap round, and what could not be deleted may still have the name.
        remove::tree(&self.path)?;
        make_dir(&self.path)?;
        if let Some(holder) = &self.holder {
            let data = self.data();
            make_dir(&holder.path)?;
            self.volume().map_or(Ok(()), |volume| volume.create(holder.max_bytes, is_alone))?;
            make_dir(&data)?;
            self.key = self.keyring().map(|keyring| encrypt(&keyring, &data)).transpose()?;
            // As a mount of its own it makes `mv` copy. A file renamed out would die with the key.
            mount(Some(&data), &self.path, None::<&str>, MsFlags::MS_BIND, None::<&str>)
                .map_err(failed("mount", &self.path))?;
        }
        let mut own = self.path.clone();
        if let Some(link) = &self.link {
            own.push("scratch");
            make_dir(&own)?;
            remove::tree(link)?;
            symlink(&own, link).map_err(failed("make", link))?;
        }
        chown(&own, Some(uid), Some(gid)).map_err(failed("hand over", &own))
    }
}

fn encrypt(keyring: &Path, dir: &Path) -> io::Result<KeyId> {
    let encrypt = || {
        let keyring = File::open(keyring)?;
        let key = fscrypt::add_random_key(&keyring)?;
        (File::open(dir).and_then(|dir| fscrypt::encrypt(&dir, key)))
            .inspect_err(|_| drop(fscrypt::remove_key(&keyring, key)))?;
        match fscrypt::key_status(&keyring, key)? {
            KeyStatus::Present => Ok(key),
            _ => Err(io::Error::other("the kernel did not keep the key")),
        }
    };
    encrypt().map_err(failed("encrypt", dir))
}
