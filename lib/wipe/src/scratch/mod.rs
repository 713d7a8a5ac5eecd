//! A job's scratch: where its parts lie, and how it is made.
//!
//! Plain scratch is a directory. Any other is the directory `data` within a holder that only root
//! can enter, and is mounted where the job finds it. The holder can be a volume.

mod destroy;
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
use sguard_policy::ScratchSettings;
use sguard_state::scratch::{Holder, ScratchDir};
use sguard_types::{Run, Scratch, ScratchMethod, Size};

pub use self::destroy::{Destroy, Destroyed};
use self::volume::{Kind, Volume};
use sguard_state::files::check_trusted;
use sguard_sys::fs::{ensure_dir, failed};
use sguard_sys::fscrypt::{self, KeyId, KeyStatus};

const DATA: &str = "data";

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
        let random = sguard_sys::random::<8>()?;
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

pub trait Make: Sized {
    fn private(self) -> Self;
    fn data(&self) -> PathBuf;
    fn volume(&self) -> Option<Volume>;
    fn keyring(&self) -> Option<PathBuf>;
    fn create(&mut self, uid: u32, gid: u32, is_alone: bool) -> io::Result<()>;
    fn make(&mut self, uid: u32, gid: u32, is_alone: bool) -> io::Result<()>;
}

impl Make for ScratchDir {
    fn private(self) -> Self {
        Self { path: with_suffix(&self.path, ".private"), link: Some(self.path), ..self }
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
    fn create(&mut self, uid: u32, gid: u32, is_alone: bool) -> io::Result<()> {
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
