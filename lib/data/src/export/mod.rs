//! The approved way out of a store. Root keeps its own copy of each request, which nobody can
//! change after a steward has seen it, and reads and writes with the rights of the one who asked.

mod release;
mod request;

use std::fs::{self, File};
use std::io;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use sguard_policy::Policy;
use sguard_state::files::Replace;
use sguard_sys::account::Account;
use sguard_sys::fs::{failed, if_present};
use sguard_sys::users::Person;

pub use self::release::Examined;
pub(crate) use self::request::TRAY;
pub use self::request::{Answer, Request};
use crate::shelf::Shelf;
use crate::{Name, Place, Sha256, Tree, listing};

const EXPORT: &str = "export";
/// For one user in one store. More would let a user fill root's disk.
pub const MOST_WAITING: usize = 20;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum State {
    Waiting,
    Approved,
    Released,
    Rejected,
}

impl State {
    pub fn name(self) -> &'static str {
        match self {
            Self::Waiting => "waiting",
            Self::Approved => "approved",
            Self::Released => "released",
            Self::Rejected => "rejected",
        }
    }

    pub fn is_open(self) -> bool {
        matches!(self, Self::Waiting | Self::Approved)
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Export {
    pub id: String,
    pub store: String,
    pub asked_by: Person,
    /// When root took its copy. The files were as listed then, or they never leave.
    pub seen_at: Timestamp,
    #[serde(flatten)]
    pub request: Request,
    pub state: State,
    pub decided_by: Option<Person>,
    pub decided_at: Option<Timestamp>,
    /// Why it was rejected, or approved in spite of its scan.
    pub note: Option<String>,
    /// The steward knew that who asked may no longer use the store.
    #[serde(default)]
    pub despite_no_access: bool,
}

impl Export {
    pub fn bytes(&self) -> u64 {
        self.request.files.iter().fold(0, |sum, file| file.bytes.saturating_add(sum))
    }

    /// Of the files' names, sizes and checksums.
    pub fn digest(&self) -> io::Result<Sha256> {
        Ok(Sha256::of(&serde_json::to_vec(&self.request.files)?))
    }

    pub fn decide(&mut self, state: State, by: &Person, note: Option<String>) {
        (self.state, self.note) = (state, note);
        (self.decided_by, self.decided_at) = (Some(by.clone()), Some(Timestamp::now()));
    }

    /// The store whose export it is, if root has its copy.
    pub fn store_of<'p>(policy: &'p Policy, id: &str) -> Option<&'p str> {
        Shelf::store_with(policy, id, EXPORT)
    }

    /// One command at a time works on an export, for as long as it holds the file.
    pub fn open(place: &Place, id: &str) -> io::Result<(Self, File)> {
        let lock =
            place.shelf.lock(id).map_err(|it| io::Error::other(format!("export {id}: {it}")))?;
        Ok((Self::read(&place.shelf.file(id, EXPORT))?, lock))
    }

    fn read(file: &std::path::Path) -> io::Result<Self> {
        fs::read(file).and_then(|text| listing::decode(&text)).map_err(failed("read", file))
    }

    pub fn all(place: &Place) -> io::Result<impl Iterator<Item = io::Result<Self>> + use<>> {
        Ok(place.shelf.files(&[EXPORT])?.into_iter().map(|file| Self::read(&file)))
    }

    pub fn save(&self, place: &Place) -> io::Result<()> {
        let file = place.shelf.file(&self.id, EXPORT);
        Replace { durable: true, owner: None }.write(&file, &listing::encode(self)?)?;
        let (by, note) = (self.decided_by.as_ref().map(Person::to_string), self.note.clone());
        // A courtesy: the researcher may be over quota, or gone.
        let _ = self
            .store_for_researcher(place)
            .and_then(|store| Answer { state: self.state, by, note }.leave(&store, &self.id));
        Ok(())
    }

    fn store_for_researcher(&self, place: &Place) -> io::Result<Tree> {
        place.tree.used_by(Account::of(self.asked_by.uid)?)
    }

    /// Copies the requests that are new, each once `record` has succeeded. Gives those that it
    /// cannot take, with the cause.
    pub fn take_in(
        policy: &Policy,
        place: &Place,
        mut record: impl FnMut(&Self) -> io::Result<()>,
    ) -> io::Result<Vec<(String, io::Error)>> {
        // For a store in whose top folder researchers cannot write.
        let _ = place
            .tree
            .folder(&Name::default())
            .and_then(|top| request::make_tray(&top.for_its_owner()));
        let mut ids = Request::ids(&place.tree)?;
        ids.retain(|(id, _)| !place.shelf.file(id, EXPORT).exists());
        if ids.is_empty() {
            return Ok(Vec::new());
        }
        let (_lock, mut waiting, mut refused) =
            (place.shelf.wait_for_lock("tray")?, Vec::new(), Vec::new());
        for export in Self::all(place)? {
            waiting.extend(
                Some(export?).filter(|it| it.state == State::Waiting).map(|it| it.asked_by.uid),
            );
        }
        for (id, _) in ids.into_iter().filter(|(id, _)| !place.shelf.file(id, EXPORT).exists()) {
            let read =
                Request::read(&place.tree, &id).and_then(|(request, facts)| match facts.uid {
                    _ if Self::store_of(policy, &id).is_some() => {
                        Err(io::Error::other("its id is taken; ask again"))
                    }
                    0 => Err(io::Error::other("root asks for it; ask under your own name")),
                    uid if waiting.iter().filter(|&&it| it == uid).count() >= MOST_WAITING => {
                        Err(io::Error::other(format!(
                            "{} has {MOST_WAITING} waiting already",
                            Person::with_uid(uid)
                        )))
                    }
                    uid => Ok((request, uid)),
                });
            match if_present(read) {
                Ok(None) => {}
                Err(error) => refused.push((id, error)),
                Ok(Some((request, uid))) => {
                    let export = Self {
                        id,
                        store: place.name.into(),
                        asked_by: Person::with_uid(uid),
                        seen_at: Timestamp::now(),
                        request,
                        state: State::Waiting,
                        decided_by: None,
                        decided_at: None,
                        note: None,
                        despite_no_access: false,
                    };
                    record(&export).and_then(|()| export.save(place))?;
                    waiting.push(uid);
                }
            }
        }
        Ok(refused)
    }
}
