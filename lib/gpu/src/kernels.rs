//! Launches the two kernels of `kernels.ptx`, and sums up what their threads report.

use std::collections::BTreeSet;

use anyhow::{Result, bail, ensure};
use sguard_types::SharedWiped;

use crate::cuda::{Attribute, Block, Device, Kernel, SMALLEST_BLOCK};

pub const PTX: &str = include_str!("kernels.ptx");
pub const THREADS: u32 = 256;
/// The bytes that one block of `count_equal` reads at a time.
pub const TILE_BYTES: u64 = 16 << 10;
/// Blocks for each multiprocessor: enough to keep it busy.
const BLOCKS_EACH: u32 = 8;
/// CUDA chooses each block's multiprocessor, so one launch can miss a multiprocessor.
const MOST_LAUNCHES: usize = 32;
pub(crate) const PATTERN_LOST: &str =
    "a test pattern did not read back, so a read of zeros would prove nothing";

pub(crate) struct Kernels<'d> {
    device: &'d Device,
    count_equal: Kernel,
    wipe_shared: Kernel,
    multiprocessors: u32,
    /// Device memory in which each thread leaves its result.
    slots: Block,
}

impl<'d> Kernels<'d> {
    pub fn load(device: &'d Device) -> Result<Self> {
        let [count_equal, wipe_shared] = device.compile(PTX, [c"count_equal", c"wipe_shared"])?;
        let multiprocessors = device.attribute(Attribute::Multiprocessors)?;
        let slot_bytes = (multiprocessors * BLOCKS_EACH * THREADS * 4) as usize;
        let slots = device.allocate(slot_bytes.next_multiple_of(SMALLEST_BLOCK))?;
        let kernels = Self { device, count_equal, wipe_shared, multiprocessors, slots };
        // The first launch allocates memory, so it must come before the wipe takes all of it.
        kernels.count_in(&[(kernels.slots.address, 0)]).map(|_| kernels)
    }

    /// How many bytes of `blocks` are in 8-byte words that are zero.
    pub fn zero_bytes(&self, blocks: &[Block]) -> Result<u64> {
        self.count_in(&Vec::from_iter(blocks.iter().map(|block| (block.address, block.bytes()))))
    }

    fn count_in(&self, ranges: &[(u64, u64)]) -> Result<u64> {
        let grid = self.multiprocessors * BLOCKS_EACH;
        self.clear_slots()?;
        for &(start, bytes) in ranges {
            let arguments = [start, bytes, u64::from(grid) * TILE_BYTES, 0, self.slots.address];
            self.device.launch(&self.count_equal, grid, THREADS, 0, arguments)?;
        }
        Ok(8 * self.read_slots()?.into_iter().map(u64::from).sum::<u64>())
    }

    /// Each block asks for the most shared memory that a block can have, so that no other block
    /// shares its multiprocessor.
    pub fn wipe_shared(&self, pattern: u32) -> Result<SharedWiped> {
        let bytes = self.device.attribute(Attribute::SharedBytesOfBlock)?;
        self.device.allow_shared_memory(&self.wipe_shared, bytes)?;
        let (grid, mut reached) = (2 * self.multiprocessors, BTreeSet::new());
        for _ in 0..MOST_LAUNCHES {
            self.clear_slots()?;
            let arguments = [bytes.into(), pattern.into(), self.slots.address];
            self.device.launch(&self.wipe_shared, grid, THREADS, bytes, arguments)?;
            for block in self.read_slots()?.chunks(3 * THREADS as usize).take(grid as usize) {
                let zero_bytes = |round: usize| {
                    block[round..].iter().step_by(3).map(|&words| 4 * u64::from(words)).sum::<u64>()
                };
                let id = block[2];
                ensure!(zero_bytes(0) == 0, PATTERN_LOST);
                if zero_bytes(1) != u64::from(bytes) {
                    bail!("the shared memory of multiprocessor {id} did not read back as zero");
                }
                reached.insert(id);
            }
            if reached.len() >= self.multiprocessors as usize {
                let total = self.device.attribute(Attribute::SharedBytesOfMultiprocessor)?;
                return Ok(SharedWiped {
                    multiprocessors: self.multiprocessors,
                    bytes_verified_each: bytes,
                    bytes_unreachable_each: total.saturating_sub(bytes),
                });
            }
        }
        let (reached, total) = (reached.len(), self.multiprocessors);
        bail!("the shared memory of only {reached} of its {total} multiprocessors could be reached")
    }

    /// Wipes the slots, which may have held the job's data too. Returns their size, and how many of
    /// their bytes are zero.
    pub fn wipe_slots(self) -> Result<(u64, u64)> {
        self.clear_slots()?;
        let zeros = self.read_slots()?.into_iter().filter(|&word| word == 0).count();
        Ok((self.slots.bytes(), 4 * zeros as u64))
    }

    fn clear_slots(&self) -> Result<()> {
        self.device.fill(&self.slots, 0..self.slots.words, 0)
    }

    fn read_slots(&self) -> Result<Vec<u32>> {
        // If the copy silently does nothing, these values fail every check.
        let mut words = vec![u32::MAX; self.slots.words];
        self.device.read(&self.slots, 0, &mut words).map(|()| words)
    }
}
