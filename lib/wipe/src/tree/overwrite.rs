//! Writes zeros over the files of a tree. That is a best effort: it reaches neither their names,
//! nor files that the job deleted, nor the copies that a journal or a flash disk keeps.

use std::collections::HashMap;
use std::ffi::CStr;
use std::fs::File;
use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::fs::FileExt;
use std::path::Path;

use rustix::fs::{AtFlags, FileType, OFlags, SeekFrom, seek, statat, syncfs};
use rustix::io::Errno;
use sguard_audit::event::Overwritten;
use sguard_sys::fs::failed;

use super::walk::{self, Visitor, ignoring_immutable};

static ZEROS: [u8; 1 << 16] = [0; 1 << 16];

#[derive(Default)]
struct Overwriter {
    done: Overwritten,
    /// For each file with several hard links, how many of them have not been visited.
    names_to_come: HashMap<u64, u64>,
}

impl Visitor for Overwriter {
    fn file(&mut self, dir: &OwnedFd, name: &CStr) -> io::Result<()> {
        let found = statat(dir, name, AtFlags::SYMLINK_NOFOLLOW)?;
        if !FileType::from_raw_mode(found.st_mode).is_file() {
            return Ok(());
        }
        #[allow(clippy::useless_conversion, reason = "it has 32 bits on Arm")]
        let to_come = self.names_to_come.entry(found.st_ino).or_insert(found.st_nlink.into());
        *to_come = to_come.saturating_sub(1);
        if *to_come == 0 {
            self.names_to_come.remove(&found.st_ino);
            let write = || zero(&walk::open(dir, name, OFlags::WRONLY)?.into());
            self.done.bytes_overwritten += ignoring_immutable(dir, name, write)?;
            self.done.files_overwritten += 1;
        }
        Ok(())
    }
}

/// Skips holes, which hold no data and could be larger than the disk.
fn zero(file: &File) -> io::Result<u64> {
    let (mut end, mut written) = (0, 0);
    loop {
        let start = match seek(file, SeekFrom::Data(end)) {
            Err(Errno::NXIO) => return Ok(written),
            found => found?,
        };
        end = seek(file, SeekFrom::Hole(start))?;
        for at in (start..end).step_by(ZEROS.len()) {
            file.write_all_at(&ZEROS[..ZEROS.len().min((end - at) as usize)], at)?;
        }
        written += end - start;
    }
}

/// Returns once the zeros are on the disk; a file that was deleted sooner would not get them.
pub fn tree(top: &Path) -> io::Result<Overwritten> {
    let mut overwriter = Overwriter::default();
    let mut overwrite = || {
        let file_system = File::open(top)?;
        walk::walk(top, &mut overwriter)?;
        io::Result::Ok(syncfs(file_system)?)
    };
    overwrite().map_err(failed("overwrite", top))?;
    let files_linked_outside = overwriter.names_to_come.len() as u64;
    Ok(Overwritten { files_linked_outside, ..overwriter.done })
}
