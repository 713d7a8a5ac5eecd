//! A file of JSON lines: a head with the format's version, and then any number of rows.

use std::fs::File;
use std::io::{self, BufRead, BufReader, BufWriter, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use serde::Serialize;
use serde::de::DeserializeOwned;
use sguard_state::format::STORE_RECORD;
use sguard_sys::fs::{failed, open_regular};

use crate::checksum::{Hasher, Sha256};

pub struct Writer {
    to: BufWriter<File>,
    path: PathBuf,
    hasher: Hasher,
}

impl Writer {
    pub fn create(path: &Path, head: &impl Serialize) -> io::Result<Self> {
        let file = File::options().write(true).create(true).truncate(true).mode(0o600).open(path);
        let to = BufWriter::new(file.map_err(failed("write", path))?);
        let mut writer = Self { to, path: path.to_owned(), hasher: Hasher::default() };
        writer.line(STORE_RECORD.encode(head)?)?;
        Ok(writer)
    }

    pub fn push(&mut self, row: &impl Serialize) -> io::Result<()> {
        self.line(serde_json::to_vec(row)?)
    }

    fn line(&mut self, mut line: Vec<u8>) -> io::Result<()> {
        line.push(b'\n');
        self.hasher.add(&line);
        self.to.write_all(&line).map_err(failed("write", &self.path))
    }

    /// After this, the rows that were pushed survive if this process is killed.
    pub fn flush(&mut self) -> io::Result<()> {
        self.to.flush().map_err(failed("write", &self.path))
    }

    /// Writes the file through to the disk, and returns its checksum.
    pub fn sync(&mut self) -> io::Result<Sha256> {
        self.flush()?;
        let sync_folder = |()| File::open(self.path.with_file_name(""))?.sync_all();
        self.to.get_ref().sync_all().and_then(sync_folder).map_err(failed("write", &self.path))?;
        Ok(self.hasher.checksum())
    }
}

/// The head is `None`, and the last row is left out, if a crash has cut them short.
pub fn read<Head: DeserializeOwned, Row: DeserializeOwned>(
    path: &Path,
) -> io::Result<(Option<Head>, impl Iterator<Item = io::Result<Row>> + use<Head, Row>)> {
    let mut from = BufReader::new(open_regular(path).map_err(failed("read", path))?);
    let mut lines = std::iter::from_fn(move || {
        let mut line = Vec::new();
        from.read_until(b'\n', &mut line).map(|_| line.ends_with(b"\n").then_some(line)).transpose()
    });
    let head = lines.next().map(|line| io::Result::Ok(STORE_RECORD.decode(&line?)?));
    let head = head.transpose().map_err(failed("read", path))?;
    let (path, parse) = (path.to_owned(), |line: Vec<u8>| Ok(serde_json::from_slice(&line)?));
    Ok((head, lines.map(move |line| line.and_then(parse).map_err(failed("read", &path)))))
}
