//! The requests that wait for a steward, and how the log describes one.

use std::io;

use anyhow::Result;
use serde_json::{Value, json};
use sguard_audit::Outcome;
use sguard_data::Place;
use sguard_data::export::{Export, State};
use sguard_types::text::{printable, quoted};

use crate::data::display::files_and_size;
use crate::data::steward::{Steward, merged};
use crate::{Output, trail};

/// Of the largest files, so that `sguard data lineage --sha256` finds the export of a model.
const MOST_CHECKSUMS: usize = 100;

/// Takes in the new requests of each of the steward's stores that is on this host.
pub fn take_in<'s>(
    steward: &'s Steward,
    mut see: impl FnMut(&Place<'s>) -> Result<()>,
) -> Result<()> {
    let record = |export: &Export| {
        let mut record = steward.draft(
            &export.store,
            Outcome::Success,
            format!("asks for {}", describe(export)),
            details(steward, export, "ask")?,
        )?;
        (record.uid, record.user) =
            (Some(export.asked_by.uid.to_string()), Some(export.asked_by.to_string()));
        trail::keep(record)
    };
    for (name, _) in steward.own_stores() {
        let taken = Place::open(&steward.policy, name)
            .and_then(|it| Ok((Export::take_in(&steward.policy, &it, record)?, it)));
        match taken {
            Ok((refused, place)) => {
                refused.iter().take(20).for_each(|(id, cause)| {
                    eprintln!("sguard: warning: request {id} is passed over: {cause}")
                });
                see(&place)?;
            }
            Err(error) => eprintln!("sguard: warning: {error}"),
        }
    }
    Ok(())
}

pub fn describe(export: &Export) -> String {
    let files = files_and_size(export.request.files.len() as u64, export.bytes());
    format!("export {}: {files} from store {}", export.id, quoted(&export.store))
}

/// It has no path and not the researcher's reason, which can hold what the log must not.
pub fn details(steward: &Steward, export: &Export, event: &str) -> io::Result<Value> {
    let mut largest = Vec::from_iter(&export.request.files);
    largest.sort_by_key(|file| std::cmp::Reverse(file.bytes));
    let checksums = largest.iter().take(MOST_CHECKSUMS).map(|file| file.sha256);
    let stores = Place::all(&steward.policy);
    let to_store = stores
        .iter()
        .filter(|(.., real)| export.request.to.starts_with(real))
        .max_by_key(|(.., real)| real);
    Ok(json!({
        "event": event, "subject": export.id, "asked_by": export.asked_by.name, "as_of": export.seen_at,
        "approved_by": export.decided_by.as_ref().filter(|_| export.state != State::Rejected).map(|it| &it.name),
        "files": export.request.files.len(), "bytes": export.bytes(), "list_sha256": export.digest()?,
        "to_store": to_store.map(|(name, ..)| printable(name, 200)),
        "checksums": Vec::from_iter(checksums.filter(|_| event == "approve")),
    }))
}

pub fn list(steward: &Steward, all: bool, out: &mut Output) -> Result<bool> {
    let mut rows = Vec::new();
    take_in(steward, |place| {
        for export in Export::all(place)? {
            let Some(mut it) = Some(export?).filter(|it| all || it.state.is_open()) else {
                continue;
            };
            let text = format!(
                "{:<8} {}, by {}: {}",
                it.state.name(),
                describe(&it),
                it.asked_by,
                printable(&it.request.reason, 100)
            );
            let counts = json!({ "files": it.request.files.len(), "bytes": it.bytes() });
            it.request.files.clear();
            rows.push((it.seen_at, text, merged(json!(it), &counts)));
        }
        Ok(())
    })?;
    rows.sort_by_key(|(time, ..)| *time);
    match rows.is_empty() {
        _ if out.json => {
            out.document(&json!({ "exports": Vec::from_iter(rows.iter().map(|it| &it.2)) }))?
        }
        true => out.line("sguard: no export is open")?,
        false => rows.iter().try_for_each(|(_, text, _)| out.line(text))?,
    }
    Ok(true)
}
