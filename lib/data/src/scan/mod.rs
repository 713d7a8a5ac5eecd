//! Scans files and folders for likely identifiers.

mod dicom;
mod format;
mod numbers;
mod scanner;
mod search;

use std::collections::BTreeSet;
use std::io;
use std::path::{Path, PathBuf};

use anyhow::{Result, anyhow};
use indicatif::ProgressBar;
use rustix::fs::FileType;
use sguard_access::caller::Caller;
use sguard_audit::event::{Scan, ScanTotals};
use sguard_audit::{Event, Outcome, admin};
use sguard_policy::Patterns;
use sguard_state::paths;
use sguard_types::text::{counted, printable, quoted};

pub use self::numbers::PATTERN as NUMBERS;
pub use self::scanner::{Finding, Scanned, Scanner};
use crate::feedback::bytes_bar;
use crate::real_paths::Access;
use crate::steward::{MAX_RECORDED_STORES, Steward, current_policy};
use crate::store::{self, Located};
use crate::tree::NOT_REGULAR;
use crate::{FilePath, Input, Summary, Tree};

/// Calls `report` with the masked path of each file that is not clean. With `strict`, a file whose
/// format is not understood fails the scan too. `patterns_from` is a policy file whose patterns
/// replace those of this host's policy.
pub fn run(
    caller: &Caller,
    patterns_from: Option<&Path>,
    paths: &[PathBuf],
    strict: bool,
    mut report: impl FnMut(&FilePath, &Scanned) -> io::Result<()>,
) -> Result<Summary<ScanTotals>> {
    let draft = patterns_from.map(sguard_policy_file::load).transpose()?;
    let policy = paths::policy().exists().then(current_policy).transpose()?;
    let patterns = draft.as_ref().or(policy.as_ref()).map(|it| &it.patterns);
    let mut scanner = Scanner::new(patterns.unwrap_or(&Patterns::default()))?;
    let steward = || Steward::new(caller, |subject| Event::Scan(Scan::Refuse { subject }));
    // Without an audit record, the caller has only their own rights.
    let steward = (admin::is_kept() && policy.is_some()).then(steward).transpose()?;
    let (mut inputs, mut stores) = (Vec::new(), BTreeSet::new());
    for typed in paths {
        let as_root = steward.as_ref().map(|it| open_as_root(it, typed, &mut stores));
        let mut input = match as_root.transpose()?.flatten() {
            Some(input) => input,
            // The error's own message would show the path with its identifiers.
            None => Input::find(typed, caller.account()?.as_ref()).map_err(|it| {
                anyhow!("cannot scan {}: {}", scanner.masked(&FilePath::of(typed)), it.kind())
            })?,
        };
        input.tree.stay_on_one_mount();
        inputs.push(input);
    }

    let is_read_whole = |it: &Located| {
        stores.contains(it.name)
            && it.config.source.is_some()
            && paths.iter().any(|typed| store::is_top(it.config, typed))
    };
    let progress = bytes_bar("scanning", || Input::total_bytes(&inputs));
    let mut totals = ScanTotals::default();
    for input in &inputs {
        let mut hidden = policy.as_ref().map_or(Ok(Vec::new()), |it| store::hidden(it, input))?;
        hidden.retain(|store| !is_read_whole(store));
        scan_input(&mut scanner, input, &hidden, &progress, &mut totals, &mut report)?;
    }
    let ScanTotals { files, with_findings, not_understood, unread, symlinks } = totals;
    let is_success = with_findings + unread == 0 && !(strict && not_understood > 0);
    let (files, symlinks) = (counted(files, "file"), counted(symlinks, "symlink"));
    let mut message = format!(
        "scanned {files}: {with_findings} with likely identifiers, {not_understood} not \
         understood, {unread} not read; {symlinks} not followed"
    );
    if patterns.is_none() {
        message += ". This host has no policy, so the site's patterns were not used";
    }
    if steward.is_some() {
        let event = Event::Scan(Scan::End(totals.clone()));
        let mut record = admin::draft(event, Outcome::of(is_success), message.clone())?;
        record.stores =
            stores.iter().take(MAX_RECORDED_STORES).map(|it| printable(it, 200)).collect();
        admin::note(record)?;
    }
    Ok(Summary { message, is_success, details: totals })
}

/// Opens a path under a store's `path` or `source`, and adds the store to `stores`. Also opens a
/// path under one of the policy's `scan_roots`. `None` for any other path.
fn open_as_root<'s>(
    steward: &'s Steward,
    typed: &Path,
    stores: &mut BTreeSet<&'s str>,
) -> Result<Option<Input>> {
    let (policy, full) = (&steward.policy, std::path::absolute(typed)?);
    let tops =
        policy.stores.iter().flat_map(|(name, it)| [(&*it.path, name), (it.location(), name)]);
    let store = tops.filter(|(top, _)| full.starts_with(top)).max_by_key(|(top, _)| *top);
    let scan_root = policy.data.scan_roots.iter().find(|top| full.starts_with(top));
    let (top, tree) = match (store, scan_root) {
        (Some((top, name)), _) => {
            stores.insert(name);
            (top, steward.open_store(name)?.tree)
        }
        (None, Some(top)) if steward.caller.is_limited => {
            let mut tree = Tree::open(&sguard_confine::stores::resolve(top)?, None)?;
            tree.exclude(store::locate_for_root(policy)?.iter().map(|it| &it.real));
            (top.as_path(), tree)
        }
        _ => return Ok(None),
    };
    let within = full.strip_prefix(top).ok().map(FilePath::of);
    Ok(within.map(|within| Input { tree, within, typed: FilePath::of(typed) }))
}

fn scan_input(
    scanner: &mut Scanner,
    input: &Input,
    hidden: &[Located],
    progress: &ProgressBar,
    totals: &mut ScanTotals,
    mut report: impl FnMut(&FilePath, &Scanned) -> io::Result<()>,
) -> io::Result<()> {
    let unread = |cause: String| Scanned { unread: Some(cause), ..Scanned::default() };
    for (path, stat) in input.walk() {
        let mut scanned = match stat.map(|stat| stat.kind) {
            Ok(FileType::RegularFile) => {
                totals.files += 1;
                let opened = input.tree.file(&path).map_err(|error| error.to_string());
                opened.map_or_else(unread, |(file, _)| scanner.content(progress.wrap_read(file)))
            }
            Ok(FileType::Symlink) => {
                totals.symlinks += 1;
                Scanned::default()
            }
            Ok(FileType::Directory) => {
                let real = input.tree.path.join(&*path);
                let store = hidden.iter().find(|store| store.real == *real);
                store.map(why_unread).map_or_else(Scanned::default, unread)
            }
            Ok(_) if path == input.within => unread(NOT_REGULAR.into()),
            Ok(_) => Scanned::default(),
            Err(error) if error.kind() == io::ErrorKind::CrossesDevices => {
                unread(format!("{error}; scan it by its own path"))
            }
            Err(error) => unread(error.to_string()),
        };
        let shown = input.typed.join(input.below(&path));
        scanner.name(shown.split().1.as_encoded_bytes(), &mut scanned);
        totals.with_findings += u64::from(!scanned.findings.is_empty());
        totals.not_understood += u64::from(scanned.not_understood.is_some());
        totals.unread += u64::from(scanned.unread.is_some());
        if !scanned.is_clean() {
            report(&scanner.masked(&shown), &scanned)?;
        }
    }
    Ok(())
}

fn why_unread(Located { name, config, access, .. }: &Located) -> String {
    let (name, class) = (quoted(name), &config.class);
    if let Access::Broken(cause) | Access::Unresolved(cause) = access {
        return format!("store {name} does not work: {cause}");
    }
    format!(
        "store {name} is closed, and looks empty from here; scan it by its own path, with sudo as \
         a steward on the controller or a node, or in a job of class \"{class}\""
    )
}
