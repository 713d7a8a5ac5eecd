//! `gpu-marker`: what a job does to GPU memory, and what the next job could do to find it.

#![forbid(unsafe_code)]

use std::process::ExitCode;

use anyhow::{Context, Result, ensure};
use clap::Parser;
use sguard_gpu::cuda::{Block, Device};

/// Works on the first GPU that CUDA shows.
#[derive(Parser)]
enum Command {
    /// Leave TEXT at the start, the middle and the end of all free memory
    Write { text: String },
    /// Look for TEXT in all free memory; exit with 1 if it is not there
    Find { text: String },
    /// Hold all free memory until killed
    Hold,
    /// Set all free memory to zero, unchecked
    Zero,
}

fn main() -> ExitCode {
    run(&Command::parse()).unwrap_or_else(|error| {
        eprintln!("gpu-marker: {error:#}");
        ExitCode::from(2)
    })
}

fn run(command: &Command) -> Result<ExitCode> {
    let device = Device::open()?;
    let (uuid, blocks) = (device.uuid()?, device.allocate_all()?);
    ensure!(!blocks.is_empty(), "{uuid} has no free memory");
    match command {
        Command::Write { text } => {
            blocks.iter().try_for_each(|block| write(&device, block, text))?;
            println!("wrote {text} to {uuid}");
        }
        Command::Find { text } => {
            let found: usize =
                blocks.iter().map(|block| count(&device, block, text)).sum::<Result<_>>()?;
            println!("{text} is in the memory of {uuid} {found} times");
            return Ok(ExitCode::from(u8::from(found == 0)));
        }
        Command::Zero => blocks.iter().try_for_each(|it| device.fill(it, 0..it.words, 0))?,
        Command::Hold => {
            println!("holding {uuid}");
            loop {
                std::thread::park();
            }
        }
    }
    Ok(ExitCode::SUCCESS)
}

fn write(device: &Device, block: &Block, text: &str) -> Result<()> {
    let last = block.words.checked_sub(text.len().div_ceil(4)).context("the text is too long")?;
    for start in [0, last / 2, last] {
        for (at, piece) in (start..).zip(text.as_bytes().chunks(4)) {
            let mut word = [0; 4];
            word[..piece.len()].copy_from_slice(piece);
            device.fill(block, at..at + 1, u32::from_ne_bytes(word))?;
        }
    }
    Ok(())
}

fn count(device: &Device, block: &Block, text: &str) -> Result<usize> {
    let mut words = vec![0; block.words];
    device.read(block, 0, &mut words)?;
    let first = *text.as_bytes().first().context("the text is empty")?;
    let starts = (0..words.len()).filter(|&at| words[at].to_ne_bytes()[0] == first);
    let bytes = |at: usize| words[at..].iter().flat_map(|word| word.to_ne_bytes()).take(text.len());
    Ok(starts.filter(|&at| bytes(at).eq(text.bytes())).count())
}
