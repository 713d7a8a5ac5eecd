//! A host's private key. It never leaves the host, and a rotation destroys the old one.

use std::fs::{self, File, OpenOptions};
use std::io::{self, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

use ring::signature::{Ed25519KeyPair, KeyPair};
use serde::{Deserialize, Serialize};
use sguard_sys::fs::at_path;
use sguard_sys::random;
use sguard_sys::trusted::Owners;

use crate::{PublicKey, Purpose, Segment};

#[derive(Serialize, Deserialize)]
struct Stored {
    version: u32,
    #[serde(with = "hex")]
    seed: [u8; 32],
    public: PublicKey,
    earlier: Vec<PublicKey>,
}

pub struct Signer {
    pair: Ed25519KeyPair,
    pub public: PublicKey,
    /// Kept in case they have not been enrolled yet.
    pub earlier: Vec<PublicKey>,
}

impl Signer {
    const VERSION: u32 = 1;

    pub(crate) fn load(file: &Path) -> io::Result<Option<Self>> {
        let text = match Owners::US.open(file).and_then(io::read_to_string) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
            read => read.map_err(at_path(file))?,
        };
        // The parser's own message could quote the key.
        let stored = serde_json::from_str(&text).ok();
        let signer = stored.filter(|it: &Stored| it.version == Self::VERSION).and_then(|it| {
            let pair = Ed25519KeyPair::from_seed_and_public_key(&it.seed, &it.public.ed25519);
            Some(Self { pair: pair.ok()?, public: it.public, earlier: it.earlier })
        });
        let unusable = "it is no key that this sguard can read; remove it, and enrol the one that takes its place";
        signer.map(Some).ok_or_else(|| at_path(file)(io::Error::other(unusable)))
    }

    pub(crate) fn create(
        file: &Path,
        host: &str,
        since: Segment,
        old: Option<&Self>,
    ) -> io::Result<Self> {
        let seed = random()?;
        let pair = Ed25519KeyPair::from_seed_unchecked(&seed)
            .map_err(|it| io::Error::other(it.to_string()))?;
        let ed25519 = pair.public_key().as_ref().try_into().map_err(io::Error::other)?;
        let public = PublicKey { host: host.to_owned(), since, ed25519 };
        let earlier = old.into_iter().flat_map(Self::all).filter(|key| key.host == host);
        let stored =
            Stored { version: Self::VERSION, seed, public, earlier: earlier.cloned().collect() };
        let (draft, text) = (file.with_extension("draft"), serde_json::to_vec(&stored)?);
        let write = || {
            let mut out = OpenOptions::new()
                .write(true)
                .create(true)
                .truncate(true)
                .mode(0o600)
                .open(&draft)?;
            out.write_all(&text).and_then(|()| out.sync_all())?;
            fs::rename(&draft, file)?;
            File::open(file.with_file_name("."))?.sync_all()
        };
        write().map_err(at_path(file))?;
        Ok(Self { pair, public: stored.public, earlier: stored.earlier })
    }

    /// Oldest first.
    pub fn all(&self) -> impl Iterator<Item = &PublicKey> {
        self.earlier.iter().chain([&self.public])
    }

    /// In hex.
    pub fn sign(&self, purpose: Purpose, content: &[u8]) -> String {
        hex::encode(self.pair.sign(&purpose.message(content)))
    }
}
