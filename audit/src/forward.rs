//! Hands a chain's lines to the local rsyslog, from a saved position.

use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, Seek, SeekFrom};
use std::os::unix::net::UnixDatagram;
use std::path::Path;
use std::time::Duration;

use syslog::{Facility, Formatter3164, Logger, LoggerBackend};

use crate::at;

/// A lost position only means that lines are sent again, and repeats verify.
pub(crate) fn send_new_lines(chain: &File, position_file: &Path, socket: &Path) -> io::Result<()> {
    let length = chain.metadata()?.len();
    let saved = fs::read_to_string(position_file).ok().and_then(|text| text.parse().ok());
    let mut position = saved.filter(|&position| position <= length).unwrap_or(0);
    if position == length {
        return Ok(());
    }
    let sent = send(chain, &mut position, socket).map_err(at(socket));
    fs::write(position_file, position.to_string()).map_err(at(position_file)).and(sent)
}

fn send(mut chain: &File, position: &mut u64, socket: &Path) -> io::Result<()> {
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

    chain.seek(SeekFrom::Start(*position))?;
    let (mut reader, mut line) = (BufReader::new(chain), Vec::new());
    while reader.read_until(b'\n', &mut line)? > 0 && line.ends_with(b"\n") {
        logger.info(String::from_utf8_lossy(line.trim_ascii_end())).map_err(io::Error::other)?;
        *position += line.len() as u64;
        line.clear();
    }
    Ok(())
}
