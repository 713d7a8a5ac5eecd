//! Goes through a tree in the order of its names. It holds one listing for each level, and no descriptor.

use std::ffi::OsStr;
use std::io;
use std::os::unix::ffi::OsStrExt;

use rustix::fs::{Dir, OFlags};
use rustix::io::Errno;
use sguard_sys::account::act_as;

use super::{Facts, Kind, Tree};
use crate::Name;

type Found = (Name, io::Result<Facts>);

impl Tree {
    /// `top` and all below it. A folder that cannot be listed comes as an error.
    pub fn walk(&self, top: &Name) -> impl Iterator<Item = Found> + use<'_> {
        let mut waiting = vec![(top.clone(), self.facts(top))];
        std::iter::from_fn(move || {
            let (path, facts) = waiting.pop()?;
            let facts = facts.and_then(|facts| {
                if facts.kind == Kind::Folder {
                    waiting.extend(self.list(&path)?.into_iter().rev());
                }
                Ok(facts)
            });
            Some((path, facts))
        })
    }

    pub fn list(&self, folder: &Name) -> io::Result<Vec<Found>> {
        let (dir, mut found) = (self.at(folder, OFlags::DIRECTORY)?, Vec::new());
        act_as(self.account.as_ref(), || {
            for entry in Dir::read_from(&dir)? {
                let entry = entry?;
                let name = OsStr::from_bytes(entry.file_name().to_bytes());
                match (name != "." && name != "..").then(|| Facts::at(&dir, name)) {
                    None | Some(Err(Errno::NOENT)) => {}
                    Some(facts) => found.push((folder.join(name), facts.map_err(Into::into))),
                }
            }
            Ok(())
        })?;
        found.sort_unstable_by(|one, other| one.0.bytes().cmp(other.0.bytes()));
        Ok(found)
    }
}
