//! The hosts' public keys, and the list of those that an admin has enrolled.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use anyhow::{Context, Result, anyhow, bail, ensure};
use ring::signature::{ED25519, UnparsedPublicKey};
use serde::{Deserialize, Serialize};

use crate::{Segment, is_host_name};

/// The first word of a key's line, with the version of that format.
const TAG: &str = "sguard-key-1";

/// What a signature is for. One that was made for one purpose passes for no other.
#[derive(Clone, Copy, Debug)]
pub enum Purpose {
    Record,
    Certificate,
}

impl Purpose {
    pub(crate) fn message(self, content: &[u8]) -> Vec<u8> {
        match self {
            Self::Record => [b"sguard record ", content].concat(),
            Self::Certificate => [b"sguard certificate ", content].concat(),
        }
    }
}

/// The key that signs a host's files from `since` on, until the host's next key begins.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct PublicKey {
    pub host: String,
    pub since: Segment,
    #[serde(with = "hex")]
    pub ed25519: [u8; 32],
}

impl PublicKey {
    pub fn has_signed(&self, purpose: Purpose, content: &[u8], hex_signature: &[u8]) -> bool {
        let key = UnparsedPublicKey::new(&ED25519, self.ed25519);
        hex::decode(hex_signature)
            .is_ok_and(|it| key.verify(&purpose.message(content), &it).is_ok())
    }
}

impl fmt::Display for PublicKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{TAG} {} {} {}", self.host, self.since.0, hex::encode(self.ed25519))
    }
}

/// All enrolled keys. Nothing in a log can add to them. Letter case in a host's name does not matter.
#[derive(Clone, Debug, Default)]
pub struct Keys {
    by_host: BTreeMap<String, BTreeMap<Segment, PublicKey>>,
    retired: BTreeSet<String>,
}

impl Keys {
    /// An error names the line.
    pub fn parse(text: &str) -> Result<Self> {
        let mut keys = Self::default();
        for (number, line) in (1..).zip(text.trim_start_matches('\u{feff}').lines()) {
            keys.read(line).map_err(|cause| anyhow!("line {number}: {cause}"))?;
        }
        Ok(keys)
    }

    fn read(&mut self, line: &str) -> Result<()> {
        let line = line.split('#').next().unwrap_or_default().to_lowercase();
        let (from, [host, since, key]) = match line.split_whitespace().collect::<Vec<_>>()[..] {
            [] => return Ok(()),
            ["retired", host] => {
                self.retired.insert(host.to_owned());
                return Ok(());
            }
            [TAG, host, since, key] => (host, [host, since, key]),
            // clush and pdsh put the sender first, so that one host cannot speak for another.
            [from, TAG, host, since, key] => (from, [host, since, key]),
            _ => bail!("expected \"{TAG} HOST FILE KEY\", as `sguard audit key` prints it"),
        };
        ensure!(is_host_name(host), "a host's name has only letters, digits, \"-\" and \"_\"");
        ensure!(
            from.split(['.', ':']).next() == Some(host),
            "the key of {host} comes from another host; if that is its other name, drop it from the line"
        );
        let since = since.parse().ok().filter(|_| since.len() == 14).map(Segment);
        let since = since.context("the number of the key's first file must have 14 digits")?;
        let ed25519 = hex::FromHex::from_hex(key).ok().context("a key must have 64 hex digits")?;
        let key = PublicKey { host: host.to_owned(), since, ed25519 };
        let other = self.by_host.entry(key.host.clone()).or_default().insert(since, key.clone());
        ensure!(other.is_none_or(|it| it == key), "{host} has another key for {since}; keep one");
        Ok(())
    }

    /// Oldest first.
    pub fn of(&self, host: &str) -> impl DoubleEndedIterator<Item = &PublicKey> + use<'_> {
        self.by_host.get(&host.to_lowercase()).into_iter().flat_map(BTreeMap::values)
    }

    /// The names, in lower case.
    pub fn hosts(&self) -> impl Iterator<Item = &str> {
        self.by_host.keys().map(String::as_str)
    }

    /// A retired host is gone for good, so its silence is no fault.
    pub fn is_retired(&self, host: &str) -> bool {
        self.retired.contains(&host.to_lowercase())
    }

    /// The keys in `offered` that are not enrolled yet. Fails if one claims files of an enrolled key.
    pub fn new_among<'k>(&self, offered: &'k Self) -> Result<Vec<&'k PublicKey>> {
        let all = offered.by_host.values().flat_map(BTreeMap::values);
        let new = Vec::from_iter(all.filter(|key| self.of(&key.host).all(|known| known != *key)));
        for PublicKey { host, since, .. } in &new {
            let Some(latest) = self.of(host).next_back().map(|key| key.since) else { continue };
            ensure!(
                latest < *since,
                "a new key of {host} claims {since}, and its enrolled key begins with {latest}; \
                 that would let it sign the past, so find out where it came from"
            );
        }
        Ok(new)
    }
}
