//! Expiry: a steward lists the files past their retention, then confirms deleting just that list.

mod arrival;
mod delete;
mod due;

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use anyhow::{Context, Error, Result, bail, ensure};
use jiff::{SignedDuration, Timestamp};
use sguard_access::caller::Caller;
use sguard_audit::Event;
use sguard_audit::event::{DeletionTotals, DueTotals, Expire};
use sguard_policy::{Policy, Store};
use sguard_types::text::{counted, quoted};
use signal_hook::consts::{SIGINT, SIGTERM};

pub use self::arrival::ListHead;
pub use self::delete::{Deletion, Fate, METHOD, METHOD_MEANS, RECEIPT, ReceiptHead, ReceiptRow};
pub use self::due::{DUE, Due, list};
use crate::feedback::bar;
use crate::records::StoreRecords;
use crate::steward::{Steward, current_policy};
use crate::store::{self, Located};
use crate::{FilePath, OpenStore, Summary, files_and_size};

/// A deletion reads the policy again this often, so that a new legal hold stops it.
const REREAD: Duration = Duration::from_millis(500);

/// The legal hold on the store, or on a store that contains it. Fails if that cannot be known.
fn legal_hold<'p>(policy: &'p Policy, name: &str) -> Result<Option<&'p str>> {
    let (name, store) = store::named(policy, name)?;
    let hold_of = |it: &'p Store| it.stewardship.legal_hold.as_deref();
    let held = || store::all(policy).filter(|&(_, it)| hold_of(it).is_some());
    let is_above = |it: &Store| {
        store.path.starts_with(&it.path) || store.location().starts_with(it.location())
    };
    if let Some((_, outer)) = held().find(|(_, it)| is_above(it)) {
        return Ok(hold_of(outer));
    }
    // A symlink can lead into a held store too.
    let located = store::locate(held().chain([(name, store)]), Store::location)?;
    located.iter().try_for_each(Located::require_resolved)?;
    let Some(own) = located.iter().find(|it| it.name == name) else { return Ok(None) };
    let mut above = located.iter().filter(|it| own.real.starts_with(&it.real));
    Ok(above.find_map(|it| hold_of(it.config)))
}

/// Opens a store for expiry. Any store whose place is unknown could lie within it, and would lose
/// its files to this store's retention.
fn open_store<'s>(steward: &'s Steward, name: &str) -> Result<OpenStore<'s>> {
    let store = steward.open_store(name)?;
    store.located.iter().try_for_each(Located::require_resolved)?;
    Ok(store)
}

/// Files that arrived before this time are due. An error says why no file is.
fn cutoff(policy: &Policy, name: &str) -> Result<Timestamp> {
    let (_, store) = store::named(policy, name)?;
    if let Some(hold) = legal_hold(policy, name)? {
        bail!("store {} is under the legal hold {}", quoted(name), quoted(hold));
    }
    let Some(days) = store.stewardship.retention_days else {
        bail!("store {} has no retention_days, so its files never expire", quoted(name));
    };
    Ok(Timestamp::now() - SignedDuration::from_hours(24 * i64::from(days)))
}

fn steward(caller: &Caller) -> Result<Steward<'_>> {
    Steward::new(caller, |subject| Event::Expire(Expire::Refuse { subject }))
}

/// The result of listing one store.
pub struct Listed {
    pub store: String,
    pub legal_hold: Option<String>,
    pub result: Result<Summary<DueTotals>>,
    /// A legal hold counts as a failure only if the caller has named the store.
    pub is_success: bool,
}

/// Lists the named stores, or without names each of the caller's stores that has a retention.
/// Calls `report` for each file that is due, and for each path that could not be examined.
pub fn list_stores(
    caller: &Caller,
    names: &[String],
    mut report: impl FnMut((&str, &Store), &FilePath, io::Result<&Due>) -> io::Result<()>,
) -> Result<Vec<Listed>> {
    let steward = steward(caller)?;
    let mut names = Vec::from_iter(names.iter().map(|name| name.to_lowercase()));
    let are_named = !names.is_empty();
    if !are_named {
        let own = steward.own_stores().filter(|(_, it)| it.stewardship.retention_days.is_some());
        names.extend(own.map(|(name, _)| name.to_owned()));
    }
    let mut list_store = |mut store: OpenStore| {
        let OpenStore { name, config, .. } = store;
        let cutoff = cutoff(&steward.policy, name).map_err(|it| steward.refuse(name, None, it))?;
        let progress = bar("listing", "{spinner} {human_pos} files", || None);
        let totals =
            list(&mut store, cutoff, &progress, |path, due| report((name, config), path, due))?;
        let (files, day) = (files_and_size(totals.due, totals.bytes), cutoff.strftime("%F"));
        let message =
            format!("store {} has {files} due for deletion, from before {day}", quoted(name));
        let event = Expire::List { subject: totals.list.clone(), totals: totals.clone() };
        steward.record(name, Event::Expire(event), true, &message)?;
        Ok(Summary { message, is_success: totals.not_looked_at == 0, details: totals })
    };
    let listed = names.into_iter().map(|store| {
        // If the hold cannot be known, the listing fails with the cause.
        let hold = legal_hold(&steward.policy, &store).unwrap_or_default();
        let result = open_store(&steward, &store).and_then(&mut list_store);
        let is_success = result.as_ref().map_or(hold.is_some() && !are_named, |it| it.is_success);
        Listed { store, legal_hold: hold.map(String::from), result, is_success }
    });
    Ok(listed.collect())
}

/// Deletes the files of list `id` that are unchanged and still due, and calls `report` for each
/// file. The details also say why the deletion stopped early, if it did.
/// After SIGINT or SIGTERM, too, the receipt is closed and recorded before this function returns.
pub fn confirm(
    caller: &Caller,
    id: &str,
    report: impl FnMut(&ReceiptRow) -> io::Result<()>,
) -> Result<Summary<(DeletionTotals, Option<Error>)>> {
    let steward = steward(caller)?;
    let name = StoreRecords::store_with(&steward.policy, id, DUE).with_context(|| {
        format!("there is no list {id}, or its files are deleted already; `sguard data expire` makes a new list")
    })?;
    let store = open_store(&steward, name)?;
    let verdict = steward.may_decide(&store).and_then(|()| cutoff(&steward.policy, name));
    let mut read_at = Instant::now();
    let mut last_cutoff =
        verdict.map_err(|it| steward.refuse(name, Some(id), it)).context("nothing is deleted")?;
    let deletion = Deletion::prepare(store, id)?;
    let files = deletion.files()?.try_fold(0, |count, file| file.map(|_| count + 1))?;
    let message = format!("confirmed list {id}, of {}", counted(files, "file"));
    let begin = Expire::Begin { subject: id.into(), files };
    steward.record(name, Event::Expire(begin), true, &message)?;

    let interrupted = Arc::new(AtomicBool::new(false));
    // A handler for SIGHUP would undo nohup.
    for signal in [SIGINT, SIGTERM] {
        signal_hook::flag::register(signal, Arc::clone(&interrupted))?;
    }
    let current_cutoff = || {
        let is_interrupted = interrupted.load(Ordering::Relaxed);
        ensure!(!is_interrupted, "the command was interrupted; confirm the list again");
        if read_at.elapsed() > REREAD {
            let policy = current_policy()?;
            (read_at, last_cutoff) = (Instant::now(), cutoff(&policy, name)?);
        }
        Ok(last_cutoff)
    };
    let template = "{wide_bar} {human_pos} of {human_len} files, {eta} left";
    let progress = bar("deleting", template, || Some(files));
    let (totals, stop) = deletion.run(&caller.person, &progress, current_cutoff, report)?;
    let DeletionTotals { deleted, bytes, gone, kept, failed, .. } = totals;
    let is_success = stop.is_none() && failed == 0;
    let cut_short = if stop.is_some() { " was cut short" } else { "" };
    let deleted = files_and_size(deleted, bytes);
    let others = format!("{gone} gone already, {kept} kept, {failed} failed");
    let message = format!("list {id}{cut_short}: {deleted} deleted by {METHOD}, {others}");
    let (method, method_means) = (METHOD.into(), METHOD_MEANS.into());
    let end = Expire::End { subject: id.into(), method, method_means, totals: totals.clone() };
    steward.note(name, Event::Expire(end), is_success, &message)?;
    Ok(Summary { message, is_success, details: (totals, stop) })
}
