//! Overwrites all of a GPU's memory that can be allocated, and reads it back.

use std::ops::Range;

use ring::rand::SystemRandom;
use serde::{Deserialize, Serialize};

use crate::Error;
use crate::cuda::{Block, Device};
use crate::nvml::Driver;

/// The driver's reserve and our own context take a few per cent. More means something holds memory.
const LEAST_PERCENT_REACHED: u64 = 90;
const PATTERN_SAMPLE_WORDS: usize = 1024;
const READ_BUFFER_WORDS: usize = 4 << 20;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Wiped {
    pub bytes_overwritten: u64,
    pub bytes_verified: u64,
    pub bytes_unreachable: u64,
}

/// Wipes the GPU with this UUID, which `CUDA_VISIBLE_DEVICES` must name first. The memory stays
/// allocated until the process exits.
pub fn wipe(uuid: &str) -> Result<Wiped, Error> {
    let total = Driver::load()?.memory_if_unused(uuid)?;
    let device = Device::open()?;
    let offered = device.uuid()?;
    if offered != uuid {
        return Err(Error::WrongDevice { offered });
    }
    let blocks = device.allocate_all()?;

    // The driver scrubs freed memory too, so zeros alone would not show that our writes arrive.
    let random: [u8; 4] =
        ring::rand::generate(&SystemRandom::new()).map_err(|_| Error::NoRandomness)?.expose();
    let pattern = u32::from_ne_bytes(random) | 1;
    let mut checker = Checker { device: &device, buffer: vec![0; READ_BUFFER_WORDS] };
    for block in &blocks {
        let words = block.words();
        device.fill(block, 0..words, pattern)?;
        for edge in [0..PATTERN_SAMPLE_WORDS, words - PATTERN_SAMPLE_WORDS..words] {
            if checker.bytes_equal_to(pattern, block, edge)? != 4 * PATTERN_SAMPLE_WORDS as u64 {
                return Err(Error::PatternLost);
            }
        }
    }

    let (mut overwritten, mut verified) = (0, 0);
    for block in &blocks {
        device.fill(block, 0..block.words(), 0)?;
        overwritten += block.bytes();
        verified += checker.bytes_equal_to(0, block, 0..block.words())?;
    }
    if verified != overwritten {
        return Err(Error::NotZero { bytes: overwritten - verified });
    }
    if overwritten == 0 || overwritten * 100 < total * LEAST_PERCENT_REACHED {
        return Err(Error::Coverage { reached: overwritten, total });
    }
    Ok(Wiped {
        bytes_overwritten: overwritten,
        bytes_verified: verified,
        bytes_unreachable: total.saturating_sub(overwritten),
    })
}

struct Checker<'a> {
    device: &'a Device,
    buffer: Vec<u32>,
}

impl Checker<'_> {
    fn bytes_equal_to(
        &mut self,
        value: u32,
        block: &Block,
        words: Range<usize>,
    ) -> Result<u64, Error> {
        let mut equal = 0;
        for first in words.clone().step_by(READ_BUFFER_WORDS) {
            let part = &mut self.buffer[..READ_BUFFER_WORDS.min(words.end - first)];
            // A copy that silently does nothing must not leave the expected value standing.
            part.fill(!value);
            self.device.read(block, first, part)?;
            equal += part.iter().filter(|&&word| word == value).count() as u64;
        }
        Ok(4 * equal)
    }
}
