//! The files of a request and its answer. They lie in the store, because a confined job can write
//! nowhere else. The owner of the request's file is the proof of who asks.

use std::ffi::OsStr;
use std::io::{self, Read, Write};
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use sguard_policy::Policy;
use sguard_state::format::{DecodeError, STORE_RECORD};
use sguard_sys::fs::if_present;
use sguard_sys::users::Person;
use sguard_types::text::quoted;

use super::State;
use crate::records::is_id;
use crate::tree::Folder;
use crate::{Entry, FilePath, Tree};

pub const REQUEST_DIR: &str = ".sguard-exports";
pub(super) const MAX_FILES: usize = 10_000;
const MAX_BYTES: u64 = 8 << 20;
/// The most waiting exports of one user in one store. Without a limit, a user could fill root's disk.
const MAX_WAITING: usize = 20;
/// Each job or each host has its own of these.
const LOCAL_DIRS: [&str; 4] = ["/dev", "/run", "/tmp", "/var/tmp"];
/// Only a file's owner can set this mode, so a colleague cannot forge a request in another's file.
const MODE: u32 = 0o400;
const DAMAGED: &str = "it is damaged; request the export again";
pub(super) const BY_ROOT: &str = "request the export under your own name, without sudo";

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

pub(super) fn check_waiting(uid: u32, waiting: usize) -> Result<()> {
    if waiting >= MAX_WAITING {
        let remedy = "a steward has to decide on some first";
        bail!("{waiting} exports of {} are waiting already; {remedy}", Person::with_uid(uid));
    }
    Ok(())
}

fn write(store: &Tree, name: &str, content: &impl Serialize) -> Result<()> {
    let text = STORE_RECORD.encode(content)?;
    let fits = text.len() as u64 <= MAX_BYTES;
    ensure!(fits, "it would be larger than {} MiB; request fewer files", MAX_BYTES >> 20);
    let (dir, draft) = (store.folder(&FilePath::of(REQUEST_DIR))?, format!("{name}.draft"));
    let mut file = dir.create(draft.as_ref(), MODE)?;
    file.write_all(&text).and_then(|()| file.sync_all())?;
    Ok(dir.rename(draft.as_ref(), name.as_ref())?)
}

/// The content of a file, and its owner. `None` if there is no such file.
fn read<T: DeserializeOwned>(store: &Tree, name: &str) -> Result<Option<(T, u32)>> {
    let (path, mut text) = (FilePath::of(REQUEST_DIR).join(name), Vec::new());
    let Some((file, stat)) = if_present(store.file(&path))? else { return Ok(None) };
    let is_as_written = stat.mode == MODE && stat.links == 1 && stat.bytes <= MAX_BYTES;
    ensure!(is_as_written, "its mode, size or links have been changed; request the export again");
    file.take(MAX_BYTES).read_to_end(&mut text)?;
    match STORE_RECORD.decode(&text) {
        // The parser's message would quote the file.
        Err(DecodeError::Damaged(_)) => bail!(DAMAGED),
        decoded => Ok(Some((decoded?, stat.uid))),
    }
}

impl Request {
    /// The steward's host must see the same directory at `to` as the researcher does.
    pub(super) fn check_destination(policy: &Policy, to: &FilePath) -> Result<()> {
        if let Some((name, _)) = policy.store_at(to).filter(|(_, store)| store.source.is_some()) {
            let remedy = "export to another directory, then ingest the files";
            bail!("{to} is in closed store {}; {remedy}", quoted(name));
        }
        let mut local = LOCAL_DIRS.iter().map(Path::new).chain([policy.scratch.path.as_path()]);
        let is_local = local.any(|dir| to.starts_with(dir));
        ensure!(!is_local, "{to} is local to each job or host; give --to a shared directory");
        Ok(())
    }

    pub(super) fn save(&self, store: &Tree, id: &str) -> Result<()> {
        let save = || {
            make_request_dir(&store.folder(&FilePath::default())?)?;
            write(store, &format!("{id}.request"), self)
        };
        save().context(format!("cannot save the request in {}", store.path.join(REQUEST_DIR)))
    }

    /// The id of each request in the store, with the owner of its file.
    pub(super) fn ids(store: &Tree) -> io::Result<Vec<(String, u32)>> {
        let listed = if_present(store.list(&FilePath::of(REQUEST_DIR)))
            .map_err(store.path.join(REQUEST_DIR).failed("list"))?;
        let ids = listed.into_iter().flatten().filter_map(|(path, stat)| {
            let id = path.file_name()?.to_str()?.strip_suffix(".request")?;
            is_id(id).then_some((id.to_owned(), stat.ok()?.uid))
        });
        Ok(ids.collect())
    }

    /// The request, and the user who asks. `None` if the file has gone.
    pub(super) fn read(store: &Tree, id: &str) -> Result<Option<(Self, u32)>> {
        let name = format!("{id}.request");
        let Some((request, uid)) = read::<Self>(store, &name)? else { return Ok(None) };
        let is_valid = request.to.is_absolute()
            && (1..=MAX_FILES).contains(&request.files.len())
            && request.files.is_sorted_by(|one, next| one.path < next.path);
        ensure!(is_valid, DAMAGED);
        Ok(Some((request, uid)))
    }
}

impl Answer {
    /// A request without a readable answer counts as waiting.
    pub(super) fn read(store: &Tree, id: &str) -> Self {
        let waiting = Self { state: State::Waiting, by: None, note: None };
        read(store, &format!("{id}.answer")).ok().flatten().map_or(waiting, |(answer, _)| answer)
    }

    pub(super) fn save(&self, store: &Tree, id: &str) -> Result<()> {
        write(store, &format!("{id}.answer"), self)
    }
}
