//! Checks a container on the node that is to run it.
//!
//! Slurm and pyxis open an image by its path after the check, and cannot be handed an open file. So
//! an image on disk is approved only if root alone can change it and its parent directories.

#![forbid(unsafe_code)]

mod cache;
pub mod listing;
mod scan;
mod signature;
mod walk;

use std::fmt::Display;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::{fs, io};

use serde::Serialize;
use sguard_state::files::check_trusted;
use sguard_sys::fs::failed;
use sguard_types::{Container, Image, ImageFault, ImageRules, ImageSettings};

use crate::scan::Scan;
use crate::signature::Subject;

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Approved {
    /// A name that the site has chosen, and so is safe to record. For an unsigned image in a
    /// registry it is only the entry of `registries`, as a user could type anything after that.
    pub image: String,
    pub digest: String,
    /// The key that signed the image.
    pub key: Option<PathBuf>,
    #[serde(skip)]
    file: Option<(PathBuf, (u64, u64))>,
}

/// Why a job may not run an image.
#[derive(Debug, Serialize)]
pub struct Refused {
    /// Safe to record, because it has nothing that a user typed.
    pub cause: String,
    /// Shown only to the user.
    pub remedy: String,
    pub digest: Option<String>,
}

impl Refused {
    fn by_rule(rules: &ImageRules, fault: ImageFault) -> Self {
        Self { cause: fault.to_string(), remedy: rules.remedy(fault), digest: None }
    }

    /// A refusal whose cause only an admin can fix.
    pub fn because(cause: &str, detail: impl Display) -> Self {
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
    let real = path.canonicalize().map_err(failed("find", path)).map_err(unreadable)?;
    if !rules.folders.iter().flat_map(fs::canonicalize).any(|dir| real.starts_with(dir)) {
        return Err(Refused::by_rule(rules, ImageFault::OtherFolder));
    }
    let identity = trusted_inode(path).map_err(untrusted)?;
    let scan = Scan::of(&real).map_err(unreadable)?;
    scan.check_owners().map_err(untrusted)?;
    let digest = cache::get_or_compute(&scan.fingerprint, cache::LONGEST_AGE, || scan.digest())
        .map_err(unreadable)?;

    // The signature is a cosign bundle beside the image.
    let mut bundle = real.clone().into_os_string();
    bundle.push(".sigstore.json");
    let key = signature::verify(Subject::OnDisk(bundle.as_ref()), &digest, rules, settings)?;
    let image = real.display().to_string();
    Ok(Approved { image, digest, key, file: Some((path.into(), identity)) })
}

fn unreadable(error: impl Display) -> Refused {
    Refused::because("the image cannot be read", error)
}

fn untrusted(error: impl Display) -> Refused {
    Refused::because("others than root could change the image", error)
}

/// The device and inode at `path`. Fails if anybody but root could change what `path` leads to.
fn trusted_inode(path: &Path) -> io::Result<(u64, u64)> {
    check_trusted(path, None)?;
    fs::metadata(path).map(|found| (found.dev(), found.ino()))
}

impl Approved {
    /// Call this inside the job's view. Fails if the image's path leads to another file there.
    pub fn check_in_view(&self) -> Result<(), Refused> {
        let cause = "the job would find something else under the image's name";
        let Some((path, identity)) = &self.file else { return Ok(()) };
        match trusted_inode(path) {
            Ok(found) if found == *identity => Ok(()),
            Ok(_) => Err(Refused::because(cause, "it lies under a store or the job's own files")),
            Err(error) => Err(Refused::because(cause, error)),
        }
    }
}

fn sha256(bytes: &[u8]) -> String {
    hex::encode(ring::digest::digest(&ring::digest::SHA256, bytes))
}
