//! Walks a tree in the order of its names. The walk keeps one listing for each level in memory, and
//! no open descriptor.

use std::ffi::OsStr;
use std::io;
use std::os::unix::ffi::OsStrExt;

use rustix::fs::{Dir, OFlags};
use rustix::io::Errno;
use sguard_sys::account::act_as;

use super::{Kind, Stat, Tree};
use crate::FilePath;

type Found = (FilePath, io::Result<Stat>);

impl Tree {
    /// `top` and all below it. A folder that cannot be listed comes as an error.
    pub fn walk(&self, top: &FilePath) -> impl Iterator<Item = Found> + use<'_> {
        let mut waiting = vec![(top.clone(), self.stat(top))];
        std::iter::from_fn(move || {
            let (path, stat) = waiting.pop()?;
            let stat = stat.and_then(|stat| {
                if stat.kind == Kind::Folder {
                    waiting.extend(self.list(&path)?.into_iter().rev());
                }
                Ok(stat)
            });
            Some((path, stat))
        })
    }

    pub fn list(&self, folder: &FilePath) -> io::Result<Vec<Found>> {
        let (dir, mut found) = (self.at(folder, OFlags::DIRECTORY)?, Vec::new());
        act_as(self.account.as_ref(), || {
            for entry in Dir::read_from(&dir)? {
                let entry = entry?;
                let name = OsStr::from_bytes(entry.file_name().to_bytes());
                match (name != "." && name != "..").then(|| Stat::at(&dir, name)) {
                    None | Some(Err(Errno::NOENT)) => {}
                    Some(stat) => found.push((folder.join(name), stat.map_err(Into::into))),
                }
            }
            Ok(())
        })?;
        found.sort_unstable_by(|one, other| one.0.bytes().cmp(other.0.bytes()));
        Ok(found)
    }
}
