//! Which containers a class's jobs may start, judged by their names alone.

use std::path::{Component, Path, PathBuf};

use serde::{Deserialize, Serialize};

use crate::SiteCommand;
use crate::text::{listed, printable, shown_or};

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct ImageRules {
    /// Each entry is a host in lower case, optionally followed by a path.
    pub registries: Vec<String>,
    pub folders: Vec<PathBuf>,
    /// Public keys. A signature by any one is enough. With no keys, no signature is needed.
    pub keys: Vec<PathBuf>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ImageSettings {
    /// For an image in a registry.
    pub verify: SiteCommand,
    /// For a file or a bundle.
    pub verify_blob: SiteCommand,
    pub timeout_seconds: u32,
    /// For how long a node caches a good signature.
    pub remember_seconds: u32,
}

/// What a job or a step asks for, as its owner typed it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Container {
    /// Slurm's `--container`.
    Bundle(String),
    /// pyxis's `--container-image`.
    Image(String),
    /// pyxis's `--container-name`, which can stand for any container that its owner has made.
    Named,
}

/// A container that comes from where the class allows.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Image<'r> {
    InRegistry {
        /// The entry of `registries` that allows the image.
        listed: &'r str,
        /// With the registry, and without a tag.
        name: String,
        digest: String,
    },
    OnDisk(PathBuf),
}

/// Why an image is refused. The text never quotes the image's name, which can hold sensitive data.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::Display)]
pub enum ImageFault {
    #[strum(to_string = "the image is not pinned by its digest")]
    NotPinned,
    #[strum(to_string = "the image is not from one of its registries")]
    OtherRegistry,
    #[strum(to_string = "the image is not in one of its folders")]
    OtherFolder,
    #[strum(to_string = "--container-name can stand for any image")]
    Named,
}

impl ImageRules {
    pub fn judge(&self, container: &Container) -> Result<Image<'_>, ImageFault> {
        match container {
            Container::Named => Err(ImageFault::Named),
            // pyxis takes a name that begins with a dot or a slash for a file.
            Container::Image(typed) if !typed.starts_with(['.', '/']) => self.in_registry(typed),
            Container::Image(typed) | Container::Bundle(typed) => {
                let path = Path::new(typed);
                // U+FFFD stands for bytes that are not UTF-8, so the real file would be another.
                let is_plain = !typed.contains(char::REPLACEMENT_CHARACTER)
                    && !path.components().any(|part| part == Component::ParentDir);
                let is_listed = is_plain && self.folders.iter().any(|dir| path.starts_with(dir));
                is_listed.then(|| Image::OnDisk(path.into())).ok_or(ImageFault::OtherFolder)
            }
        }
    }

    /// Only spellings that enroot reads as cosign does: `[docker://][USER@]HOST{#|/}PATH[:TAG]@DIGEST`.
    fn in_registry(&self, typed: &str) -> Result<Image<'_>, ImageFault> {
        let typed = typed.strip_prefix("docker://").unwrap_or(typed);
        let (host, rest) = typed.split_once(['#', '/']).ok_or(ImageFault::OtherRegistry)?;
        let (user, host) = host.split_once('@').unwrap_or(("user", host));
        // enroot before 4.0 takes a digest only in the place of a tag.
        let pinned = (rest.split_once("@sha256:"))
            .or_else(|| rest.split_once(":sha256:").filter(|(path, _)| !path.contains(':')));
        let (tagged, digest) = pinned.unwrap_or((rest, ""));
        let (path, tag) = tagged.split_once(':').unwrap_or((tagged, "tag"));

        let name = format!("{}/{path}", host.to_ascii_lowercase());
        let holds = |listed: &&String| Path::new(&name).starts_with(listed);
        let is_plain = is_repository(&name) && is_word(user, "._-$") && is_word(tag, "._-");
        let listed = self.registries.iter().find(holds).filter(|_| is_plain);
        let listed = listed.ok_or(ImageFault::OtherRegistry)?;
        if digest.len() != 64 || !digest.bytes().all(|it| matches!(it, b'0'..=b'9' | b'a'..=b'f')) {
            return Err(ImageFault::NotPinned);
        }
        Ok(Image::InRegistry { listed, name, digest: format!("sha256:{digest}") })
    }

    pub fn remedy(&self, fault: ImageFault) -> String {
        let folders = listed(self.folders.iter().map(|dir| dir.to_string_lossy()));
        let registries = shown_or(self.registries.iter().take(20).map(|it| printable(it, 200)), "");
        let ways = [
            (!registries.is_empty()).then(|| format!("NAME@sha256:DIGEST from {registries}")),
            (!folders.is_empty()).then(|| format!("the full path of an image in {folders}")),
        ];
        match fault {
            ImageFault::Named => "leave it out, and give each step its --container-image".into(),
            _ => format!("use {}", Vec::from_iter(ways.into_iter().flatten()).join(", or ")),
        }
    }
}

fn is_word(text: &str, marks: &str) -> bool {
    !text.is_empty() && text.chars().all(|it| it.is_ascii_alphanumeric() || marks.contains(it))
}

/// Whether `name` is a host with a dot or a port, followed by any path, all in lower case.
pub fn is_repository(name: &str) -> bool {
    let mut parts = name.split('/');
    let host = parts.next().unwrap_or_default();
    let is_part = |part: &str, marks| {
        is_word(part, marks) && part.starts_with(|it: char| it.is_ascii_alphanumeric())
    };
    name.len() <= 255
        && !name.contains(|it: char| it.is_ascii_uppercase())
        && host.contains(['.', ':'])
        && is_part(host, ".:-")
        && parts.all(|part| is_part(part, "._-"))
}
