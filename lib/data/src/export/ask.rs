//! The researcher's side of an export. It needs only the researcher's own rights.

use std::collections::BTreeSet;
use std::io;
use std::path::PathBuf;

use anyhow::{Context, Result, anyhow, bail, ensure};
use rustix::process::geteuid;
use serde::Serialize;
use sguard_policy::Policy;
use sguard_state::home::Home;
use sguard_state::paths::REAL_HOME;
use sguard_state::status;
use sguard_sys::users;
use sguard_types::text::quoted;

use super::request::{BY_ROOT, MAX_FILES, check_waiting};
use super::{Answer, Examined, Request, State};
use crate::feedback::bytes_bar;
use crate::real_paths::Access;
use crate::records::new_id;
use crate::scan::{Scanned, Scanner};
use crate::store::{self, Located};
use crate::{FilePath, Tree};

const NO_FILES: &str = "there is no file in what you named";
const NOT_SAVED: &str = "ask from a job that may write to the store; if this is one, have a \
                         steward run `sguard data export list` once";

#[derive(Serialize)]
pub struct Requested {
    pub id: String,
    pub store: String,
    pub to: FilePath,
    pub files: u64,
    pub bytes: u64,
}

/// Requests the export of `files` to the directory `to`, by default the user's home. Calls `report`
/// with the masked path of each file whose scan is not clean. Without `report`, no error names a
/// file that was found in a directory either.
pub fn ask(
    policy: &Policy,
    files: &[PathBuf],
    to: Option<PathBuf>,
    reason: String,
    mut report: Option<impl FnMut(&FilePath, &Scanned) -> io::Result<()>>,
) -> Result<Requested> {
    let uid = geteuid().as_raw();
    ensure!(uid != 0, BY_ROOT);
    let stores = store::locate_for_user(policy)?;
    let (home, read_only) = status::own()?.map(|job| (job.home, job.read_only)).unwrap_or_default();
    let (store, tops) = common_store(&stores, files, home.as_ref())?;
    ensure!(
        !read_only.contains(&policy.stores[store.name].path),
        "store {} is read-only for this job, and a request is saved in its store; in \
         `sguard shell`, copy the files to your home directory, and export the copies",
        quoted(store.name)
    );
    let typed =
        FilePath(to.or_else(|| users::home(uid)).context("give the destination with --to")?);
    let remedy = "--to has to exist outside jobs; create it on a login host";
    let to = home.map_or_else(|| typed.canonicalize(), |home| home.resolve_outside(&typed));
    let to = to.map(FilePath).map_err(typed.failed("find")).context(remedy)?;
    ensure!(to.is_dir(), "{typed} is not a directory");
    let is_outside = store::containing(&stores, &to).is_none_or(|it| it.name != store.name);
    ensure!(is_outside, "{typed} is in the store itself; give --to a directory outside the store");
    Request::check_destination(policy, &to)?;

    let mut tree = Tree::open(&store.real, None)?;
    let waiting = own_answers(&tree).filter(|(_, answer)| answer.state == State::Waiting).count();
    check_waiting(uid, waiting)?;
    tree.exclude(stores.iter().map(|it| &it.real));
    let names_files = report.is_some();
    let shown = |path: &FilePath| match names_files || tops.contains(path) {
        true => path.clone(),
        false => FilePath::of("a file (its name is shown only on a terminal)"),
    };
    let (paths, bytes) = regular_files(&tree, &tops, shown)?;
    let mut scanner = Scanner::new(&policy.patterns)?;
    let progress = bytes_bar("reading", || bytes);
    let mut request = Request { to, reason, files: Vec::new() };
    for path in &paths {
        let read = |(file, _)| Examined::read(progress.wrap_read(file), path, Some(&mut scanner));
        let Examined { entry, scanned, .. } =
            tree.file(path).and_then(read).map_err(|error| shown(path).failed("read")(error))?;
        if let Some(report) = report.as_mut().filter(|_| !scanned.is_clean()) {
            report(&scanner.masked(path), &scanned)?;
        }
        request.files.push(entry);
    }
    let id = new_id()?;
    request.save(&tree, &id).context(NOT_SAVED)?;
    Ok(Requested { id, store: store.name.into(), to: request.to, files: paths.len() as u64, bytes })
}

/// The one store that all of `files` are in, and their paths within that store.
fn common_store<'s>(
    stores: &'s [Located],
    files: &[PathBuf],
    home: Option<&Home>,
) -> Result<(&'s Located<'s>, Vec<FilePath>)> {
    let (mut common, mut paths) = (None, Vec::new());
    for typed in files.iter().map(FilePath::of) {
        let real = typed.canonicalize().map_err(typed.failed("find"));
        let real = real.map_err(|error| anyhow!("{error}{}", hint_if_missing(&typed, home)))?;
        let real = home.map_or(real.clone(), |home| home.to_store(&real));
        let store = store::containing(stores, &real)
            .with_context(|| format!("{typed} is not in a store; put it in one first"))?;
        let is_same = common.get_or_insert(store).name == store.name;
        ensure!(is_same, "the files are in more than one store; request one export for each store");
        paths.extend(real.strip_prefix(&store.real).map(FilePath::of));
    }
    Ok((common.context(NO_FILES)?, paths))
}

fn hint_if_missing(typed: &FilePath, home: Option<&Home>) -> &'static str {
    if typed.bytes().contains(&b'*') {
        "; a login host cannot expand a pattern in a store, so run this in `sguard shell`"
    } else if home.is_some_and(|home| typed.starts_with(&home.mount_point)) {
        "; for a file in the lasting home of another study, add --study"
    } else {
        ""
    }
}

/// The regular files at and below `tops`, and their total size. `shown` names a file in an
/// error.
fn regular_files(
    store: &Tree,
    tops: &[FilePath],
    shown: impl Fn(&FilePath) -> FilePath,
) -> Result<(BTreeSet<FilePath>, u64)> {
    let (mut files, mut bytes) = (BTreeSet::new(), 0u64);
    // A lasting home has links to such files, which need no export.
    let is_in_real_home = |link: &FilePath| {
        store.path.join(&link.0).read_link().is_ok_and(|target| target.starts_with(REAL_HOME))
    };
    let found = tops.iter().flat_map(|top| store.walk(top));
    for (path, stat) in found.filter(|(path, _)| !path.is_reserved()) {
        let stat = stat.map_err(|error| shown(&path).failed("export")(error))?;
        if stat.kind.is_file() {
            let has_room = files.len() < MAX_FILES;
            ensure!(has_room, "an export may have at most {MAX_FILES} files; request it in parts");
            bytes = bytes.saturating_add(stat.bytes * u64::from(files.insert(path)));
        } else if !stat.kind.is_dir() && !is_in_real_home(&path) {
            bail!("{} is a symlink or a special file; name the files without it", shown(&path));
        }
    }
    ensure!(!files.is_empty(), NO_FILES);
    Ok((files, bytes))
}

fn own_answers(store: &Tree) -> impl Iterator<Item = (String, Answer)> {
    let ids = Request::ids(store).into_iter().flatten();
    ids.filter(|(_, uid)| *uid == geteuid().as_raw())
        .map(|(id, _)| (id.clone(), Answer::read(store, &id)))
}

/// The store, id and answer of each of this user's requests, in the stores that they can open.
/// Calls `warn` for each store that hangs or is broken.
pub fn own_requests(
    policy: &Policy,
    warn: impl Fn(&str),
) -> io::Result<Vec<(&str, String, Answer)>> {
    let mut found = Vec::new();
    for store in store::locate_for_user(policy)? {
        if let Access::Broken(cause) | Access::Unresolved(cause) = &store.access {
            warn(&format!("store {} does not work, and is left out: {cause}", quoted(store.name)));
            continue;
        }
        // Most stores are closed to any one user.
        if let Ok(tree) = Tree::open(&store.real, None) {
            found.extend(own_answers(&tree).map(|(id, answer)| (store.name, id, answer)));
        }
    }
    Ok(found)
}
