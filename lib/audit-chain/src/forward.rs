//! Hands the lines of a directory's files to the local rsyslog, from a saved position, and hands
//! over again whatever rsyslog can have lost.

use std::collections::BTreeMap;
use std::fs::{self, File, Metadata, OpenOptions};
use std::io::{self, BufRead, BufReader, Seek, SeekFrom, Write};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::os::unix::net::UnixDatagram;
use std::path::Path;
use std::time::{Duration, Instant, SystemTime};

use rustix::fs::OFlags;
use serde::{Deserialize, Serialize};
use sguard_state::format::FORWARDING_POSITION;
use sguard_sys::fs::{at_path, read_regular};
use syslog::{Facility, Formatter3164, Logger, LoggerBackend};

use crate::Segment;

const POSITION_FILE: &str = "forwarded";
/// When rsyslog ends it loses what lay in its socket, and what the receiver had not acknowledged
/// yet. With short queues, all of that lies within this many bytes.
const SENT_AGAIN_BYTES: u64 = 1 << 20;
/// `windowSize` in the shipped configuration.
const WINDOW: usize = 2;
/// A long backlog must not keep the spool from being chained.
const LONGEST_TURN: Duration = Duration::from_secs(2);
/// A queue holds dequeued lines too, up to the size of one of its files.
const SHORT_BYTES: u64 = 256 << 10;
/// Room for all that the socket can hold.
const RESERVE_BYTES: u64 = 4 << 20;

/// A lost position only means that lines are sent again, and repeats verify.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
struct Position {
    file: Segment,
    offset: u64,
    /// The file and the offset when rsyslog's queues were last known to be short and working.
    settled: (Segment, u64),
    /// The file, the offset and the time when the queues were last seen short. It becomes `settled`
    /// once a later line shows that the queues were working.
    #[serde(default)]
    settling: Option<((Segment, u64), SystemTime)>,
    /// The inode and the time of rsyslog's socket, which change when rsyslog restarts.
    socket: (u64, i64, i64),
}

/// A value that changes whenever lines have been sent, for the first time or again.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Progress(Segment, u64, (u64, i64, i64));

/// rsyslog notices that its last lines were not acknowledged only when it has more to send, which
/// on an idle host is minutes later. This sends filler lines to make it notice. A controller drops them.
pub fn flush(socket: &Path) -> io::Result<()> {
    let mut send = connect(socket).map_err(at_path(socket))?;
    (0..WINDOW).try_for_each(|_| send("flush")).map_err(at_path(socket))
}

/// Follows no symlink, as a SIEM's outbox belongs to rsyslog's user, who need not be root.
/// Does not wait for a named pipe either.
fn unfollowed() -> OpenOptions {
    File::options().custom_flags((OFlags::NOFOLLOW | OFlags::NONBLOCK).bits() as i32).clone()
}

pub(crate) struct Forwarder<'d> {
    dir: &'d Path,
    position: Position,
}

impl<'d> Forwarder<'d> {
    pub fn new(dir: &'d Path) -> Self {
        let saved = read_regular(dir.join(POSITION_FILE)).ok();
        let position = saved.and_then(|text| FORWARDING_POSITION.decode(&text).ok());
        Self { dir, position: position.unwrap_or_default() }
    }

    /// All earlier files have been sent.
    pub fn file(&self) -> Segment {
        self.position.settled.0
    }

    pub fn progress(&self) -> Progress {
        Progress(self.position.file, self.position.offset, self.position.socket)
    }

    pub fn send_new_lines(mut self, socket: &Path, queues: &Queues) -> io::Result<bool> {
        let (saved, file) = (self.position, self.dir.join(POSITION_FILE));
        let sent = self.send(socket, queues);
        match &sent {
            Ok(true) => self.settle(socket, queues),
            // The disk may have filled up under lines that were sent, so count it as a restart.
            Err(error) if error.kind() == io::ErrorKind::StorageFull => {
                self.position.socket = Default::default();
            }
            _ => {}
        }
        if self.position != saved {
            // In place and of one length, which needs no room on a full disk.
            let text = serde_json::to_string(&FORWARDING_POSITION.versioned(self.position))?;
            let text = format!("{text:<384}");
            let out = unfollowed().write(true).create(true).truncate(false).open(&file);
            out.and_then(|mut out| out.write_all(text.as_bytes())).map_err(at_path(&file))?;
        }
        sent
    }

    fn settle(&mut self, socket: &Path, queues: &Queues) {
        let Ok(run_began) = fs::metadata(socket).and_then(|it| it.modified()) else { return };
        let Position { file, offset, settled, settling, .. } = &mut self.position;
        let (end, now) = ((*file, *offset), SystemTime::now());
        // Twice, so that the wait for the next position begins as soon as one is settled.
        for _ in 0..2 {
            // A time in the future, after the clock was set back, would delay the settling.
            settling.take_if(|(_, time)| *time > now);
            if settling.is_none() && *settled != end && queues.are_short() {
                *settling = Some((end, now));
            }
            let shown = settling.take_if(|(_, time)| queues.have_taken_lines(*time, run_began));
            *settled = shown.map_or(*settled, |(place, _)| place);
        }
    }

    fn send(&mut self, socket: &Path, queues: &Queues) -> io::Result<bool> {
        queues.check_room()?;
        let (mut send, started) = (connect(socket).map_err(at_path(socket))?, Instant::now());
        let segments = Segment::all(self.dir)?;
        let found = fs::metadata(socket).map_err(at_path(socket))?;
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
                send(&String::from_utf8_lossy(line.trim_ascii_end())).map_err(at_path(socket))?;
                self.position.offset += line.len() as u64;
                line.clear();
                queues.check_room()?;
                if started.elapsed() > LONGEST_TURN {
                    return Ok(false);
                }
            }
        }
        Ok(true)
    }

    fn rewind(&mut self, segments: &[Segment]) -> io::Result<()> {
        let ((file, offset), mut rest) = (self.position.settled, SENT_AGAIN_BYTES);
        (self.position.file, self.position.offset, self.position.settling) = (file, 0, None);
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

    /// Moves to the first line that begins at `offset` or later. A file that has been cut is sent whole.
    fn move_to(&mut self, segment: Segment, offset: u64) -> io::Result<BufReader<File>> {
        let path = self.dir.join(segment.to_string());
        let mut reader =
            BufReader::new(unfollowed().read(true).open(&path).map_err(at_path(&path))?);
        if (1..=reader.get_ref().metadata()?.len()).contains(&offset) {
            reader.seek(SeekFrom::Start(offset - 1))?;
            reader.skip_until(b'\n')?;
        }
        (self.position.file, self.position.offset) = (segment, reader.stream_position()?);
        Ok(reader)
    }
}

/// Gives a function that sends one line.
fn connect(socket: &Path) -> io::Result<impl FnMut(&str) -> io::Result<()>> {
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
    let mut logger = Logger::new(LoggerBackend::Unix(connection), formatter);
    Ok(move |line: &str| logger.info(line).map_err(io::Error::other))
}

/// rsyslog's disk queues in `dirs` whose `queue.filename` begins with `prefix`: one for each receiver.
/// rsyslog's socket does not acknowledge a line, so only their files show whether it has taken one.
pub(crate) struct Queues<'q> {
    pub dirs: &'q [&'q Path],
    pub prefix: &'static str,
}

impl Queues<'_> {
    /// rsyslog drops a line that its queue has no room for, and garbles the next ones.
    fn check_room(&self) -> io::Result<()> {
        let is_full = |dir: &&&Path| sguard_audit::is_disk_full(dir, |_| RESERVE_BYTES);
        self.dirs.iter().find(is_full).map_or(Ok(()), |dir| {
            let message = format!("the disk of {} is full; records wait for room", dir.display());
            Err(io::Error::new(io::ErrorKind::StorageFull, message))
        })
    }

    fn are_short(&self) -> bool {
        let bytes = |files: Vec<(_, Metadata)>| files.iter().map(|(_, it)| it.len()).sum::<u64>();
        self.files().into_values().all(|files| bytes(files) <= SHORT_BYTES)
    }

    /// Whether each queue that this run of rsyslog uses has taken a line after `time`. Once a
    /// receiver has shown a wrong certificate, rsyslog drops that queue's lines until it is restarted.
    fn have_taken_lines(&self, time: SystemTime, run_began: SystemTime) -> bool {
        self.files().values().all(|files| {
            let changes = files.iter().filter_map(|(kind, it)| Some((kind, it.modified().ok()?)));
            // The files that hold lines are numbered.
            let is_taken = |(kind, at): (&String, _)| kind.parse::<u64>().is_ok() && at > time;
            changes.clone().all(|(_, at)| at < run_began) || changes.clone().any(is_taken)
        })
    }

    /// The extension and the metadata of each file, by the queue's name.
    fn files(&self) -> BTreeMap<String, Vec<(String, Metadata)>> {
        let mut queues = BTreeMap::<_, Vec<_>>::new();
        for entry in self.dirs.iter().flat_map(fs::read_dir).flatten().flatten() {
            let file = entry.file_name();
            if let Some((name, kind)) = file.to_str().and_then(|file| file.split_once('.'))
                && name.starts_with(self.prefix)
                && let Ok(metadata) = entry.metadata()
            {
                queues.entry(name.to_owned()).or_default().push((kind.to_owned(), metadata));
            }
        }
        queues
    }
}
