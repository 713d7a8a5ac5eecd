//! The kernels' own text, executed by an emulator of PTX that shares nothing with the simulated driver.

use ptoxide::{Argument, Context, LaunchParams};
use sguard_gpu::kernels::{PTX, THREADS, TILE_BYTES};

const BLOCKS: u32 = 3;
const SHARED_BYTES: u64 = 5 << 10;
const PATTERN: u64 = 0x1234_5679;

/// The emulator has neither dynamic shared memory nor multiprocessors.
fn emulator(ptx: &str) -> Context {
    let ptx = (ptx.replace(".extern .shared .align 4 .b8 pool[];", ""))
        .replace(
            ".reg .u64 %other;",
            &format!(".reg .u64 %other; .shared .b8 pool[{SHARED_BYTES}];"),
        )
        .replace("%smid", "%ctaid.x");
    Context::new_with_module(&ptx).unwrap()
}

fn launch(name: &str) -> LaunchParams<'_> {
    LaunchParams::func(name).grid1d(BLOCKS).block1d(THREADS)
}

/// Runs `count_equal` over `words`, `times` times. Zeros lie on both sides of them.
fn zeros_in(words: &[u64], times: usize) -> usize {
    let mut gpu = emulator(PTX);
    let mut slots = vec![0_u32; (BLOCKS * THREADS) as usize];
    let [_, memory, _] = [4096, words.len(), 4096].map(|count| gpu.alloc::<u64>(count));
    let results = gpu.alloc::<u32>(slots.len());
    gpu.write(memory, words);
    let (bytes, stride) = (size_of_val(words) as u64, u64::from(BLOCKS) * TILE_BYTES);
    for _ in 0..times {
        let [bytes, stride, zero] = [bytes, stride, 0].map(Argument::U64);
        let arguments = [Argument::ptr(memory), bytes, stride, zero, Argument::ptr(results)];
        gpu.run(launch("count_equal"), &arguments).unwrap();
    }
    gpu.read(results, &mut slots);
    slots.iter().sum::<u32>() as usize
}

#[test]
fn exactly_the_words_of_the_block_are_counted() {
    for tiles in [0, 1, 3, 4, 8] {
        let words = tiles * TILE_BYTES as usize / 8;
        assert_eq!(zeros_in(&vec![0; words], 1), words);
        assert_eq!(zeros_in(&vec![PATTERN; words], 1), 0);
    }
    assert_eq!(zeros_in(&[0; 2048], 2), 4096);
}

#[test]
fn one_bit_is_found_wherever_it_is() {
    const WORDS: usize = 4 * 2048;
    // Each of a thread's eight loads, in each tile, and both ends.
    for (nth, at) in (0..WORDS).step_by(257).chain([WORDS - 1]).enumerate() {
        let mut words = vec![0; WORDS];
        words[at] = 1 << (nth * 13 % 64);
        assert_eq!(zeros_in(&words, 1), WORDS - 1, "word {at}");
    }
}

/// For each block: the zero bytes under the pattern, those afterwards, and its multiprocessor.
fn wipe_shared(ptx: &str) -> Vec<[u32; 3]> {
    let mut gpu = emulator(ptx);
    let mut slots = vec![u32::MAX; (3 * BLOCKS * THREADS) as usize];
    let results = gpu.alloc::<u32>(slots.len());
    gpu.write(results, &slots);
    let arguments = [Argument::U64(SHARED_BYTES), Argument::U64(PATTERN), Argument::ptr(results)];
    gpu.run(launch("wipe_shared"), &arguments).unwrap();
    gpu.read(results, &mut slots);
    let bytes = |block: &[u32]| 4 * block.iter().step_by(3).sum::<u32>();
    (slots.chunks(3 * THREADS as usize)).map(|it| [bytes(it), bytes(&it[1..]), it[2]]).collect()
}

#[test]
fn shared_memory_holds_the_pattern_and_then_zeros_in_every_block() {
    let all = SHARED_BYTES as u32;
    assert_eq!(wipe_shared(PTX), [[0, all, 0], [0, all, 1], [0, all, 2]]);
    // Without the store instruction, the check sees the emulator's initial zeros, and fails.
    assert_eq!(wipe_shared(&PTX.replace("st.shared.u32 [%at], %value;", ""))[0], [all, all, 0]);
}
