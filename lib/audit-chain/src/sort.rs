//! Sorts any number of small keys in little memory: sorted runs go to a nameless temporary file,
//! and are merged from there.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::unix::fs::FileExt;

const RUN_KEYS: usize = 16 << 10;
/// How many keys of each run are in memory during the merge.
const READ_KEYS: usize = 32;

/// Keys are ordered as their bytes are.
#[derive(Default)]
pub(crate) struct Sorter<const N: usize> {
    unsorted: Vec<[u8; N]>,
    runs: Vec<Run<N>>,
    file: Option<File>,
    file_bytes: u64,
}

struct Run<const N: usize> {
    /// The run's first keys, with the smallest at the end.
    in_memory: Vec<[u8; N]>,
    in_file: Range<u64>,
}

impl<const N: usize> Sorter<N> {
    pub fn push(&mut self, key: [u8; N]) {
        self.unsorted.push(key);
        if self.unsorted.len() < RUN_KEYS {
            return;
        }
        self.unsorted.sort_unstable();
        // The log must stay searchable on a host whose disk is full, at the cost of memory.
        match self.write_run() {
            Ok(in_file) => self.runs.push(Run { in_memory: Vec::new(), in_file }),
            Err(_) => self.keep_run(),
        }
        self.unsorted.clear();
    }

    fn write_run(&mut self) -> io::Result<Range<u64>> {
        let file = match &self.file {
            Some(file) => file,
            None => self.file.insert(tempfile::tempfile()?),
        };
        let (bytes, start) = (self.unsorted.as_flattened(), self.file_bytes);
        file.write_all_at(bytes, start)?;
        self.file_bytes += bytes.len() as u64;
        Ok(start..self.file_bytes)
    }

    fn keep_run(&mut self) {
        let mut in_memory = std::mem::take(&mut self.unsorted);
        in_memory.sort_unstable_by(|a, b| b.cmp(a));
        self.runs.push(Run { in_memory, in_file: 0..0 });
    }

    pub fn finish(mut self) -> io::Result<Sorted<N>> {
        self.keep_run();
        let mut sorted = Sorted { runs: self.runs, file: self.file, heads: BinaryHeap::new() };
        (0..sorted.runs.len()).try_for_each(|run| sorted.advance(run))?;
        Ok(sorted)
    }
}

pub(crate) struct Sorted<const N: usize> {
    runs: Vec<Run<N>>,
    file: Option<File>,
    /// The smallest key of each run, with the run's index.
    heads: BinaryHeap<Reverse<([u8; N], usize)>>,
}

impl<const N: usize> Sorted<N> {
    /// Takes the smallest key that is left.
    pub fn pop(&mut self) -> io::Result<Option<[u8; N]>> {
        let Some(Reverse((key, run))) = self.heads.pop() else { return Ok(None) };
        self.advance(run).map(|()| Some(key))
    }

    fn advance(&mut self, run: usize) -> io::Result<()> {
        let Run { in_memory, in_file } = &mut self.runs[run];
        if let Some(file) = self.file.as_ref().filter(|_| in_memory.is_empty()) {
            let left = (in_file.end - in_file.start) as usize / N;
            in_memory.resize(left.min(READ_KEYS), [0; N]);
            file.read_exact_at(in_memory.as_flattened_mut(), in_file.start)?;
            in_file.start += (in_memory.len() * N) as u64;
            in_memory.reverse();
        }
        self.heads.extend(in_memory.pop().map(|key| Reverse((key, run))));
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn sorts(mut sorter: Sorter<4>) -> usize {
        let count = 3 * RUN_KEYS as u32 + 5;
        let mut keys = Vec::from_iter((0..count).map(|n| n.wrapping_mul(2_654_435_761) >> 16));
        keys.iter().for_each(|key| sorter.push(key.to_be_bytes()));
        let mut sorted = sorter.finish().unwrap();
        let in_memory = sorted.runs.iter().map(|run| run.in_memory.len()).sum();
        keys.sort_unstable();
        let popped = std::iter::from_fn(|| sorted.pop().unwrap().map(u32::from_be_bytes));
        assert!(popped.eq(keys));
        in_memory
    }

    #[test]
    fn many_keys_are_sorted_with_few_of_them_in_memory() {
        assert!(sorts(Sorter::default()) < 4 * READ_KEYS);
    }

    #[test]
    fn keys_are_sorted_in_memory_if_the_disk_is_full() {
        let full = File::options().read(true).write(true).open("/dev/full").unwrap();
        assert!(sorts(Sorter { file: Some(full), ..Sorter::default() }) > 3 * RUN_KEYS - 4);
    }
}
