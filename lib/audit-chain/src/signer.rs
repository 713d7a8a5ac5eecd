//! A host's private key. It never leaves the host, and a rotation destroys the old one.

use std::io;
use std::path::Path;

use ring::signature::{Ed25519KeyPair, KeyPair};
use serde::{Deserialize, Serialize};
use sguard_state::files::Replace;
use sguard_state::format::AUDIT_KEY;
use sguard_sys::fs::{at_path, if_present};
use sguard_sys::random;
use sguard_sys::trusted::Owners;

use crate::{PublicKey, Purpose, Segment, invalid_data};

#[derive(Serialize, Deserialize)]
struct KeyFile {
    #[serde(with = "hex")]
    seed: [u8; 32],
    public: PublicKey,
    earlier: Vec<PublicKey>,
}

pub struct Signer {
    pair: Ed25519KeyPair,
    pub public: PublicKey,
    /// The host's earlier keys, kept in case they have not been enrolled yet.
    pub earlier: Vec<PublicKey>,
}

impl Signer {
    pub(crate) fn load(file: &Path) -> io::Result<Option<Self>> {
        let text = if_present(Owners::US.open(file).and_then(io::read_to_string));
        let Some(text) = text.map_err(at_path(file))? else { return Ok(None) };
        // The parser's own message could quote the key.
        let signer = AUDIT_KEY.decode(text.as_bytes()).ok().and_then(|it: KeyFile| {
            let pair = Ed25519KeyPair::from_seed_and_public_key(&it.seed, &it.public.ed25519);
            Some(Self { pair: pair.ok()?, public: it.public, earlier: it.earlier })
        });
        let unusable =
            "this sguard cannot read the key; remove the file, and enrol the key that replaces it";
        signer.map(Some).ok_or_else(|| at_path(file)(invalid_data(unusable)))
    }

    pub(crate) fn create(
        file: &Path,
        host: &str,
        since: Segment,
        old: Option<&Self>,
    ) -> io::Result<Self> {
        let seed = random()?;
        let pair = Ed25519KeyPair::from_seed_unchecked(&seed).map_err(invalid_data)?;
        let ed25519 = pair.public_key().as_ref().try_into().map_err(invalid_data)?;
        let public = PublicKey { host: host.to_owned(), since, ed25519 };
        let earlier = old.into_iter().flat_map(Self::all).filter(|key| key.host == host);
        let stored = KeyFile { seed, public, earlier: earlier.cloned().collect() };
        AUDIT_KEY.write(file, &stored, Replace::DURABLE)?;
        Ok(Self { pair, public: stored.public, earlier: stored.earlier })
    }

    /// The public keys, oldest first.
    pub fn all(&self) -> impl Iterator<Item = &PublicKey> {
        self.earlier.iter().chain([&self.public])
    }

    /// The signature, in hex.
    pub fn sign(&self, purpose: Purpose, content: &[u8]) -> String {
        hex::encode(self.pair.sign(&purpose.message(content)))
    }
}
