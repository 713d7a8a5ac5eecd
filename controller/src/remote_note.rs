//! A controller keeps its [`RemoteNote`] in StateSaveLocation, as the length of a file.

use std::io;
use std::path::PathBuf;

use sguard_daemon::remote_note::RemoteNote;
use sguard_state::files;
use sguard_sys::fs::{at_path, if_present};

pub struct InFile(pub PathBuf);

impl RemoteNote for InFile {
    fn read(&self) -> io::Result<u64> {
        let found = if_present(files::open(&self.0).and_then(|file| file.metadata()));
        Ok(found.map_err(at_path(&self.0))?.map_or(0, |it| it.len()))
    }

    fn write(&self, records: u64) -> io::Result<()> {
        if records == 0 {
            return files::remove(&self.0);
        }
        let file = files::open_or_create(&self.0)?;
        file.set_len(records).and_then(|()| file.sync_all()).map_err(at_path(&self.0))
    }
}
