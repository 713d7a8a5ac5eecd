//! The files of a request and its answer. They lie in the store, because a confined job can write
//! nowhere else. The owner of the request's file is the proof of who asks.

use std::ffi::OsStr;
use std::io::{self, Read, Write};
use std::path::Path;

use indicatif::ProgressBar;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use sguard_policy::Policy;
use sguard_state::format::{DecodeError, STORE_RECORD};
use sguard_sys::fs::if_present;

use super::State;
use crate::checksum::HashingReader;
use crate::error::{FileError, ensure};
use crate::scan::{Scanned, Scanner};
use crate::tree::{Folder, Stat};
use crate::{Entry, Error, FilePath, Result, Tree, id};

pub(crate) const REQUEST_DIR: &str = ".sguard-exports";
pub(super) const MAX_FILES: usize = 10_000;
const MAX_BYTES: u64 = 8 << 20;
/// Each job or each host has its own of these.
const LOCAL_DIRS: [&str; 4] = ["/dev", "/run", "/tmp", "/var/tmp"];
/// Only a file's owner can set this mode, so a colleague cannot forge a request in another's file.
const MODE: u32 = 0o400;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Request {
    /// A directory outside the store, without symlinks.
    pub to: FilePath,
    pub reason: String,
    pub files: Vec<Entry>,
}

/// What the researcher is told about the decision.
#[derive(Debug, Serialize, Deserialize)]
pub struct Answer {
    pub state: State,
    pub by: Option<String>,
    pub note: Option<String>,
}

/// Anybody who can enter the store can add a file there. The sticky bit protects each user's files.
pub(super) fn make_request_dir(top: &Folder) -> io::Result<()> {
    top.make(OsStr::new(REQUEST_DIR), 0o1777)
}

fn write(store: &Tree, name: &str, content: &impl Serialize) -> io::Result<()> {
    let text = STORE_RECORD.encode(content)?;
    ensure(text.len() as u64 <= MAX_BYTES, FileError::RequestTooLarge(MAX_BYTES >> 20))?;
    let (dir, draft) = (store.folder(&FilePath::of(REQUEST_DIR))?, format!("{name}.draft"));
    let mut file = dir.create(draft.as_ref(), MODE)?;
    file.write_all(&text).and_then(|()| file.sync_all())?;
    dir.rename(draft.as_ref(), name.as_ref())
}

fn read<T: DeserializeOwned>(store: &Tree, name: &str) -> io::Result<(T, Stat)> {
    let ((file, stat), mut text) = (store.file(&FilePath::of(REQUEST_DIR).join(name))?, Vec::new());
    let is_as_written = stat.mode == MODE && stat.links == 1 && stat.bytes <= MAX_BYTES;
    ensure(is_as_written, FileError::RequestAltered)?;
    file.take(MAX_BYTES).read_to_end(&mut text)?;
    match STORE_RECORD.decode(&text) {
        // The parser's message would quote the file.
        Err(DecodeError::Damaged(_)) => Err(FileError::RequestDamaged.into()),
        decoded => Ok((decoded?, stat)),
    }
}

impl Request {
    /// The steward's host must see the same directory at `to` as the researcher does.
    pub(super) fn check_destination(policy: &Policy, to: &FilePath) -> Result<()> {
        if let Some((name, _)) = policy.store_at(to).filter(|(_, store)| store.source.is_some()) {
            return Err(Error::DestinationInClosedStore(to.clone(), name.into()));
        }
        let mut local = LOCAL_DIRS.iter().map(Path::new).chain([policy.scratch.path.as_path()]);
        ensure(!local.any(|dir| to.starts_with(dir)), Error::DestinationIsLocal(to.clone()))
    }

    /// Reads a file once, for both its checksum and its scan.
    pub fn describe(
        store: &Tree,
        path: &FilePath,
        scanner: &mut Scanner,
        progress: &ProgressBar,
    ) -> io::Result<(Entry, Scanned)> {
        let (file, _) = store.file(path).map_err(path.failed("read"))?;
        let mut reader = HashingReader::new(progress.wrap_read(file));
        let mut scanned = scanner.content(&mut reader);
        scanner.name(path.bytes(), &mut scanned);
        Ok((reader.finish(path).map_err(path.failed("read"))?.0, scanned))
    }

    pub(super) fn save(&self, store: &Tree, id: &str) -> io::Result<()> {
        let made = store.folder(&FilePath::default()).and_then(|top| make_request_dir(&top));
        let saved = made.and_then(|()| write(store, &format!("{id}.request"), self));
        saved.map_err(store.path.join(REQUEST_DIR).failed("save the request in"))
    }

    /// The id of each request in the store, with the owner of its file.
    pub(super) fn ids(store: &Tree) -> io::Result<Vec<(String, u32)>> {
        let listed = if_present(store.list(&FilePath::of(REQUEST_DIR)))
            .map_err(store.path.join(REQUEST_DIR).failed("list"))?;
        let ids = listed.into_iter().flatten().filter_map(|(path, stat)| {
            let id = path.file_name()?.to_str()?.strip_suffix(".request")?;
            id::is_valid(id).then_some((id.to_owned(), stat.ok()?.uid))
        });
        Ok(ids.collect())
    }

    /// The request, and the user who asks. `None` if the file has gone.
    pub(super) fn read(store: &Tree, id: &str) -> io::Result<Option<(Self, u32)>> {
        let Some((request, stat)) = if_present(read::<Self>(store, &format!("{id}.request")))?
        else {
            return Ok(None);
        };
        let is_valid = request.to.is_absolute()
            && (1..=MAX_FILES).contains(&request.files.len())
            && request.files.is_sorted_by(|one, next| one.path < next.path);
        ensure(is_valid, FileError::RequestDamaged)?;
        Ok(Some((request, stat.uid)))
    }
}

impl Answer {
    /// A request without a readable answer counts as waiting.
    pub(super) fn read(store: &Tree, id: &str) -> Self {
        let waiting = Self { state: State::Waiting, by: None, note: None };
        read(store, &format!("{id}.answer")).map_or(waiting, |(answer, _)| answer)
    }

    pub(super) fn save(&self, store: &Tree, id: &str) -> io::Result<()> {
        write(store, &format!("{id}.answer"), self)
    }
}
