//! `sguard data expire`.

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use jiff::Timestamp;
use serde_json::json;
use sguard_access::caller::Caller;
use sguard_audit::{Action, Outcome};
use sguard_data::expire::{self, Expiry, Fate, METHOD, METHOD_MEANS};
use sguard_types::text::quoted;
use signal_hook::consts::{SIGINT, SIGTERM};

use super::display::{Rows, files_and_size, files_bar};
use super::steward::{Steward, merged, outcome, strict_policy};
use crate::Output;

/// A hold that is written during a run stops it within this time.
const REREAD: Duration = Duration::from_millis(500);

#[derive(clap::Args)]
#[command(after_help = "Without --confirm it deletes nothing.")]
pub struct Arguments {
    /// By their names in the policy [default: each of yours that has retention_days]
    #[arg(value_name = "STORE")]
    stores: Vec<String>,
    /// Delete the files of this list, as far as they are unchanged and still due
    #[arg(long, value_name = "LIST", conflicts_with = "stores", value_parser = super::id)]
    confirm: Option<String>,
}

pub fn run(arguments: &Arguments, caller: &Caller, out: &mut Output) -> Result<bool> {
    let steward = Steward::new(caller, Action::Expire)?;
    if let Some(id) = &arguments.confirm {
        return confirm(&steward, id, out);
    }
    let with_retention =
        steward.own_stores().filter(|(_, store)| store.stewardship.retention_days.is_some());
    let mut names = Vec::from_iter(arguments.stores.iter().map(String::as_str));
    names.extend(with_retention.map(|(name, _)| name).filter(|_| arguments.stores.is_empty()));
    let (mut rows, mut lines, mut summary, mut is_well) =
        (Rows::new(out), Vec::new(), Vec::new(), true);
    for name in names {
        let held =
            steward.policy.stores.get(name).and_then(|store| expire::hold(&steward.policy, store));
        let (text, fields) = match list(&steward, name, &mut rows) {
            Ok((text, listed)) => {
                is_well &= listed.not_looked_at == 0;
                (text, json!(listed))
            }
            Err(error) => {
                // A hold is no fault of a store that nobody has named.
                is_well &= held.is_some() && arguments.stores.is_empty();
                (format!("{error:#}"), json!({ "refused": format!("{error:#}") }))
            }
        };
        lines.push(format!("sguard: {text}"));
        summary.push(merged(json!({ "store": name, "legal_hold": held }), &fields));
    }
    lines.extend(lines.is_empty().then(|| "sguard: no store of yours has retention_days".into()));
    rows.finish(lines.join("\n"), &json!({ "stores": summary }))?;
    Ok(is_well)
}

fn list(steward: &Steward, name: &str, rows: &mut Rows) -> Result<(String, expire::Listed)> {
    let mut place = steward.place(name)?;
    let cutoff = steward.judged(
        name,
        None,
        expire::cutoff(&steward.policy, name, Timestamp::now()).map_err(Into::into),
    )?;
    let (progress, top) = (files_bar("listing", None), sguard_data::Name::of(&place.store.path));
    let listed = expire::list(&mut place, cutoff, &progress, |path, due| {
        let (shown, store) = (top.join(&**path), json!({ "store": name, "path": path }));
        match due {
            Ok(due) => rows.add(
                &progress,
                format_args!(
                    "{} {:>12} {shown}",
                    due.arrived.unwrap_or(due.modified).strftime("%F"),
                    due.bytes
                ),
                &merged(store, due),
            ),
            Err(cause) => rows.add(
                &progress,
                format_args!("{shown}: not looked at: {cause}"),
                &merged(store, &json!({ "not_looked_at": cause.to_string() })),
            ),
        }
    })?;
    let mut text = format!(
        "store {} has {} that are due, having arrived before {}",
        quoted(name),
        files_and_size(listed.due, listed.bytes),
        cutoff.strftime("%F")
    );
    steward.record(
        name,
        Outcome::Success,
        text.clone(),
        merged(json!({ "event": "list", "subject": listed.list }), &listed),
    )?;
    if listed.arrived_later > 0 {
        text += &format!(
            ". {} more have an old date, as from tar or rsync, but came later and stay",
            listed.arrived_later
        );
    }
    if listed.maybe_due > 0 {
        text += &format!(
            ". {} more have an old date and may be overdue, but stay: they or their folders \
             changed before a listing first saw them, so their retention counts from that change",
            listed.maybe_due
        );
    }
    if let Some(id) = &listed.list {
        text += &format!(". To delete exactly these: sguard data expire --confirm {id}");
    }
    Ok((text, listed))
}

fn confirm(steward: &Steward, id: &str, out: &mut Output) -> Result<bool> {
    let name = Expiry::store_of(&steward.policy, id).with_context(|| {
        format!("there is no list {id}, or it has been carried out; `sguard data expire` makes a new one")
    })?;
    let place = steward.place(name)?;
    let allowed = steward
        .may_decide(&place)
        .and_then(|()| Ok(expire::cutoff(&steward.policy, name, Timestamp::now())?));
    let mut cutoff =
        (Instant::now(), steward.judged(name, Some(id), allowed).context("nothing is deleted")?);
    let expiry = Expiry::prepare(place, id)?;
    let count = expiry.count()?;
    let details = json!({ "event": "begin", "subject": id, "files": count });
    steward.record(
        name,
        Outcome::Success,
        format!("confirms list {id}, of {count} file(s)"),
        details,
    )?;

    // The receipt is closed, and its checksum recorded, before the command ends. A handler for
    // SIGHUP would undo nohup.
    let is_interrupted = Arc::new(AtomicBool::new(false));
    for signal in [SIGINT, SIGTERM] {
        signal_hook::flag::register(signal, Arc::clone(&is_interrupted))?;
    }
    let todays_cutoff = || {
        if is_interrupted.load(Ordering::Relaxed) {
            return Err(io::Error::other("it was interrupted; confirm it again"));
        }
        if cutoff.0.elapsed() > REREAD {
            let policy = strict_policy().map_err(io::Error::other)?;
            cutoff = (Instant::now(), expire::cutoff(&policy, name, Timestamp::now())?);
        }
        Ok(cutoff.1)
    };
    let (progress, mut rows) = (files_bar("deleting", Some(count)), Rows::new(out));
    let (totals, stop) = expiry.run(&steward.caller.person, &progress, todays_cutoff, |file| {
        let text = match file.fate {
            Fate::Kept => "kept: it has changed, or is no longer due".into(),
            Fate::Failed => format!("not deleted: {}", file.cause.as_deref().unwrap_or_default()),
            Fate::Deleted if file.other_links > 0 => {
                "deleted, but another hard link held its data".into()
            }
            Fate::Deleting | Fate::Deleted | Fate::Gone => return Ok(()),
        };
        rows.add(&progress, format_args!("{}: {text}", file.path), file)
    })?;
    drop(progress);
    let is_well = stop.is_none() && totals.failed == 0;
    let text = format!(
        "list {id}{}: {} deleted by {METHOD}, {} gone already, {} kept, {} failed",
        if stop.is_some() { " was cut short" } else { "" },
        files_and_size(totals.deleted, totals.bytes),
        totals.gone,
        totals.kept,
        totals.failed
    );
    let details = merged(
        json!({ "event": "end", "subject": id, "method": METHOD, "method_means": METHOD_MEANS }),
        &totals,
    );
    steward.record(name, outcome(is_well), text.clone(), details.clone())?;
    rows.finish(
        format_args!(
            "sguard: {text}. Receipt: {}\nsguard: {METHOD_MEANS}",
            totals.receipt.display()
        ),
        &details,
    )?;
    stop.map_or(Ok(is_well), |cause| Err(cause).context("the rest of the list is left"))
}
