//! SHA-256 of what passes through a reader.

use std::io::{self, Read};
use std::{fmt, str};

use ring::digest::{Context, SHA256};
use serde::{Deserialize, Serialize};

use crate::Name;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Sha256(#[serde(with = "hex")] [u8; 32]);

impl Sha256 {
    pub fn of(bytes: &[u8]) -> Self {
        let mut sum = Sum::default();
        sum.add(bytes);
        sum.so_far()
    }

    pub(crate) fn as_id(self) -> String {
        hex::encode(&self.0[..6])
    }
}

impl fmt::Display for Sha256 {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&hex::encode(self.0))
    }
}

impl str::FromStr for Sha256 {
    type Err = &'static str;

    fn from_str(typed: &str) -> Result<Self, Self::Err> {
        hex::FromHex::from_hex(typed.trim())
            .map(Self)
            .or(Err("give 64 hex digits, as sha256sum does"))
    }
}

/// A file as a manifest or an export lists it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Entry {
    /// From the top of the store.
    pub path: Name,
    pub bytes: u64,
    pub sha256: Sha256,
}

pub struct Sum {
    context: Context,
    pub bytes: u64,
}

impl Default for Sum {
    fn default() -> Self {
        Self { context: Context::new(&SHA256), bytes: 0 }
    }
}

impl Sum {
    pub fn add(&mut self, bytes: &[u8]) {
        self.context.update(bytes);
        self.bytes += bytes.len() as u64;
    }

    pub fn so_far(&self) -> Sha256 {
        let mut digest = Sha256::default();
        digest.0.copy_from_slice(self.context.clone().finish().as_ref());
        digest
    }
}

/// Sums up what is read through it.
pub struct Summing<R> {
    from: R,
    sum: Sum,
    /// The sum at the end of each whole piece, if they are wanted.
    marks: Option<Vec<Sha256>>,
}

/// Small enough to hold back until it is checked.
pub const PIECE: u64 = 4 << 20;

impl<R: Read> Summing<R> {
    pub fn new(from: R) -> Self {
        Self { from, sum: Sum::default(), marks: None }
    }

    pub fn with_marks(from: R) -> Self {
        Self { marks: Some(Vec::new()), ..Self::new(from) }
    }

    /// Reads what is left. The last mark is the sum of it all.
    pub fn finish(mut self, path: &Name) -> io::Result<(Entry, Vec<Sha256>)> {
        io::copy(&mut io::BufReader::with_capacity(128 << 10, &mut self), &mut io::sink())?;
        let (sha256, mut marks) = (self.sum.so_far(), self.marks.unwrap_or_default());
        marks.push(sha256);
        Ok((Entry { path: path.clone(), bytes: self.sum.bytes, sha256 }, marks))
    }
}

impl<R: Read> Read for Summing<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let room = buffer.len().min((PIECE - self.sum.bytes % PIECE) as usize);
        let count = self.from.read(&mut buffer[..room])?;
        self.sum.add(&buffer[..count]);
        let ends_piece = count > 0 && self.sum.bytes.is_multiple_of(PIECE);
        if let Some(marks) = self.marks.as_mut().filter(|_| ends_piece) {
            marks.push(self.sum.so_far());
        }
        Ok(count)
    }
}
