//! Prints a job's files as they grow, and stops short of the session's console limit.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use sguard_session::logs::Found;
use sguard_sys::fs::{failed, if_present, open_regular};
use sguard_types::Size;
use sguard_types::text::printable;

use crate::Output;

/// How much of each file is shown, if all of them would be too much.
const LAST_LINES: usize = 1000;
const TOO_LONG: &str = "the output is too long for the console limit of its class";
const REMEDY: &str = "use --lines, or search the output in `sguard shell`";

#[derive(Default)]
pub struct Screen {
    /// How many more bytes may be shown.
    room: u64,
    offsets: BTreeMap<PathBuf, u64>,
    last_file: Option<PathBuf>,
    messages: BTreeSet<String>,
}

impl Screen {
    pub fn new(console_limit: Option<Size>) -> Self {
        // The rest is for Slurm's own bytes, and for messages.
        let room = console_limit.map_or(u64::MAX, |limit| limit.bytes() / 4 * 3);
        Self { room, ..Self::default() }
    }

    pub fn has_found_file(&self) -> bool {
        !self.offsets.is_empty()
    }

    pub fn check_room_for(&self, files: &[PathBuf]) -> Result<()> {
        let bytes: u64 = files.iter().flat_map(|file| file.metadata()).map(|it| it.len()).sum();
        ensure!(bytes <= self.room, "{TOO_LONG}; {REMEDY}");
        Ok(())
    }

    /// Skips all but the last `lines` of each file. Without that count, it skips only if it must.
    pub fn skip_to_ends(&mut self, files: &[PathBuf], lines: Option<usize>) -> io::Result<()> {
        if lines.is_none() {
            if self.check_room_for(files).is_ok() {
                return Ok(());
            }
            eprintln!("sguard: {TOO_LONG}, so only its end follows; to see more, {REMEDY}");
        }
        // One line can be of any length. Half of the room stays for what the job adds.
        let most_bytes = self.room / 2 / files.len().max(1) as u64;
        for path in files {
            let Some(file) = open(path)? else { continue };
            let start = start_of_last(lines.unwrap_or(LAST_LINES), &file, most_bytes);
            self.offsets.insert(path.clone(), start.map_err(failed("read", path))?);
        }
        Ok(())
    }

    pub fn show(&mut self, found: &Found, out: &mut Output) -> Result<()> {
        for file in &found.files {
            self.show_new(file, found.files.len() > 1, out)?;
            ensure!(self.room > 0, "{TOO_LONG}; {REMEDY}");
        }
        out.to.flush()?;
        let blocked = found.blocked.iter().map(|it| format!("blocked by the job's firewall: {it}"));
        for message in found.notes.iter().map(|note| printable(note, 700)).chain(blocked) {
            if self.messages.insert(message.clone()) {
                eprintln!("sguard: {message}");
            }
        }
        Ok(())
    }

    fn show_new(&mut self, path: &Path, has_heading: bool, out: &mut Output) -> io::Result<()> {
        let Some(mut file) = open(path)? else { return Ok(()) };
        let (length, offset) =
            (file.metadata()?.len(), self.offsets.entry(path.into()).or_default());
        // A requeued job starts its file anew.
        if length < *offset {
            *offset = 0;
        }
        if length > *offset {
            if has_heading && self.last_file.replace(path.into()).as_deref() != Some(path) {
                out.line(format_args!("==> {} <==", printable(&path.to_string_lossy(), 4096)))?;
            }
            file.seek(SeekFrom::Start(*offset))?;
            let shown = io::copy(&mut file.take(self.room), &mut out.to)?;
            *offset += shown;
            self.room -= shown;
        }
        Ok(())
    }
}

fn open(path: &Path) -> io::Result<Option<File>> {
    if_present(open_regular(path)).map_err(failed("read", path))
}

/// The offset of the file's last `lines`, or of its last `most_bytes` if that is later.
fn start_of_last(mut lines: usize, file: &File, most_bytes: u64) -> io::Result<u64> {
    let length = file.metadata()?.len();
    let (earliest, mut end) = (length.saturating_sub(most_bytes), length);
    let mut buffer = vec![0; 64 << 10];
    while end > earliest && lines > 0 {
        let start = end.saturating_sub(buffer.len() as u64).max(earliest);
        let block = &mut buffer[..(end - start) as usize];
        file.read_exact_at(block, start)?;
        let breaks = block.iter().enumerate().rev().filter(|&(_, &byte)| byte == b'\n');
        // The break at the file's end begins no line.
        for line in breaks.map(|(at, _)| start + at as u64 + 1).filter(|&it| it < length) {
            lines -= 1;
            if lines == 0 {
                return Ok(line);
            }
        }
        end = start;
    }
    Ok(end)
}
