//! `sguard data ingest`.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use jiff::Timestamp;
use serde_json::json;
use sguard_audit::{Action, Outcome};
use sguard_data::ingest::{Head, Ingest};
use sguard_data::{Name, Place, Spot, new_id};
use sguard_policy::text::quoted;

use super::display::{Rows, bytes_bar, files_and_size};
use super::steward::{Steward, merged, outcome};
use crate::caller::Caller;
use crate::{Output, trail};

#[derive(clap::Args)]
#[command(
    after_help = "It changes no source and replaces no file. If it is interrupted, run it again."
)]
pub struct Arguments {
    /// Files and folders, which keep their names; FOLDER/. stands for what is in one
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
    let spots =
        sources.iter().map(|it| source(&steward, &place, it)).collect::<Result<Vec<_>>>()?;
    let into = into.unwrap_or_default();
    let into = into.strip_prefix(&place.store.path).or(into.strip_prefix(".")).unwrap_or(&into);
    let ingest = Ingest::prepare(&place, &spots, &Name::of(into))?;

    let (id, sources) = (new_id()?, spots.iter().map(Spot::real).collect());
    let head = Head { id, store, origin, sources, by: caller.person.clone(), at: Timestamp::now() };
    let Head { id, store, origin, .. } = &head;
    let record = |outcome, event, text: &str, more| {
        let details = merged(json!({ "event": event, "subject": id, "origin": origin }), &more);
        steward.record(store, outcome, format!("ingest {id} {text}"), details)
    };
    record(Outcome::Success, "begin", &format!("begins, from: {origin}"), None)?;
    let (progress, mut rows) = (
        bytes_bar("copying", || spots.iter().map(Spot::bytes).fold(0, u64::saturating_add)),
        Rows::new(out),
    );
    let done = ingest.run(&head, &progress, |path, cause| {
        rows.add(
            &progress,
            format_args!("{path}: left out: {cause}"),
            &json!({ "path": path, "left_out": cause.to_string() }),
        )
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

/// An ingest is no way out of another sensitive store.
fn source(steward: &Steward, place: &Place, typed: &Path) -> Result<Spot> {
    let (policy, mut spot) =
        (&steward.policy, Spot::find(typed, steward.caller.account()?.as_ref())?);
    let mut stores = Place::all(policy);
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
    stores.retain(|(_, store, _)| policy.is_secret(store));
    spot.tree.leave_out(stores.iter().map(|(.., real)| real.as_path()));
    Ok(spot)
}
