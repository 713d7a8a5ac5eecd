//! The researcher's side of an export. It needs only the researcher's own rights.

use std::collections::BTreeSet;
use std::io;
use std::path::PathBuf;

use rustix::process::geteuid;
use serde::Serialize;
use sguard_policy::Policy;
use sguard_sys::users::{self, Person};

use super::request::MAX_FILES;
use super::{Answer, MAX_WAITING, Request, State};
use crate::error::ensure;
use crate::scan::{Scanned, Scanner};
use crate::store::{self, Located};
use crate::tree::Kind;
use crate::{Error, Feedback, FilePath, Result, Tree, id};

/// A request that has been saved.
#[derive(Serialize)]
pub struct Requested {
    pub id: String,
    pub store: String,
    pub to: FilePath,
    pub files: u64,
    pub bytes: u64,
}

/// Requests the export of `files` to the directory `to`, by default the user's home. Calls `report`
/// with the masked path of each file whose scan is not clean.
pub fn ask(
    policy: &Policy,
    feedback: &dyn Feedback,
    files: &[PathBuf],
    to: Option<PathBuf>,
    reason: String,
    mut report: impl FnMut(&FilePath, &Scanned) -> io::Result<()>,
) -> Result<Requested> {
    let uid = geteuid().as_raw();
    ensure(uid != 0, Error::RequestByRoot)?;
    let stores = store::locate_all(policy, |store| &store.path);
    let (store, tops) = common_store(&stores, files)?;
    let typed = FilePath(to.or_else(|| users::home(uid)).ok_or(Error::NoDestination)?);
    let to = typed.canonicalize().map_err(typed.failed("find"));
    let to = FilePath(to.map_err(Error::MissingDestination)?);
    ensure(to.is_dir(), Error::DestinationNotDirectory(typed.clone()))?;
    let is_outside = store::containing(&stores, &to).is_none_or(|it| it.name != store.name);
    ensure(is_outside, Error::DestinationInStore(typed))?;
    Request::check_destination(policy, &to)?;

    let mut tree = Tree::open(&store.real, None)?;
    let waiting = own_answers(&tree).filter(|(_, answer)| answer.state == State::Waiting).count();
    if waiting >= MAX_WAITING {
        return Err(Error::TooManyWaiting(Person::with_uid(uid), waiting));
    }
    tree.exclude(stores.iter().map(|it| &it.real));
    let (paths, bytes) = regular_files(&tree, &tops)?;
    let mut scanner = Scanner::new(&policy.patterns)?;
    let progress = feedback.bytes_bar("reading", &|| bytes);
    let mut request = Request { to, reason, files: Vec::new() };
    for path in &paths {
        let (entry, scanned) = Request::describe(&tree, path, &mut scanner, &progress)?;
        if !scanned.is_clean() {
            report(&scanner.masked(path), &scanned)?;
        }
        request.files.push(entry);
    }
    let id = id::random()?;
    request.save(&tree, &id).map_err(Error::CannotSaveRequest)?;
    Ok(Requested { id, store: store.name.into(), to: request.to, files: paths.len() as u64, bytes })
}

/// The one store that all of `files` are in, and their paths within that store.
fn common_store<'s>(
    stores: &'s [Located],
    files: &[PathBuf],
) -> Result<(&'s Located<'s>, Vec<FilePath>)> {
    let (mut common, mut paths) = (None, Vec::new());
    for typed in files.iter().map(FilePath::of) {
        let real = typed.canonicalize().map_err(typed.failed("find"))?;
        let store = store::containing(stores, &real).ok_or(Error::NotInStore(typed))?;
        ensure(common.get_or_insert(store).name == store.name, Error::SeveralStores)?;
        paths.extend(real.strip_prefix(&store.real).map(FilePath::of));
    }
    Ok((common.ok_or(Error::NoFiles)?, paths))
}

/// The regular files at and below `tops`, and their total size.
fn regular_files(store: &Tree, tops: &[FilePath]) -> Result<(BTreeSet<FilePath>, u64)> {
    let (mut files, mut bytes) = (BTreeSet::new(), 0u64);
    let found = tops.iter().flat_map(|top| store.walk(top));
    for (path, stat) in found.filter(|(path, _)| !path.is_reserved()) {
        let stat = stat.map_err(path.failed("export"))?;
        match stat.kind {
            Kind::Folder => {}
            Kind::File if files.len() >= MAX_FILES => return Err(Error::TooManyFiles(MAX_FILES)),
            Kind::File => bytes = bytes.saturating_add(stat.bytes * u64::from(files.insert(path))),
            Kind::Symlink | Kind::Special => return Err(Error::NotExportable(path)),
        }
    }
    ensure(!files.is_empty(), Error::NoFiles).map(|()| (files, bytes))
}

fn own_answers(store: &Tree) -> impl Iterator<Item = (String, Answer)> {
    let ids = Request::ids(store).into_iter().flatten();
    ids.filter(|(_, uid)| *uid == geteuid().as_raw())
        .map(|(id, _)| (id.clone(), Answer::read(store, &id)))
}

/// The store, id and answer of each of this user's requests, in the stores that they can open.
pub fn own_requests(policy: &Policy) -> Vec<(&str, String, Answer)> {
    let mut found = Vec::new();
    for store in store::locate_all(policy, |store| &store.path) {
        // Most stores are closed to any one user.
        if let Ok(tree) = Tree::open(&store.real, None) {
            found.extend(own_answers(&tree).map(|(id, answer)| (store.name, id, answer)));
        }
    }
    found
}
