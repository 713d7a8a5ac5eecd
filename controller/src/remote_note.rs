//! A controller keeps its [`RemoteNote`] in StateSaveLocation, as the length of a file.

use std::io;
use std::path::PathBuf;

use sguard_daemon::remote_note::{self, RemoteNote};
use sguard_state::{files, paths};
use sguard_sys::fs::{at_path, if_present};

use crate::shared::Shared;

/// `host` is this controller's name.
pub fn keep(shared: &Shared, host: &str) {
    remote_note::keep(&shared.common, &InFile(paths::records_at_risk(&shared.conf, host)));
}

struct InFile(PathBuf);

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
