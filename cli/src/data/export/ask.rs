//! A researcher's side of `sguard data export`. It needs no more than the researcher's own rights.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use nix::unistd::geteuid;
use serde_json::json;
use sguard_data::export::{Answer, MOST_WAITING, Request, State};
use sguard_data::scan::Scanner;
use sguard_data::{Name, Tree, new_id};
use sguard_policy::Policy;
use sguard_policy_file::Loaded;
use sguard_sys::users;
use sguard_types::text::{printable, quoted};

use crate::Output;
use crate::data::display::{Rows, bytes_bar, files_and_size, scan_lines};
use crate::data::steward::merged;

/// Where this process sees each store: within a job, that is at its `path`.
fn stores_in_view(policy: &Policy) -> Vec<(PathBuf, &str)> {
    let seen = policy
        .stores
        .iter()
        .filter_map(|(name, it)| Some((it.path.canonicalize().ok()?, name.as_str())));
    seen.collect()
}

fn store_around<'s>(
    stores: &'s [(PathBuf, &'s str)],
    real: &Path,
) -> Option<&'s (PathBuf, &'s str)> {
    stores.iter().filter(|(top, _)| real.starts_with(top)).max()
}

pub fn run(
    files: &[PathBuf],
    to: Option<PathBuf>,
    reason: String,
    out: &mut Output,
) -> Result<bool> {
    ensure!(!geteuid().is_root(), "ask under your own name, without sudo");
    let policy = Loaded::live(None)?.policy;
    let (stores, mut tops, mut from) = (stores_in_view(&policy), Vec::new(), None);
    for typed in files.iter().map(Name::of) {
        let real = typed.canonicalize().map_err(typed.failed("find"))?;
        let store = store_around(&stores, &real)
            .with_context(|| format!("{typed} lies in no store; put it in one first"))?;
        ensure!(
            *from.get_or_insert(store) == store,
            "the files lie in more than one store; ask for each store's by itself"
        );
        tops.push(Name::of(real.strip_prefix(&store.0)?));
    }
    let (top, name) = from.context("name a file")?;
    let to = Name::of(
        to.or_else(|| users::home(geteuid().as_raw())).context("say where to, with --to")?,
    );
    let real_to =
        Name(to.canonicalize().map_err(to.failed("find")).context(
            "--to has to exist, and a confined job cannot make it; make it before the job",
        )?);
    ensure!(real_to.is_dir(), "{to} is no directory");
    ensure!(
        store_around(&stores, &real_to) != from,
        "{to} lies in the store itself; give --to a directory outside it"
    );
    Request::check_destination(&policy, &real_to)?;

    let mut tree = Tree::open(top, None)?;
    let waiting = own_answers(&tree).filter(|(_, answer)| answer.state == State::Waiting).count();
    ensure!(waiting < MOST_WAITING, "{waiting} of yours wait already; have a steward decide some");
    tree.leave_out(stores.iter().map(|(top, _)| top.as_path()));
    let ((paths, bytes), mut scanner) =
        (Request::gather(&tree, &tops)?, Scanner::new(&policy.patterns)?);
    let (progress, mut rows) = (bytes_bar("reading", || bytes), Rows::new(out));
    let mut request = Request { to: real_to, reason, files: Vec::new() };
    for path in paths {
        let (entry, scanned) = Request::describe(&tree, &path, &mut scanner, &progress)?;
        if !scanned.is_clean() {
            let path = scanner.masked(&path);
            rows.add(
                &progress,
                scan_lines(&path, &scanned),
                &merged(json!({ "path": path }), &scanned),
            )?;
        }
        request.files.push(entry);
    }
    drop(progress);
    let (id, count) = (new_id()?, request.files.len() as u64);
    request.file(&tree, &id).context("ask from a job that may write to the store; if this is one, have a steward run `sguard data export list` once")?;
    let contact =
        policy.contact.as_ref().map(|it| format!(" Tell {it} its id.")).unwrap_or_default();
    let text = format!(
        "sguard: export {id} waits for a steward: {} from store {}, to {}. Leave the files as they are until then.{contact}",
        files_and_size(count, bytes),
        quoted(name),
        request.to
    );
    rows.finish(
        text,
        &json!({ "id": id, "store": name, "to": request.to, "files": count, "bytes": bytes }),
    )?;
    Ok(true)
}

fn own_answers(store: &Tree) -> impl Iterator<Item = (String, Answer)> {
    let ids = Request::ids(store).into_iter().flatten();
    ids.filter(|(_, uid)| *uid == geteuid().as_raw()).map(|(id, _)| {
        let waiting = Answer { state: State::Waiting, by: None, note: None };
        let answer = Answer::read(store, &id).ok().flatten().unwrap_or(waiting);
        (id, answer)
    })
}

/// One's own requests, in the stores that are in view.
pub fn list(out: &mut Output) -> Result<bool> {
    let (policy, mut rows) = (Loaded::live(None)?.policy, Vec::new());
    for (top, store) in stores_in_view(&policy) {
        // Most stores are closed to any one user.
        let Ok(tree) = Tree::open(&top, None) else { continue };
        for (id, answer) in own_answers(&tree) {
            let by = answer.by.as_ref().map(|name| format!(" by {name}")).unwrap_or_default();
            let note = answer.note.as_ref().map(|text| format!(": {text}")).unwrap_or_default();
            let text =
                format!("{id} from store {} is {}{by}{note}", quoted(store), answer.state.name());
            rows.push((
                printable(&text, 1000),
                merged(json!({ "id": id, "store": store }), &answer),
            ));
        }
    }
    match rows.is_empty() {
        _ if out.json => {
            out.document(&json!({ "exports": Vec::from_iter(rows.iter().map(|it| &it.1)) }))?
        }
        true => out.line("sguard: you have no export in the stores that you can see from here")?,
        false => rows.iter().try_for_each(|(text, _)| out.line(text))?,
    }
    Ok(true)
}
