//! `sguard data ingest`.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use jiff::Timestamp;
use serde_json::json;
use sguard_access::caller::Caller;
use sguard_audit::{Action, Outcome};
use sguard_data::ingest::{Head, Ingest};
use sguard_data::{Located, Name, Place, Spot, new_id};
use sguard_types::text::{printable, quoted};

use super::display::{Rows, bytes_bar, files_and_size};
use super::steward::{Steward, merged, outcome};
use crate::{Output, trail};

/// Their names have to fit in one record.
const MOST_STORES: usize = 20;

#[derive(clap::Args)]
#[command(
    after_help = "It changes no source and replaces no file. If it is interrupted, run it again."
)]
pub struct Arguments {
    /// Files and folders, which keep their names; FOLDER/. stands for what is in one, and the store's own path for what is there already
    #[arg(required = true, value_name = "SOURCE")]
    sources: Vec<PathBuf>,
    /// By its name in the policy
    #[arg(long, value_name = "NAME")]
    store: String,
    /// A folder within the store [default: its top]
    #[arg(long, value_name = "FOLDER")]
    into: Option<PathBuf>,
    /// Where the data comes from, for the manifest and the audit log
    #[arg(long, value_name = "TEXT", value_parser = trail::some_text)]
    origin: String,
}

pub fn run(
    Arguments { sources, store, into, origin }: Arguments,
    caller: &Caller,
    out: &mut Output,
) -> Result<bool> {
    let steward = Steward::new(caller, Action::Ingest)?;
    let place = steward.place(&store)?;
    let into = into.unwrap_or_default();
    let into = into.strip_prefix(&place.store.path).or(into.strip_prefix(".")).unwrap_or(&into);
    let (spots, from_stores) = match &sources[..] {
        [only] if is_in_place(&place, only) => {
            (vec![in_place(&steward, &place, into)?], Vec::new())
        }
        _ => {
            let stores = Place::all(&steward.policy);
            let spots = sources.iter().map(|typed| source(&steward, &place, &stores, typed));
            let spots = spots.collect::<Result<Vec<_>>>()?;
            let from_stores = stores_read(&steward, &place, stores, &spots)?;
            (spots, from_stores)
        }
    };
    let ingest = Ingest::prepare(&place, &spots, &Name::of(into))?;

    let (id, sources) = (new_id()?, spots.iter().map(Spot::real).collect());
    let head = Head { id, store, origin, sources, by: caller.person.clone(), at: Timestamp::now() };
    let Head { id, store, origin, .. } = &head;
    let record = |outcome, event, text: &str, more| {
        let details =
            json!({ "event": event, "subject": id, "origin": origin, "from_stores": from_stores });
        let details = merged(details, &more);
        steward.record(store, outcome, format!("ingest {id} {text}"), details)
    };
    record(Outcome::Success, "begin", &format!("begins, from: {origin}"), None)?;
    let (progress, mut rows) = (
        bytes_bar("copying", || spots.iter().map(Spot::bytes).fold(0, u64::saturating_add)),
        Rows::new(out),
    );
    let done = ingest.run(&head, &progress, |path, cause| {
        // A reader that has gone away is no reason to stop half-way.
        let _ = rows.add(
            &progress,
            format_args!("{path}: left out: {cause}"),
            &json!({ "path": path, "left_out": cause.to_string() }),
        );
    });
    drop(progress);
    let totals = done.inspect_err(|_| drop(record(Outcome::Failure, "end", "was cut short", None)));
    let totals = totals.context("the ingest was cut short, and can be run again")?;
    let text = format!(
        "has brought in {}: {} copied, {} there already; {} left out",
        files_and_size(totals.copied + totals.already_there, totals.bytes),
        totals.copied,
        totals.already_there,
        totals.left_out
    );
    record(outcome(totals.left_out == 0), "end", &text, Some(&totals))?;
    let manifest = totals.manifest.display();
    rows.finish(
        format_args!("sguard: ingest {id} {text}. Manifest: {manifest}"),
        &merged(json!(head), &totals),
    )?;
    Ok(totals.left_out == 0)
}

/// The whole store, by either of its paths, to give what is in it a manifest.
fn is_in_place(place: &Place, typed: &Path) -> bool {
    std::path::absolute(typed)
        .is_ok_and(|it| it == place.store.path || it == place.store.location())
}

/// It reads as root, and so copies nothing.
fn in_place(steward: &Steward, place: &Place, into: &Path) -> Result<Spot> {
    ensure!(into.as_os_str().is_empty(), "cannot copy the store into itself; leave out --into");
    let (tree, typed) = (steward.place(place.name)?.tree, Name::of(place.store.path.join(".")));
    Ok(Spot { tree, within: Name::default(), typed })
}

/// For the lineage: the other stores that the sources lie in, or have within them.
fn stores_read(
    steward: &Steward,
    place: &Place,
    mut stores: Vec<Located>,
    spots: &[Spot],
) -> Result<Vec<String>> {
    stores.retain(|(name, store, real)| {
        let touches =
            |spot: &Spot| spot.real().starts_with(real) || real.starts_with(&*spot.real());
        *name != place.name && !steward.policy.is_secret(store) && spots.iter().any(touches)
    });
    ensure!(stores.len() <= MOST_STORES, "the sources span over {MOST_STORES} stores; name fewer");
    Ok(stores.iter().map(|(name, ..)| printable(name, 200)).collect())
}

/// An ingest is no way out of another sensitive store.
fn source(steward: &Steward, place: &Place, stores: &[Located], typed: &Path) -> Result<Spot> {
    let (policy, mut spot) =
        (&steward.policy, Spot::find(typed, steward.caller.account()?.as_ref())?);
    let around = stores
        .iter()
        .filter(|(.., real)| spot.real().starts_with(real))
        .max_by_key(|(.., real)| real);
    if let Some((name, store, _)) = around.filter(|(name, ..)| *name != place.name) {
        let verdict = || {
            ensure!(
                !policy.is_secret(store),
                "a source lies in store {}; only `sguard data export` lets files out of that",
                quoted(name)
            );
            Ok(())
        };
        steward.judged(place.name, None, verdict())?;
    }
    let secret = stores.iter().filter(|(_, store, _)| policy.is_secret(store));
    spot.tree.leave_out(secret.map(|(.., real)| real.as_path()));
    Ok(spot)
}
