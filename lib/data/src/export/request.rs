//! The researcher's side. A request is a file in the store, as a confined job can write nowhere
//! else, and the file's owner is the proof of who asks.

use std::ffi::OsStr;
use std::io::{self, Read, Write};
use std::path::Path;

use indicatif::ProgressBar;
use serde::{Deserialize, Serialize};
use sguard_policy::Policy;
use sguard_sys::fs::if_present;
use sguard_types::text::quoted;

use super::State;
use crate::checksum::Summing;
use crate::scan::{Scanned, Scanner};
use crate::tree::{Facts, Folder, Kind};
use crate::{Entry, Name, Tree, is_id, listing};

pub const MOST_FILES: usize = 10_000;
const MOST_BYTES: u64 = 8 << 20;
pub(crate) const TRAY: &str = ".sguard-exports";
const HOSTS_OWN: [&str; 4] = ["/dev", "/run", "/tmp", "/var/tmp"];
/// Only a file's owner can give it this mode, so a colleague cannot pass off one that they could write.
const SEALED: u32 = 0o400;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Request {
    /// A directory outside the store, without symlinks.
    pub to: Name,
    pub reason: String,
    pub files: Vec<Entry>,
}

/// What the researcher is told.
#[derive(Debug, Serialize, Deserialize)]
pub struct Answer {
    pub state: State,
    pub by: Option<String>,
    pub note: Option<String>,
}

fn in_tray(id: &str, kind: &str) -> Name {
    Name::of(TRAY).join(format!("{id}.{kind}"))
}

/// Anybody who can enter the store can put a file there. Only its owner can take another's away.
pub(super) fn make_tray(top: &Folder) -> io::Result<()> {
    top.make(OsStr::new(TRAY), 0o1777)
}

fn put(store: &Tree, path: &Name, content: &impl Serialize) -> io::Result<()> {
    let (text, (tray, name)) = (listing::encode(content)?, path.split());
    if text.len() as u64 > MOST_BYTES {
        return Err(io::Error::other(format!(
            "it would pass {} MiB; ask for fewer files",
            MOST_BYTES >> 20
        )));
    }
    let (tray, draft) =
        (store.folder(&tray)?, name.to_owned().into_string().unwrap_or_default() + ".draft");
    let mut file = tray.create(draft.as_ref(), SEALED)?;
    file.write_all(&text).and_then(|()| file.sync_all())?;
    tray.rename(draft.as_ref(), name)
}

fn get<T: serde::de::DeserializeOwned>(store: &Tree, path: &Name) -> io::Result<(T, Facts)> {
    let ((file, facts), mut text) = (store.file(path)?, Vec::new());
    if facts.mode != SEALED || facts.links != 1 || facts.bytes > MOST_BYTES {
        return Err(io::Error::other("`sguard data export` did not leave it so; ask again"));
    }
    file.take(MOST_BYTES).read_to_end(&mut text)?;
    // The parser's message would quote the file.
    let damaged = |error: io::Error| match error.kind() {
        io::ErrorKind::Other => error,
        _ => io::Error::other("it is damaged; ask again"),
    };
    Ok((listing::decode(&text).map_err(damaged)?, facts))
}

impl Request {
    /// The steward's host has to see the same directory there as the researcher does.
    pub fn check_destination(policy: &Policy, to: &Name) -> io::Result<()> {
        let mut local = HOSTS_OWN.iter().map(Path::new).chain([policy.scratch.path.as_path()]);
        let refused = |why: String| Err(io::Error::other(format!("{to} {why}")));
        match policy.store_at(to).filter(|(_, store)| store.source.is_some()) {
            Some((name, _)) => refused(format!(
                "lies in store {}, which only jobs see there; export elsewhere, and ingest that",
                quoted(name)
            )),
            None if local.any(|dir| to.starts_with(dir)) => {
                refused("is each job's or each host's own; give --to a shared directory".into())
            }
            None => Ok(()),
        }
    }

    /// The regular files at and below `tops`, and their size.
    pub fn gather(store: &Tree, tops: &[Name]) -> io::Result<(Vec<Name>, u64)> {
        let (mut files, mut bytes) = (std::collections::BTreeSet::new(), 0u64);
        for (path, facts) in tops.iter().flat_map(|top| store.walk(top)).filter(|it| !it.0.is_own())
        {
            let facts = facts.map_err(path.failed("export"))?;
            match facts.kind {
                Kind::Folder => {}
                Kind::File if files.len() < MOST_FILES => {
                    bytes = bytes.saturating_add(facts.bytes * u64::from(files.insert(path)));
                }
                Kind::File => {
                    return Err(io::Error::other(format!(
                        "an export may have {MOST_FILES} files; ask in parts"
                    )));
                }
                _ => {
                    return Err(io::Error::other(format!(
                        "{path} is a symlink or a special file; name the files without it"
                    )));
                }
            }
        }
        match files.is_empty() {
            true => Err(io::Error::other("there is no file in what you named")),
            false => Ok((files.into_iter().collect(), bytes)),
        }
    }

    /// One reading gives both its checksum and its scan.
    pub fn describe(
        store: &Tree,
        path: &Name,
        scanner: &mut Scanner,
        progress: &ProgressBar,
    ) -> io::Result<(Entry, Scanned)> {
        let mut reader =
            Summing::new(progress.wrap_read(store.file(path).map_err(path.failed("read"))?.0));
        let mut scanned = scanner.content(&mut reader);
        scanner.name(path.bytes(), &mut scanned);
        Ok((reader.finish(path).map_err(path.failed("read"))?.0, scanned))
    }

    pub fn file(&self, store: &Tree, id: &str) -> io::Result<()> {
        let made = store.folder(&Name::default()).and_then(|top| make_tray(&top));
        let filed = made.and_then(|()| put(store, &in_tray(id, "request"), self));
        filed.map_err(store.path.join(TRAY).failed("leave the request in"))
    }

    /// The ids in the tray, each with who seems to ask.
    pub fn ids(store: &Tree) -> io::Result<Vec<(String, u32)>> {
        let listed = if_present(store.list(&Name::of(TRAY)))
            .map_err(store.path.join(TRAY).failed("list"))?;
        let ids = listed.into_iter().flatten().filter_map(|(path, facts)| {
            let id = path.file_name()?.to_str()?.strip_suffix(".request").filter(|id| is_id(id))?;
            Some((id.to_owned(), facts.ok()?.uid))
        });
        Ok(ids.collect())
    }

    pub fn read(store: &Tree, id: &str) -> io::Result<(Self, Facts)> {
        let (request, facts): (Self, _) = get(store, &in_tray(id, "request"))?;
        let is_sound = request.to.is_absolute()
            && (1..=MOST_FILES).contains(&request.files.len())
            && request.files.is_sorted_by(|one, next| one.path < next.path);
        is_sound
            .then_some((request, facts))
            .ok_or_else(|| io::Error::other("it is damaged; ask again"))
    }
}

impl Answer {
    pub fn read(store: &Tree, id: &str) -> io::Result<Option<Self>> {
        Ok(if_present(get(store, &in_tray(id, "answer")))?.map(|(answer, _)| answer))
    }

    pub(super) fn leave(&self, store: &Tree, id: &str) -> io::Result<()> {
        put(store, &in_tray(id, "answer"), self)
    }
}
