//! Writes zeros over the files of a tree. That is a best effort: it reaches neither their names,
//! nor files that the job deleted, nor the copies that a journal or a flash disk keeps.

use std::collections::HashMap;
use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::path::Path;

use rustix::fs::{OFlags, SeekFrom, seek, syncfs};
use rustix::io::Errno;
use sguard_audit::event::Overwritten;
use sguard_sys::fs::failed;

use super::walk::{Entry, open, walk};

static ZEROS: [u8; 1 << 16] = [0; 1 << 16];

/// Returns once the zeros are on the disk; a file that was deleted sooner would not get them.
pub fn tree(top: &Path) -> io::Result<Overwritten> {
    let mut done = Overwritten::default();
    // For each file with several hard links, how many of them have not been visited.
    let mut names_to_come = HashMap::<u64, u64>::new();
    let overwrite = |entry: Entry| {
        let Some(found) = entry.regular_file()? else { return Ok(()) };
        #[allow(clippy::useless_conversion, reason = "it has 32 bits on Arm")]
        let to_come = names_to_come.entry(found.st_ino).or_insert(found.st_nlink.into());
        *to_come = to_come.saturating_sub(1);
        if *to_come == 0 {
            names_to_come.remove(&found.st_ino);
            let write = || zero(&open(entry.parent, entry.name, OFlags::WRONLY)?.into());
            done.bytes_overwritten += entry.ignoring_immutable(write)?;
            done.files_overwritten += 1;
        }
        Ok(())
    };
    let file_system = File::open(top).map_err(failed("overwrite", top))?;
    let walked = walk(top, || false, overwrite).and_then(|()| Ok(syncfs(file_system)?));
    walked.map_err(failed("overwrite", top))?;
    Ok(Overwritten { files_linked_outside: names_to_come.len() as u64, ..done })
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
