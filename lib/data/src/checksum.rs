//! SHA-256 checksums of files, computed while the files are read.

use std::fmt;
use std::io::{self, Read};

use ring::digest::{Context, SHA256};
use serde::{Deserialize, Serialize};

use crate::FilePath;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Sha256(#[serde(with = "hex")] [u8; 32]);

impl Sha256 {
    pub fn of(bytes: &[u8]) -> Self {
        let mut hasher = Hasher::default();
        hasher.add(bytes);
        hasher.checksum()
    }
}

impl fmt::Display for Sha256 {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&hex::encode(self.0))
    }
}

/// A file as a manifest or an export lists it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Entry {
    /// Relative to the top of the store.
    pub path: FilePath,
    pub bytes: u64,
    pub sha256: Sha256,
}

pub struct Hasher {
    context: Context,
    pub bytes: u64,
}

impl Default for Hasher {
    fn default() -> Self {
        Self { context: Context::new(&SHA256), bytes: 0 }
    }
}

impl Hasher {
    pub fn add(&mut self, bytes: &[u8]) {
        self.context.update(bytes);
        self.bytes += bytes.len() as u64;
    }

    pub fn checksum(&self) -> Sha256 {
        let mut digest = Sha256::default();
        digest.0.copy_from_slice(self.context.clone().finish().as_ref());
        digest
    }

    pub fn entry(&self, path: &FilePath) -> Entry {
        Entry { path: path.clone(), bytes: self.bytes, sha256: self.checksum() }
    }
}

pub struct HashingReader<R> {
    from: R,
    hasher: Hasher,
    /// The checksum so far at the end of each whole chunk.
    checkpoints: Vec<Sha256>,
}

/// An export holds this many bytes in memory until it has checked them.
pub const CHUNK: u64 = 4 << 20;

impl<R: Read> HashingReader<R> {
    pub fn new(from: R) -> Self {
        Self { from, hasher: Hasher::default(), checkpoints: Vec::new() }
    }

    /// Reads to the end. The last checkpoint is the whole file's checksum.
    pub fn finish(mut self, path: &FilePath) -> io::Result<(Entry, Vec<Sha256>)> {
        io::copy(&mut io::BufReader::with_capacity(128 << 10, &mut self), &mut io::sink())?;
        let entry = self.hasher.entry(path);
        self.checkpoints.push(entry.sha256);
        Ok((entry, self.checkpoints))
    }
}

impl<R: Read> Read for HashingReader<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let room = buffer.len().min((CHUNK - self.hasher.bytes % CHUNK) as usize);
        let count = self.from.read(&mut buffer[..room])?;
        self.hasher.add(&buffer[..count]);
        if count > 0 && self.hasher.bytes.is_multiple_of(CHUNK) {
            self.checkpoints.push(self.hasher.checksum());
        }
        Ok(count)
    }
}
