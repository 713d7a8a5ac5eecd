//! The reviewed way out of a store: a researcher requests an export, and a steward decides on it.
//!
//! Root keeps its own copy of each request, so nobody can change a request after a steward has seen
//! it. The files are read and written with the researcher's rights.

mod ask;
mod queue;
mod release;
mod request;
mod review;

use std::io;
use std::path::Path;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use sguard_state::files::Replace;
use sguard_state::format::STORE_RECORD;
use sguard_sys::account::Account;
use sguard_sys::fs::{failed, read_regular};
use sguard_sys::users::Person;
use sguard_types::text::quoted;

pub use self::ask::{Requested, ask, own_requests};
pub use self::queue::Queue;
pub use self::release::Examined;
pub use self::request::{Answer, REQUEST_DIR, Request};
pub use self::review::{Inspection, Review};
use crate::{OpenStore, Tree, files_and_size};

const EXPORT: &str = "export";

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, strum::Display)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum State {
    Waiting,
    Approved,
    Released,
    Rejected,
}

impl State {
    pub fn is_open(self) -> bool {
        matches!(self, Self::Waiting | Self::Approved)
    }
}

/// Root's copy of a request, with the steward's decision.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Export {
    pub id: String,
    pub store: String,
    pub asked_by: Person,
    /// When root took its copy. Files that differ from the list of that time are never released.
    pub seen_at: Timestamp,
    #[serde(flatten)]
    pub request: Request,
    pub state: State,
    pub decided_by: Option<Person>,
    pub decided_at: Option<Timestamp>,
    /// Why the export was rejected, or was approved in spite of concerns.
    pub note: Option<String>,
    /// The steward approved, knowing that the researcher may no longer use the store.
    #[serde(default)]
    pub despite_no_access: bool,
}

impl Export {
    pub fn bytes(&self) -> u64 {
        self.request.files.iter().fold(0, |sum, file| file.bytes.saturating_add(sum))
    }

    /// Such as `export 0123456789ab: 2 files (1.91 MiB) from store "trial"`.
    pub fn title(&self) -> String {
        let files = files_and_size(self.request.files.len() as u64, self.bytes());
        format!("export {}: {files} from store {}", self.id, quoted(&self.store))
    }

    fn decide(&mut self, state: State, by: &Person, note: Option<String>) {
        (self.state, self.note) = (state, note);
        (self.decided_by, self.decided_at) = (Some(by.clone()), Some(Timestamp::now()));
    }

    fn read(file: &Path) -> io::Result<Self> {
        let bytes = read_regular(file).map_err(failed("read", file))?;
        STORE_RECORD.decode(&bytes).map_err(failed("read", file))
    }

    fn all(store: &OpenStore) -> io::Result<impl Iterator<Item = io::Result<Self>> + use<>> {
        Ok(store.records.files(&[EXPORT])?.into_iter().map(|file| Self::read(&file)))
    }

    fn save(&self, store: &OpenStore) -> io::Result<()> {
        let file = store.records.file(&self.id, EXPORT);
        STORE_RECORD.write(file, self, Replace::DURABLE)?;
        let (by, note) = (self.decided_by.as_ref().map(Person::to_string), self.note.clone());
        let answer = Answer { state: self.state, by, note };
        // The answer only informs the researcher, who may be over quota or have no account any more.
        let _ = self.as_researcher(store).map(|tree| answer.save(&tree, &self.id));
        Ok(())
    }

    fn as_researcher(&self, store: &OpenStore) -> io::Result<Tree> {
        store.tree.as_user(Account::of(self.asked_by.uid)?)
    }
}
