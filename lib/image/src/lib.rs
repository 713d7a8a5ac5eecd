//! Checks a container on the node that is to run it.
//!
//! Slurm and pyxis open an image by its name after the check, and offer no way to hand them another.
//! So an image on disk counts only if nobody but root can change it, or what its name leads to.

#![forbid(unsafe_code)]

pub mod listing;
mod memory;
mod signature;
mod survey;
mod walk;

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::{fs, io};

use serde::Serialize;
use sguard_state::files::check_trusted;
use sguard_sys::fs::failed;
use sguard_types::{Container, Image, ImageFault, ImageRules, ImageSettings};

use crate::signature::Subject;
use crate::survey::Survey;

/// Beside an image on disk, cosign's bundle has the image's name and this.
pub const SIGNATURE_ENDING: &str = ".sigstore.json";

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Approved {
    /// One that the site has chosen: a user could type anything, so of an unsigned image in a
    /// registry it is only the entry of `registries`.
    pub image: String,
    pub digest: String,
    /// The one that has signed it.
    pub key: Option<PathBuf>,
    #[serde(skip)]
    file: Option<(PathBuf, (u64, u64))>,
}

#[derive(Debug)]
pub struct Refused {
    /// Fit for a record: it names nothing that a user has typed.
    pub cause: String,
    /// For the user alone.
    pub remedy: String,
    pub digest: Option<String>,
}

impl Refused {
    fn by_rule(rules: &ImageRules, fault: ImageFault) -> Self {
        Self { cause: fault.to_string(), remedy: rules.remedy(fault), digest: None }
    }

    /// For what only an admin can mend.
    pub fn because(cause: &str, detail: impl std::fmt::Display) -> Self {
        let remedy = format!("{detail}; check the image's name, or ask your admin");
        Self { cause: cause.into(), remedy, digest: None }
    }
}

pub fn check(
    container: &Container,
    rules: &ImageRules,
    settings: &ImageSettings,
) -> Result<Approved, Refused> {
    match rules.judge(container).map_err(|fault| Refused::by_rule(rules, fault))? {
        Image::InRegistry { listed, name, digest } => {
            let key = signature::verify(Subject::InRegistry(&name), &digest, rules, settings)?;
            let image = if key.is_some() { name } else { listed.into() };
            Ok(Approved { image, digest, key, file: None })
        }
        Image::OnDisk(path) if path.is_dir() && matches!(container, Container::Image(_)) => {
            Err(Refused::because("the image is a folder", "a bundle goes with --container"))
        }
        Image::OnDisk(path) => on_disk(&path, rules, settings),
    }
}

fn on_disk(path: &Path, rules: &ImageRules, settings: &ImageSettings) -> Result<Approved, Refused> {
    let unread = |error| Refused::because("the image cannot be read", error);
    let unsafe_place = |error| Refused::because("others than root could change the image", error);
    let real = path.canonicalize().map_err(failed("find", path)).map_err(unread)?;
    if !rules.folders.iter().flat_map(fs::canonicalize).any(|dir| real.starts_with(dir)) {
        return Err(Refused::by_rule(rules, ImageFault::OtherFolder));
    }
    let identity = guarded_identity(path).map_err(unsafe_place)?;
    let survey = Survey::of(&real).map_err(unread)?;
    survey.check_owners().map_err(unsafe_place)?;
    let digest = memory::recall(&survey.fingerprint, None, || survey.digest()).map_err(unread)?;

    let mut bundle = real.clone().into_os_string();
    bundle.push(SIGNATURE_ENDING);
    let key = signature::verify(Subject::OnDisk(bundle.as_ref()), &digest, rules, settings)?;
    Ok(Approved {
        image: real.display().to_string(),
        digest,
        key,
        file: Some((path.into(), identity)),
    })
}

fn guarded_identity(path: &Path) -> io::Result<(u64, u64)> {
    check_trusted(path, None)?;
    fs::metadata(path).map(|found| (found.dev(), found.ino()))
}

impl Approved {
    /// Fails unless its name leads to the same file from here, as a job's view can have another there.
    pub fn check_in_view(&self) -> Result<(), Refused> {
        let cause = "the job would find something else under the image's name";
        let Some((path, identity)) = &self.file else { return Ok(()) };
        match guarded_identity(path) {
            Ok(found) if found == *identity => Ok(()),
            Ok(_) => Err(Refused::because(cause, "it lies under a store or the job's own files")),
            Err(error) => Err(Refused::because(cause, error)),
        }
    }
}

fn sha256(bytes: &[u8]) -> String {
    hex::encode(ring::digest::digest(&ring::digest::SHA256, bytes))
}
