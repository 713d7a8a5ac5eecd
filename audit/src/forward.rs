//! Hands a chain's lines to the local rsyslog, from a saved position.

use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, Seek, SeekFrom};
use std::os::unix::fs::MetadataExt;
use std::os::unix::net::UnixDatagram;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};
use syslog::{Facility, Formatter3164, Logger, LoggerBackend};

use crate::{Segment, at};

/// When rsyslog ends it loses what lay in its socket, and what the controller had not acknowledged
/// yet. With a short queue, all of that lies within this many bytes.
const SENT_AGAIN_BYTES: u64 = 1 << 20;
const SHORT_QUEUE_BYTES: u64 = 256 << 10;
/// A long backlog must not keep the spool from being chained.
const LONGEST_TURN: Duration = Duration::from_secs(2);

/// A lost position only means that lines are sent again, and repeats verify.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
struct Position {
    version: u32,
    file: Segment,
    offset: u64,
    /// The file and the offset when rsyslog's queue was last seen to be short.
    settled: (Segment, u64),
    /// Tells one run of rsyslog from the next.
    socket: (u64, i64, i64),
}

pub(crate) struct Forwarder<'d> {
    dir: &'d Path,
    position: Position,
}

impl<'d> Forwarder<'d> {
    pub fn new(dir: &'d Path) -> Self {
        let saved = fs::read(position_file(dir)).ok();
        let saved = saved.and_then(|text| serde_json::from_slice(&text).ok());
        let position = saved.filter(|it: &Position| it.version == 1);
        Self { dir, position: position.unwrap_or(Position { version: 1, ..Position::default() }) }
    }

    /// All files before it have been sent.
    pub fn file(&self) -> Segment {
        self.position.settled.0
    }

    pub fn send_new_lines(mut self, socket: &Path, queue_dirs: &[&Path]) -> io::Result<bool> {
        let (saved, file) = (self.position, position_file(self.dir));
        let sent = self.send(socket);
        if sent.as_ref().is_ok_and(|&is_all| is_all)
            && queued_bytes(queue_dirs) <= SHORT_QUEUE_BYTES
        {
            self.position.settled = (self.position.file, self.position.offset);
        }
        if self.position != saved {
            // In place and of one length, which needs no room on a full disk.
            let text = format!("{:<256}", serde_json::to_string(&self.position)?);
            let out = File::options().write(true).create(true).truncate(false).open(&file);
            out.and_then(|mut out| io::Write::write_all(&mut out, text.as_bytes()))
                .map_err(at(&file))?;
        }
        sent
    }

    fn send(&mut self, socket: &Path) -> io::Result<bool> {
        let (mut logger, started) = (connect(socket).map_err(at(socket))?, Instant::now());
        let segments = Segment::all(self.dir)?;
        let found = fs::metadata(socket).map_err(at(socket))?;
        let identity = (found.ino(), found.mtime(), found.mtime_nsec());
        if std::mem::replace(&mut self.position.socket, identity) != identity {
            self.rewind(&segments)?;
        }
        let first = self.position.file;
        for &segment in segments.iter().filter(|&&segment| segment >= first) {
            let offset = if segment == first { self.position.offset } else { 0 };
            let mut reader = self.move_to(segment, offset)?;
            let mut line = Vec::new();
            while reader.read_until(b'\n', &mut line)? > 0 && line.ends_with(b"\n") {
                let sent = logger.info(String::from_utf8_lossy(line.trim_ascii_end()));
                sent.map_err(io::Error::other).map_err(at(socket))?;
                self.position.offset += line.len() as u64;
                line.clear();
                if started.elapsed() > LONGEST_TURN {
                    return Ok(false);
                }
            }
        }
        Ok(true)
    }

    fn rewind(&mut self, segments: &[Segment]) -> io::Result<()> {
        let ((file, offset), mut rest) = (self.position.settled, SENT_AGAIN_BYTES);
        (self.position.file, self.position.offset) = (file, 0);
        for &segment in segments.iter().rev().filter(|&&segment| segment <= file) {
            let length = fs::metadata(self.dir.join(segment.to_string()))?.len();
            let end = if segment == file { offset.min(length) } else { length };
            (self.position.file, self.position.offset) = (segment, end.saturating_sub(rest));
            rest = rest.saturating_sub(end);
            if rest == 0 {
                break;
            }
        }
        Ok(())
    }

    /// To the first line that begins at `offset` or later. A file that has been cut is sent whole.
    fn move_to(&mut self, segment: Segment, offset: u64) -> io::Result<BufReader<File>> {
        let path = self.dir.join(segment.to_string());
        let mut reader = BufReader::new(File::open(&path).map_err(at(&path))?);
        if (1..=reader.get_ref().metadata()?.len()).contains(&offset) {
            reader.seek(SeekFrom::Start(offset - 1))?;
            reader.skip_until(b'\n')?;
        }
        (self.position.file, self.position.offset) = (segment, reader.stream_position()?);
        Ok(reader)
    }
}

fn queued_bytes(dirs: &[&Path]) -> u64 {
    let entries = dirs.iter().flat_map(fs::read_dir).flatten().flatten();
    let queue =
        entries.filter(|entry| entry.file_name().to_string_lossy().starts_with("sguard-audit."));
    queue.flat_map(|entry| entry.metadata()).map(|file| file.len()).sum()
}

fn position_file(dir: &Path) -> PathBuf {
    dir.join("forwarded")
}

fn connect(socket: &Path) -> io::Result<Logger<LoggerBackend, Formatter3164>> {
    let connection = UnixDatagram::unbound()?;
    connection.connect(socket)?;
    // A stuck rsyslog must not keep the spool from being chained.
    connection.set_write_timeout(Some(Duration::from_secs(1)))?;
    let formatter = Formatter3164 {
        facility: Facility::LOG_AUTHPRIV,
        hostname: None,
        process: "sguard-audit".into(),
        pid: std::process::id(),
    };
    Ok(Logger::new(LoggerBackend::Unix(connection), formatter))
}
