//! A record as one line of a chain.
//!
//! The line is one JSON object: sequence number, host and the previous line's hash, then the
//! record's own fields, then `event.hash`, the SHA-256 of every byte before `,"event.hash"`.

use serde::Deserialize;

pub(crate) type Hash = [u8; 32];

const HASH_FIELD: &[u8] = br#","event.hash":""#;
const END: &[u8] = b"\"}";

/// The last line of a chain. The default stands before the first.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Head {
    pub sequence: u64,
    pub hash: Hash,
}

fn sha256(bytes: &[u8]) -> Hash {
    let mut hash = Hash::default();
    hash.copy_from_slice(ring::digest::digest(&ring::digest::SHA256, bytes).as_ref());
    hash
}

impl Head {
    /// The line that follows this head, with its newline. `record` is a JSON object with fields.
    pub fn extend(&mut self, host: &str, record: &[u8]) -> Vec<u8> {
        self.sequence += 1;
        let (sequence, previous) = (self.sequence, hex::encode(self.hash));
        let host = serde_json::Value::from(host);
        let mut line = format!(
            r#"{{"event.sequence":{sequence},"host.name":{host},"sguard.previous":"{previous}","#
        )
        .into_bytes();
        line.extend(&record[1..record.len() - 1]);
        self.hash = sha256(&line);
        line.extend([HASH_FIELD, hex::encode(self.hash).as_bytes(), END, b"\n"].concat());
        line
    }
}

/// What a line says about its place in the chain.
#[derive(Debug, Deserialize)]
pub(crate) struct Link {
    #[serde(rename = "event.sequence")]
    pub sequence: u64,
    #[serde(rename = "host.name")]
    pub host: String,
    #[serde(rename = "sguard.previous", with = "hex")]
    pub previous: Hash,
    #[serde(rename = "event.id")]
    pub id: String,
    #[serde(rename = "event.hash", with = "hex")]
    pub hash: Hash,
}

impl Link {
    /// `None` unless the line is whole and matches its own hash.
    pub fn check(line: &[u8]) -> Option<Self> {
        let (hashed, hash) = line.strip_suffix(END)?.split_last_chunk::<64>()?;
        let intact = hex::encode(sha256(hashed.strip_suffix(HASH_FIELD)?)).as_bytes() == hash;
        intact.then(|| serde_json::from_slice(line).ok())?
    }

    pub fn head(&self) -> Head {
        Head { sequence: self.sequence, hash: self.hash }
    }
}
