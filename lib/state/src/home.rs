//! A user's lasting home: a directory in a store, which a confined job has in place of the real
//! home directory.

use std::io;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use crate::paths::{HOMES, REAL_HOME};

/// sguard's own directory in a lasting home or, for a job without one, in its scratch.
pub const OWN_DIR: &str = ".sguard";
/// In [`OWN_DIR`]: what has come from the real home.
pub const COPIES: &str = "copies.json";
/// In [`OWN_DIR`]: where each job's output is, and what its firewall has blocked.
pub const JOB_NOTES: &str = "jobs";

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Home {
    /// The real home directory without symlinks, over which the lasting one is mounted.
    pub mount_point: PathBuf,
    /// The same files by their path in the store.
    pub in_store: PathBuf,
}

impl Home {
    pub fn dir_in(store: &Path, user: &str) -> PathBuf {
        store.join(HOMES).join(user)
    }

    /// The path in the store of a file in the job's home. Any other path stays as it is.
    pub fn to_store(&self, path: &Path) -> PathBuf {
        moved(path, &self.mount_point, &self.in_store)
    }

    /// Resolves the symlinks in `path` as they are outside the job, where the home is the real one.
    pub fn resolve_outside(&self, path: &Path) -> io::Result<PathBuf> {
        let real = moved(&path.canonicalize()?, &self.mount_point, REAL_HOME.as_ref());
        Ok(moved(&real.canonicalize()?, REAL_HOME.as_ref(), &self.mount_point))
    }
}

fn moved(path: &Path, from: &Path, to: &Path) -> PathBuf {
    path.strip_prefix(from)
        .map_or(path.into(), |rest| to.components().chain(rest.components()).collect())
}
