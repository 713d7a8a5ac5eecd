//! What is sorted in place of a record. The fields are encoded in their order and big-endian, so
//! that sorting the bytes sorts the records.

use std::array;

use jiff::Timestamp;

use crate::link::Link;

/// The sum of the sizes of all fields.
pub const KEY_BYTES: usize = 64;

/// Where a record belongs in the list. Two copies of a line have the same.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Order {
    /// Since the earliest possible time, so that it is never negative.
    nanoseconds: u128,
    /// The host's place among the sorted names of all hosts.
    host: u32,
    sequence: u64,
    hash_start: [u8; 16],
}

impl Order {
    pub fn new(time: Timestamp, host: u32, link: &Link) -> Self {
        let nanoseconds = time.as_nanosecond().abs_diff(Timestamp::MIN.as_nanosecond());
        let hash_start = take(&mut &link.head.hash[..]);
        Self { nanoseconds, host, sequence: link.head.sequence, hash_start }
    }

    pub fn is_of(&self, link: &Link) -> bool {
        link.head.hash.starts_with(&self.hash_start)
    }
}

/// A record's order, and where its line is.
pub struct Key {
    pub order: Order,
    /// An index into the list of files.
    pub file: u64,
    pub offset: u64,
    pub length: u32,
}

impl Key {
    pub fn encode(&self) -> [u8; KEY_BYTES] {
        let fields: [&[u8]; 7] = [
            &self.order.nanoseconds.to_be_bytes(),
            &self.order.host.to_be_bytes(),
            &self.order.sequence.to_be_bytes(),
            &self.order.hash_start,
            &self.file.to_be_bytes(),
            &self.offset.to_be_bytes(),
            &self.length.to_be_bytes(),
        ];
        take(&mut &fields.concat()[..])
    }

    pub fn decode(bytes: &[u8; KEY_BYTES]) -> Self {
        let rest = &mut &bytes[..];
        Self {
            order: Order {
                nanoseconds: u128::from_be_bytes(take(rest)),
                host: u32::from_be_bytes(take(rest)),
                sequence: u64::from_be_bytes(take(rest)),
                hash_start: take(rest),
            },
            file: u64::from_be_bytes(take(rest)),
            offset: u64::from_be_bytes(take(rest)),
            length: u32::from_be_bytes(take(rest)),
        }
    }
}

/// Takes `N` bytes off the start of `bytes`, which must have that many.
fn take<const N: usize>(bytes: &mut &[u8]) -> [u8; N] {
    let (start, rest) = bytes.split_at(N);
    *bytes = rest;
    array::from_fn(|index| start[index])
}
