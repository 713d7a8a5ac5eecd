//! A job's scratch, as its job record describes it.

use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use sguard_sys::fscrypt::KeyId;
use sguard_types::{ScratchMethod, Size};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ScratchDir {
    pub path: PathBuf,
    pub encrypted: bool,
    /// With fscrypt: set once the directory is encrypted, and always before the job may use it.
    pub key: Option<KeyId>,
    /// A confined job's `path` belongs to root, so that the job's owner cannot enter it from
    /// outside the job. The job has a directory inside `path`, and sees it at `link`. On the node,
    /// `link` is a symlink to that directory.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub link: Option<PathBuf>,
    /// `None` for plain scratch without a limit, whose files lie in `path` itself.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub holder: Option<Holder>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Holder {
    /// The name has a random part, as the holder outlasts the run and job ids wrap round.
    pub path: PathBuf,
    /// `None` for plain scratch, which has a holder only to have a limit.
    pub method: Option<ScratchMethod>,
    pub max_bytes: Option<Size>,
    pub is_made: bool,
    /// The kernel's id for the boot in which it was made.
    pub boot: String,
    /// Why each better method failed on this node.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub passed_over: Vec<String>,
}

impl Holder {
    /// The name of the directory in it that holds the job's files.
    pub const DATA: &str = "data";
}

impl ScratchDir {
    /// Where the job's files really lie. `path` is a bind mount of this, if there is a holder.
    pub fn data(&self) -> PathBuf {
        self.holder.as_ref().map_or(self.path.clone(), |holder| holder.path.join(Holder::DATA))
    }

    pub fn for_job(&self) -> &Path {
        self.link.as_ref().unwrap_or(&self.path)
    }

    /// `None` for plain scratch.
    pub fn method(&self) -> Option<ScratchMethod> {
        self.holder.as_ref()?.method
    }

    pub fn limit(&self) -> Option<Size> {
        self.holder.as_ref()?.max_bytes
    }

    pub fn root(&self) -> &Path {
        self.path.parent().unwrap_or(Path::new("/"))
    }
}
