//! A record as one line of a chain.
//!
//! The line is one JSON object: sequence number, host, the previous line's hash and its file, then
//! the record's own fields, then a signature and a hash. Each of these two is over the SHA-256 of
//! all bytes before its comma.

use ring::digest::{Context, SHA256};

use crate::{PublicKey, Purpose, Segment, Signer};

pub(crate) type Hash = [u8; 32];

const BEGINNING: &[u8] = br#"{"event.sequence":"#;
const SIGNATURE_FIELD: &[u8] = br#","sguard.signature":""#;
const HASH_FIELD: &[u8] = br#","event.hash":""#;
const END: &[u8] = b"\"}";

/// The number and the hash of a chain's last line. The default is that of an empty chain.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Head {
    pub sequence: u64,
    pub hash: Hash,
}

/// Adds `bytes`, and gives the hash of everything in `context` so far.
fn add(context: &mut Context, bytes: &[u8]) -> Hash {
    context.update(bytes);
    let mut hash = Hash::default();
    hash.copy_from_slice(context.clone().finish().as_ref());
    hash
}

impl Head {
    /// The line that follows this head, with its newline. `record` is a JSON object with fields.
    pub fn extend(&mut self, signer: &Signer, Segment(file): Segment, record: &[u8]) -> Vec<u8> {
        self.sequence += 1;
        let (sequence, previous) = (self.sequence, hex::encode(self.hash));
        let host = serde_json::Value::from(signer.public.host.as_str());
        let place = format!(
            r#"{sequence},"host.name":{host},"sguard.previous":"{previous}","sguard.file":{file},"#
        );
        let body = [BEGINNING, place.as_bytes(), &record[1..record.len() - 1]].concat();
        let mut context = Context::new(&SHA256);
        let signature = signer.sign(Purpose::Record, &add(&mut context, &body));
        let seal = [SIGNATURE_FIELD, signature.as_bytes(), b"\""].concat();
        self.hash = add(&mut context, &seal);
        [&body, &seal, HASH_FIELD, hex::encode(self.hash).as_bytes(), END, b"\n"].concat()
    }
}

/// A line's signature, with the hash that it signs.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Seal {
    digest: Hash,
    signature: [u8; 128],
}

impl Seal {
    pub fn is_by(&self, key: &PublicKey) -> bool {
        key.has_signed(Purpose::Record, &self.digest, &self.signature)
    }

    /// Whether it is by the one of a host's `keys`, oldest first, that signs `file`.
    pub fn is_valid<'k>(&self, file: Segment, keys: impl Iterator<Item = &'k PublicKey>) -> bool {
        keys.filter(|key| key.since <= file).last().is_some_and(|key| self.is_by(key))
    }
}

/// What a line says about its place in the chain.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Link<'l> {
    pub head: Head,
    pub host: &'l [u8],
    pub previous: Hash,
    pub file: Segment,
    pub seal: Seal,
}

/// The value of the field that `text` begins with, and what follows it.
fn field<'l>(text: &'l [u8], name: &[u8], end: u8) -> Option<(&'l [u8], &'l [u8])> {
    let rest = text.strip_prefix(name)?;
    let at = rest.iter().position(|&byte| byte == end)?;
    Some((&rest[..at], &rest[at + 1..]))
}

fn number(digits: &[u8]) -> Option<u64> {
    str::from_utf8(digits).ok()?.parse().ok()
}

impl<'l> Link<'l> {
    /// `None` unless the line is whole, has a signature and matches its own hash. The fields
    /// have fixed places, which spares a JSON parser that would take longer than the hash.
    pub fn check(line: &'l [u8]) -> Option<Self> {
        let (hashed, claimed) = line.strip_suffix(END)?.split_last_chunk::<64>()?;
        let hashed = hashed.strip_suffix(HASH_FIELD)?;
        let (body, &signature) = hashed.strip_suffix(b"\"")?.split_last_chunk::<128>()?;
        let body = body.strip_suffix(SIGNATURE_FIELD)?;
        let mut context = Context::new(&SHA256);
        let seal = Seal { digest: add(&mut context, body), signature };
        let hash = add(&mut context, &hashed[body.len()..]);
        let mut shown = [0; 64];
        hex::encode_to_slice(hash, &mut shown).ok().filter(|()| shown == *claimed)?;

        let (sequence, rest) = field(hashed, BEGINNING, b',')?;
        let (host, rest) = field(rest, br#""host.name":""#, b'"')?;
        let (previous, rest) = field(rest, br#","sguard.previous":""#, b'"')?;
        let (file, _) = field(rest, br#","sguard.file":"#, b',')?;
        Some(Self {
            head: Head { sequence: number(sequence).filter(|&it| it > 0 && it < 1 << 62)?, hash },
            host,
            previous: hex::FromHex::from_hex(previous).ok()?,
            file: Segment(number(file)?),
            seal,
        })
    }
}

fn find(text: &[u8], part: &[u8]) -> Option<usize> {
    text.windows(part.len()).position(|window| window == part)
}

/// Whether a crash can have left this: a line's beginning without its end. A power cut pads with zeros.
pub(crate) fn is_torn(text: &[u8]) -> bool {
    let text = &text[..text.iter().rposition(|&byte| byte != 0).map_or(0, |last| last + 1)];
    let has_end = find(text, HASH_FIELD).is_some_and(|at| text.len() - at >= HASH_FIELD.len() + 66);
    (text.starts_with(BEGINNING) || BEGINNING.starts_with(text)) && !has_end
}

/// After a crash, rsyslog goes on in the middle of its torn line. Gives the first piece, and the rest.
pub(crate) fn split_joined(line: &[u8]) -> Option<(&[u8], &[u8])> {
    Some(line.split_at(1 + find(line.get(1..)?, BEGINNING)?))
}
